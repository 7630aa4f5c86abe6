"""Sends a run's build, training and evaluation to Weights & Biases, where the recipe asks for that."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from steadyrag.recipe import Recipe


class Tracker:
    """Does nothing."""

    def built(self, manifest: Mapping[str, Any]) -> None: ...

    def step(self, values: dict[str, float], step: int) -> None: ...

    def trained(self, results: Mapping[str, Any], adapter: Path) -> None: ...

    def evaluated(self, name: str, metrics: Mapping[str, Any], predictions: Path) -> None: ...


@contextmanager
def tracked(recipe: Recipe) -> Iterator[Tracker]:
    yield Tracker()
