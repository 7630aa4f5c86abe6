"""Fine-tune a language model to fall back on its own memory when retrieval is noisy, and measure whether it does.

The names in `__all__` are the public API. Everything in the submodules is internal, and may change in any release.
"""

from steadyrag.api.main_job import build, eval, run, score, train
from steadyrag.errors import InputError, RegressionError, SteadyragError
from steadyrag.recipe import Recipe, load_recipe

__all__ = [
    "InputError",
    "Recipe",
    "RegressionError",
    "SteadyragError",
    "build",
    "eval",
    "load_recipe",
    "run",
    "score",
    "train",
]
