"""Answers kept between runs, by model, settings and prompt.

Each process appends to a file of its own, so the cache needs no lock, works on a network disk, and loses at most a
line when a process is killed.
"""

import json
import logging
import uuid
from collections.abc import Mapping
from typing import Any

from steadyrag.files import cache_dir, digest

log = logging.getLogger(__name__)


class Cache:
    def __init__(self, kind: str, identity: Any) -> None:
        self._folder = cache_dir() / kind / digest(identity)
        self._file = self._folder / f"{uuid.uuid4().hex}.jsonl"
        self._writable = True
        self.values: dict[str, Any] = {}
        for file in sorted(self._folder.glob("*.jsonl")):
            for line in file.read_bytes().splitlines():
                try:
                    key, value = json.loads(line)
                except ValueError:  # The line that a killed process was writing.
                    continue
                self.values.setdefault(key, value)

    def add(self, values: Mapping[str, Any]) -> None:
        self.values.update(values)
        if not self._writable:
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._file.open("a", encoding="utf-8") as file:
                file.writelines(json.dumps(item) + "\n" for item in values.items())
        except OSError as error:
            self._writable = False
            log.warning("Answers are not being cached (%s). Set STEADYRAG_CACHE to a writable folder.", error)
