"""Causal tracing."""

from typing import Any

from steadyrag.api.session import session
from steadyrag.errors import InputError
from steadyrag.files import read_json
from steadyrag.models import processes
from steadyrag.recipe import Recipe


def trace(recipe: Recipe) -> dict[str, Any]:
    """Trace the base model, and the adapter if there is one, and add heat maps to the report. Returns the effects."""
    if recipe.endpoint:
        raise InputError("`trace` needs the model's states, which `endpoint` does not give. Set --endpoint null.")
    with session(recipe, caps=["trace_examples"]) as work:
        work.run.own(work.run.trace)
        work.claim()

        from steadyrag.tracing.stage import trace_models

        processes.with_the_model(recipe, lambda split: trace_models(recipe, work.run, work.chat, split))
        return read_json(work.run.trace / "effects.json")
