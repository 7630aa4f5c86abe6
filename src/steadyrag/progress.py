"""Progress bars on stderr: lively on a terminal, sparse in a log file, and from the first process only."""

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

from tqdm import tqdm

Batch = TypeVar("Batch", bound=Sized)


def progress(items: Iterable[Any] | None, description: str, *, total: int | None = None, unit: str = "it") -> Any:
    """A tqdm bar that stays hidden for work that takes under two seconds."""
    return tqdm(
        items,
        desc=description,
        total=total,
        unit=unit,
        delay=2,
        mininterval=0.2 if sys.stderr.isatty() else 20,
        maxinterval=60,
        disable=os.environ.get("RANK", "0") != "0",
    )


def counted(batches: Iterable[Batch], description: str, total: int, unit: str) -> Iterator[Batch]:
    """The batches, under a bar that counts their items."""
    with progress(None, description, total=total, unit=unit) as bar:
        for batch in batches:
            yield batch
            bar.update(len(batch))
