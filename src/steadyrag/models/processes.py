"""This process's place among those that `accelerate launch` started, and how they exchange results.

The exchange goes through the launcher's key-value store, not a process group. So it works before the trainer has
chosen its back end, holds no GPU, and has no collective to time out while one process works alone for hours.
"""

import itertools
import json
import os
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from steadyrag import errors
from steadyrag.recipe import Recipe

T = TypeVar("T")

_PATIENCE = timedelta(days=14)
_CHUNK = 2**20  # The store refuses very large values.
_exchanges = itertools.count()


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def share(items: Sequence[T]) -> Sequence[T]:
    """This process's run of the items."""
    return items[len(items) * rank() // count() : len(items) * (rank() + 1) // count()]


@cache
def _store() -> Any:
    import torch.distributed as dist

    store, _, _ = next(dist.rendezvous("env://", timeout=_PATIENCE))
    store.set_timeout(_PATIENCE)
    return dist.PrefixStore(f"steadyrag/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def gather(value: Any) -> list[Any]:
    """Every process's JSON value, in every process. It returns only once all have called it."""
    if count() == 1:
        return [value]
    store, name, text = _store(), next(_exchanges), json.dumps(value)
    chunks = [text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK)]
    for index, chunk in enumerate(chunks):
        store.set(f"{name}/{rank()}/{index}", chunk)
    store.set(f"{name}/{rank()}", str(len(chunks)))
    values = []
    for sender in range(count()):
        parts = (store.get(f"{name}/{sender}/{index}") for index in range(int(store.get(f"{name}/{sender}"))))
        values.append(json.loads(b"".join(parts)))
    store.add(f"{name}/read", 1)
    while rank() == 0 and store.add(f"{name}/read", 0) < count():  # The store may end with the first process.
        time.sleep(0.01)
    return values


def on_first(work: Callable[[], T]) -> T:
    """Do the work in the first process while the others wait. All get its JSON result, or its `SteadyragError`."""
    if rank() == 0:
        try:
            result = work()
        except errors.SteadyragError as error:
            gather({"error": type(error).__name__, "message": str(error)})
            raise
        gather({"result": result})
        return result
    outcome = gather(None)[0]
    if "error" in outcome:
        raise getattr(errors, outcome["error"])(outcome["message"])
    return outcome["result"]


def with_the_model(recipe: Recipe, work: Callable[[bool], T]) -> T:
    """Work that needs the model, and is told whether to split itself over the processes. All get the first's result.

    Where there is one model for all, at a server or spread over the GPUs, the first process works alone.
    """
    if recipe.endpoint or recipe.device_map:
        return on_first(lambda: work(False))
    result = work(True)
    return on_first(lambda: result)
