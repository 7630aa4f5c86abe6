"""Reads back what the real W&B client wrote in offline mode."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

_BLOCK, _HEADER = 32768, 7


def _records(file):
    """The file is a LevelDB log: blocks of fragments, each with a checksum, a length and a kind."""
    data, place, pending = file.read_bytes(), _HEADER, b""
    while place + _HEADER <= len(data):
        if (left := _BLOCK - place % _BLOCK) < _HEADER:
            place += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, place)
        pending += data[place + _HEADER : place + _HEADER + length]
        place += _HEADER + length
        if kind in (1, 4):  # A whole record, or its last fragment.
            yield Record.FromString(pending)
            pending = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@dataclass
class Sent:
    """All the offline runs in a folder, in the order in which they were started."""

    folder: Path
    runs: list = field(default_factory=list)
    exits: list = field(default_factory=list)
    history: list = field(default_factory=list)
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)
    everything: bytes = b""
    """The records, the runs' files and the artifacts' files."""

    @classmethod
    def read(cls, root):
        sent = cls(Path(root, "wandb"))
        for file in sorted(sent.folder.glob("offline-run-*/*.wandb"), key=lambda file: file.stat().st_mtime_ns):
            for record in _records(file):
                sent._add(record)
        for file in sent.folder.glob("offline-run-*/files/**/*"):
            sent.everything += file.read_bytes() if file.is_file() else b""
        return sent

    def _add(self, record):
        self.everything += record.SerializeToString()
        self.config |= _values([*record.run.config.update, *record.config.update])
        self.summary |= _values(record.summary.update)
        kind = record.WhichOneof("record_type")
        if kind == "run":
            self.runs.append(record.run)
        elif kind == "exit":
            self.exits.append(record.exit.exit_code)
        elif kind == "history":
            self.history.append(_values(record.history.item))
        elif kind == "artifact":
            files = {each.path: Path(each.local_path).read_bytes() for each in record.artifact.manifest.contents}
            self.artifacts.setdefault(record.artifact.type, {}).update(files)
            self.everything += b"".join(files.values())

    def table(self, key):
        content = json.loads(self.artifacts["run_table"][f"{key}.table.json"])
        return [dict(zip(content["columns"], row, strict=True)) for row in content["data"]]
