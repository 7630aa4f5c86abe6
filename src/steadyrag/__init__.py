"""Fine-tune a language model to fall back on its own memory when retrieval is noisy, and measure whether it does.

The names in `__all__` are the public API. Everything in the submodules is internal, and may change in any release.
"""

from steadyrag.api.comparing import compare
from steadyrag.api.main_job import build, eval, run, score, train
from steadyrag.api.planning import plan
from steadyrag.api.publishing import publish
from steadyrag.api.writing import questions
from steadyrag.errors import InputError, RegressionError, SteadyragError
from steadyrag.recipe import Recipe, load_recipe

__all__ = [
    "InputError",
    "Recipe",
    "RegressionError",
    "SteadyragError",
    "build",
    "compare",
    "eval",
    "load_recipe",
    "plan",
    "publish",
    "questions",
    "run",
    "score",
    "train",
]
