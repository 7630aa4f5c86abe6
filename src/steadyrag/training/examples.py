"""Reads `train.jsonl` into token ids."""

from array import array
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from steadyrag.errors import InputError
from steadyrag.files import digest, read_jsonl
from steadyrag.models.chat import Chat, Encoded
from steadyrag.progress import progress


@dataclass(frozen=True)
class Examples:
    encoded: list[Encoded]
    groups: list[list[int]]
    """The examples' indices, those with the same passages together."""


def read_examples(path: Path, chat: Chat, max_length: int) -> Examples:
    encoded: list[Encoded] = []
    groups: dict[str | int, list[int]] = {}
    rows = iter(progress(read_jsonl(path), "Tokenising", unit="example"))
    while chunk := list(islice(rows, 256)):
        try:
            pairs = [(row["prompt"], row["completion"][0]["content"]) for row in chunk]
        except (KeyError, IndexError, TypeError) as error:
            raise InputError(f"{path} has a row without a conversational `prompt` and `completion`.") from error
        for row, example in zip(chunk, chat.encode(pairs), strict=True):
            if len(example.ids) > max_length:
                raise InputError(
                    f"{path}, row {len(encoded) + 1}, has {len(example.ids)} tokens, over `max_length` ({max_length}). "
                    "Cutting it would lose its answer. Raise `max_length`, or build again."
                )
            texts = [passage["text"] for passage in row.get("passages", ())]
            groups.setdefault(digest(texts) if texts else len(encoded), []).append(len(encoded))
            encoded.append(Encoded(array("i", example.ids), example.prompt_length))  # A list takes nine times this.
    if not encoded:
        raise InputError(f"{path} is empty. Build it again, with --overwrite_output_dir.")
    return Examples(encoded, list(groups.values()))
