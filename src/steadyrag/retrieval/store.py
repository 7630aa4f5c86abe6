"""Keeps indexes between runs, under a hash of the passages and the settings that made them."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from steadyrag.files import FORMAT, atomic, cache_dir, digest
from steadyrag.records import Passage

log = logging.getLogger(__name__)

T = TypeVar("T")


def kept(
    passages: Sequence[Passage],
    settings: Any,
    build: Callable[[], T],
    save: Callable[[T, Path], None],
    load: Callable[[Path], T],
) -> T:
    """The saved index for these passages and settings; built and saved if there is none, or it is damaged."""
    contents = hashlib.sha256()
    for passage in passages:
        contents.update(f"{passage.content}\0".encode())
    folder = cache_dir() / "indexes" / digest([FORMAT, settings, contents.hexdigest()])
    if folder.is_dir():
        try:
            return load(folder)
        except (OSError, ValueError, RuntimeError, EOFError) as error:
            log.warning("The saved index %s is damaged (%s); building it again.", folder, error)
    index = build()
    try:
        with atomic(folder) as scratch:
            scratch.mkdir()
            save(index, scratch)
    except OSError as error:
        log.warning("The index is not being saved (%s). Set STEADYRAG_CACHE to a writable folder.", error)
    return index
