"""Fine-tune a language model to fall back on its own memory when retrieval is noisy, and measure whether it does.

The names in `__all__` are the public API. Everything in the submodules is internal, and may change in any release.
"""

from steadyrag.api.asking import Answerer, ask
from steadyrag.api.comparing import compare
from steadyrag.api.main_job import build, eval, run, score, train
from steadyrag.api.planning import plan
from steadyrag.api.publishing import publish
from steadyrag.api.retrieving import tune_retriever
from steadyrag.api.tracing import trace
from steadyrag.api.writing import questions
from steadyrag.api.zero_rag import mastery, prune, route
from steadyrag.errors import InputError, RegressionError, SteadyragError
from steadyrag.recipe import Recipe, load_recipe

__all__ = [
    "Answerer",
    "InputError",
    "Recipe",
    "RegressionError",
    "SteadyragError",
    "ask",
    "build",
    "compare",
    "eval",
    "load_recipe",
    "mastery",
    "plan",
    "prune",
    "publish",
    "questions",
    "route",
    "run",
    "score",
    "trace",
    "train",
    "tune_retriever",
]
