"""Reads `train.jsonl` into token ids."""

import logging
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from steadyrag import logged
from steadyrag.answers import spans
from steadyrag.errors import InputError
from steadyrag.files import digest, read_jsonl
from steadyrag.models.chat import Chat
from steadyrag.progress import progress
from steadyrag.recipe.keys import Tuning
from steadyrag.records import Encoded
from steadyrag.request import called

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
    encoded: list[Encoded]
    groups: list[list[int]]
    """The examples' indices, those with the same passages together."""
    views: list[Encoded]
    """What the teacher reads: a clean view, and then the very tokens of an example's completion. No two are alike."""
    view_of: dict[int, int]
    """For each example that has a teacher, the index of its view."""
    calls: dict[int, list[int]] = field(default_factory=dict)
    """By row, the examples for the tool calls in its prompt. They follow the rows, and join their own in a step."""
    answer_places: dict[int, list[int]] = field(default_factory=dict)
    """For an example that has a teacher, the places in its completion of the tokens that state a gold answer."""

    @property
    def rows(self) -> list[Encoded]:
        return self.encoded[: sum(map(len, self.groups))]


def read_examples(path: Path, chat: Chat, settings: Tuning) -> Examples:
    encoded: list[Encoded] = []
    groups: dict[str | int, list[int]] = {}
    views: dict[tuple[bytes, int], int] = {}
    view_of: dict[int, int] = {}
    places: dict[int, list[int]] = {}
    made: dict[tuple[Any, int], tuple[int, Encoded]] = {}
    distils = settings.resolved_method.objective == "distil"

    def checked(ids: list[int], part: str) -> "array[int]":
        if len(ids) > settings.max_length:
            raise InputError(
                f"{path}, row {len(encoded) + 1}, has {len(ids)} tokens with its `{part}`, over `max_length` "
                f"({settings.max_length}). Cutting it would lose its answer. Raise `max_length`, or build again."
            )
        return array("i", ids)  # A list takes nine times the memory.

    rows = iter(progress(read_jsonl(path), "Tokenising", unit="example"))
    while chunk := list(islice(rows, 256)):
        try:
            pairs = [(_prompt(row, "prompt"), _messages(row["completion"])[0]["content"]) for row in chunk]
            clean = [distils and row.get("teacher_prompt") and _prompt(row, "teacher_prompt") for row in chunk]
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{path} has a row whose `prompt`, `completion` or `teacher_prompt` is not a list of chat messages."
            ) from error
        teacher_prompts = iter(chat.encode_prompts([messages for messages in clean if messages]))
        for row, (turns, _), example, has_teacher in zip(chunk, pairs, chat.encode(pairs), clean, strict=True):
            for turn in (index for index, each in enumerate(turns) if index and called(each)):
                key = row.get("question_id", len(encoded)), turn  # Once for each question.
                if key not in made and (call := chat.encode_call(turns, turn)):
                    made[key] = len(encoded), Encoded(array("i", call.ids), call.prompt_length)
            if has_teacher:
                prompt = next(teacher_prompts)
                completion = example.ids[example.prompt_length :]
                ids = checked([*prompt, *completion], "teacher_prompt")
                places[len(encoded)] = answer_places(completion, row.get("answers", ()), chat)
                view_of[len(encoded)] = views.setdefault((ids.tobytes(), len(prompt)), len(views))
            texts = [passage["text"] for passage in row.get("passages", ())]
            groups.setdefault(digest(texts) if texts else len(encoded), []).append(len(encoded))
            encoded.append(Encoded(checked(list(example.ids), "prompt"), example.prompt_length))
    if not encoded:
        raise InputError(f"{path} is empty. Build it again, with --overwrite_output_dir.")
    if distils and not views:
        log.info("No row of %s has a `teacher_prompt`, so `objective: distil` trains as `sft` does.", path)
    calls: dict[int, list[int]] = {}
    # A call's view is its own prompt, so it is trained toward the base model, whichever model wrote the log.
    for owner, call in made.values():
        view_of[len(encoded)] = views.setdefault((array("i", call.ids).tobytes(), call.prompt_length), len(views))
        calls.setdefault(owner, []).append(len(encoded))
        encoded.append(call)
    clean_views = [Encoded(array("i", ids), length) for ids, length in views]
    return Examples(encoded, list(groups.values()), clean_views, view_of, calls, places)


def answer_places(completion: Sequence[int], answers: Sequence[str], chat: Chat) -> list[int]:
    """The places of the tokens that spell any part of an answer. The last token ends the turn, and is never one."""

    def text(tokens: int) -> str:
        return str(chat.tokenizer.decode(list(completion[:tokens])))

    def end(place: int) -> int:
        return len(text(place + 1))

    places = range(len(completion) - 1)
    found = spans(text(len(places)), answers) if answers else []
    return [
        place
        for start, stop in found
        for place in places[bisect_right(places, start, key=end) : bisect_left(places, stop, key=end) + 1]
    ]


def _prompt(row: dict[str, Any], name: str) -> Any:
    return logged.with_tools(_messages(row[name]), row.get("tools"))


def _messages(value: Any) -> Any:
    if not value or not all("role" in message and isinstance(message["content"], str) for message in value):
        raise TypeError
    return value
