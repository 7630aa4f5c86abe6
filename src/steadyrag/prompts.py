"""The one prompt renderer: training, evaluation and serving all get their messages from `Prompt.messages`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from steadyrag import logged
from steadyrag.errors import InputError
from steadyrag.records import Message, Passage, Question
from steadyrag.request import Request

DEFAULT_SYSTEM_PROMPT = "Answer the question in one short sentence."
LONG_SYSTEM_PROMPT = "Answer the question in a few sentences."
"""The default for a file whose own answers are paragraphs."""
LOGGED_SYSTEM_PROMPT = "{{ system_message }}"
"""Gives each question the system turn that was logged with it, and none where none was."""
# Passages come first, so that questions over the same passages share a computed prefix.
DEFAULT_TEMPLATE = (
    "{% for passage in passages %}"
    "[{{ loop.index }}] {% if passage.title %}{{ passage.title }}: {% endif %}{{ passage.text }}\n"
    "{% endfor %}"
    "{% if passages %}\n{% endif %}"
    "Question: {{ question }}"
)
IGNORE_NOISE = "Some passages may be irrelevant. Ignore those, and answer from your own knowledge if none helps."
"""What the prompt-only control adds to the system prompt."""

REWORDING = "Please tell me: "
"""Put before a question, it changes nothing that matters. An answer that changes with it was a guess."""

USUAL_CONTROL = re.compile(r"<(?=[|｜][^\s<>]+>|(?:/?s|[be]os|\w+_of_turn)>)|\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_\w+)\])")
"""Stands in for `control_pattern` where there is no tokenizer. A user's own tags, such as <doc>, are not matched."""

_VARIABLES = ("question", "passages", "history", "system_message")
_ENVIRONMENT = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined)


def logged_or(fallback: str) -> str:
    """A system prompt that gives each question its own logged system turn, and `fallback` where none was logged."""
    return f"{{{{ system_message or {fallback!r} }}}}"


FALLBACKS = (DEFAULT_SYSTEM_PROMPT, LONG_SYSTEM_PROMPT)
OWN_SYSTEM_PROMPTS = (None, LOGGED_SYSTEM_PROMPT, *FALLBACKS, *map(logged_or, FALLBACKS))
"""The values that steadyrag gives `system_prompt` itself. None of them holds a word of the user's."""


def is_control(token: str, special: bool) -> bool:
    """Whether one of a tokenizer's added tokens must be kept out of users' text."""
    return len(token.strip()) > 1 and bool(special or re.fullmatch(r"<.+>|\[.+\]", token))


def control_pattern(tokens: Iterable[str]) -> re.Pattern[str]:
    """It matches a token's first character only, so that overlapping tokens are all broken up."""
    rests: dict[str, list[str]] = {}
    for text in tokens:
        rests.setdefault(text[0], []).append(re.escape(text[1:]))
    return re.compile("|".join(f"{re.escape(c)}(?={'|'.join(r)})" for c, r in rests.items()) or "(?!)")


def defused(text: str, control: re.Pattern[str]) -> str:
    """Put a space in each control token (`< |eot_id|>`), so that it stays text under any trainer or server."""
    return control.sub(r"\g<0> ", text)


class _ShownPassage(dict[str, Any]):
    """A passage as a template sees it. Its label is withheld, and `{{ passage }}` prints its text."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        super().__init__(
            title=row.get("title", ""),
            text=row["text"],
            id=row.get("id", ""),
            score=row.get("score", ""),
            metadata=row.get("metadata", {}),
        )

    def __str__(self) -> str:
        return f"{self['title']}: {self['text']}" if self["title"] else self["text"]


class _ShownPassages(list[_ShownPassage]):
    """`{{ passages }}` prints one passage a line."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))


class _ShownHistory(list[Message]):
    """`{{ history }}` prints one turn a line."""

    def __str__(self) -> str:
        return "\n".join(f"{turn['role'].capitalize()}: {turn['content']}" for turn in self)


@lru_cache(maxsize=32)
def _compile(source: str, key: str) -> tuple[jinja2.Template, set[str]]:
    """The template, and the variables that it uses."""
    try:
        used = meta.find_undeclared_variables(_ENVIRONMENT.parse(source))
        template = _ENVIRONMENT.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"`{key}` is not valid Jinja, at its line {error.lineno}: {error.message}") from error
    if unknown := used - set(_VARIABLES):
        raise InputError(f"`{key}` uses `{min(unknown)}`, but a prompt is given only `{'`, `'.join(_VARIABLES)}`.")
    return template, used


def _render(source: str, key: str, asked: Question, passages: _ShownPassages) -> str:
    (template, _), question = _compile(source, key), asked.question
    try:
        earlier = {"history": _ShownHistory(asked.history), "system_message": asked.system_message or ""}
        return template.render(question=question, passages=passages, **earlier)
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(
            f"`{key}` failed on the question {question!r} with {len(passages)} passages: {error}. A passage has "
            "`title`, `text`, `id`, `score` and `metadata`, and `passages` is empty when there is no context."
        ) from error


@dataclass(frozen=True)
class Prompt:
    """A system prompt and a user template, both Jinja over `question`, `passages`, `history` and `system_message`.

    A logged request is shown as it was sent. A user's `system_prompt` takes the place of its system turn, and a
    user's `prompt_template` that of the whole request.
    """

    system_prompt: str | None = DEFAULT_SYSTEM_PROMPT
    prompt_template: str = DEFAULT_TEMPLATE

    def messages(self, question: Question, passages: Sequence[Mapping[str, Any]] = ()) -> list[Message]:
        """The chat messages for a question, with any tools in the first. Each passage is as `Passage.to_dict` has it.

        Its earlier turns stand before the user's message, unless a template shows `history` itself.
        """
        shown = _ShownPassages(map(_ShownPassage, passages))
        if (request := self.request_of(question)) and (request.slots or not passages):
            return self._as_logged(request, question, [*map(Passage.from_dict, passages)])
        system = _render(self.system_prompt or "", "system_prompt", question, shown)
        user = {"role": "user", "content": _render(self.prompt_template, "prompt_template", question, shown)}
        turns = [user] if not question.history or self.shows("history") else [*map(dict, question.history), user]
        return [{"role": "system", "content": system}, *turns] if system else turns

    def request_of(self, question: Question) -> Request | None:
        """The request that the question is shown in, or None where the templates write its prompt."""
        request = logged.request_of(question)
        if not request or self.prompt_template != DEFAULT_TEMPLATE or self._uses("passages"):
            return None
        is_in_system = any(request.messages[slot.turn]["role"] == "system" for slot in request.slots)
        return None if is_in_system and not self._uses("system_message") else request

    def as_shown(self, question: Question) -> Question:
        """The question without what this prompt never shows of its log, since that may be private."""
        request = self.request_of(question)
        if self._uses("system_message") if request else self.shows("system_message"):
            return replace(question, request=request)
        if request:
            turns = tuple(turn | {"content": ""} if turn["role"] == "system" else turn for turn in request.messages)
            request = replace(request, messages=turns)
        return replace(question, request=request, system_message=None)

    @property
    def over_logged(self) -> str:
        """The system prompt for a logged request. Steadyrag's own gives way to the one that was sent."""
        source = self.system_prompt or ""
        own = source.removesuffix(f" {IGNORE_NOISE}")
        return LOGGED_SYSTEM_PROMPT + source[len(own) :] if own in OWN_SYSTEM_PROMPTS else source

    def _uses(self, variable: str) -> bool:
        return variable in _compile(self.over_logged, "system_prompt")[1]

    def _as_logged(self, request: Request, question: Question, passages: Sequence[Passage]) -> list[Message]:
        turns = request.with_passages(passages)
        if question.question.startswith(REWORDING) and question.question not in turns[request.asked]["content"]:
            turns = logged.with_lead(request, turns, question.question.removeprefix(REWORDING), REWORDING)
        if self.over_logged != LOGGED_SYSTEM_PROMPT:
            own = "\n\n".join(turn["content"] for turn in turns if turn["role"] == "system")
            system = _render(self.over_logged, "system_prompt", replace(question, system_message=own), _ShownPassages())
            turns = [turn for turn in turns if turn["role"] != "system"]
            turns = [{"role": "system", "content": system}, *turns] if system else turns
        return logged.with_tools(turns, request.tools)

    def shows(self, variable: str) -> bool:
        sources = {"system_prompt": self.system_prompt or "", "prompt_template": self.prompt_template}
        return any(variable in _compile(source, key)[1] for key, source in sources.items())

    def told_to_ignore_noise(self) -> "Prompt":
        """The prompt of the prompt-only control."""
        return Prompt(" ".join(filter(None, (self.system_prompt, IGNORE_NOISE))), self.prompt_template)

    def check(self, count: int) -> None:
        """Refuse a prompt that would lose the question, or any of `count` passages."""
        question = "which marker 0000"
        texts = [f"marker {n + 1:04d}" for n in range(count)]
        for shown in ([], texts):
            passages = [{"title": "title", "text": text, "score": 1.0, "metadata": _AnyField()} for text in shown]
            rendered = "".join(m["content"] for m in self.messages(Question("", question), passages)).lower()
            if question not in rendered:
                raise InputError(
                    f"`prompt_template` leaves out the question when there are {len(shown)} passages. "
                    "Add {{ question }} to it."
                )
            if any(text not in rendered for text in shown):
                raise InputError(
                    f"`prompt_template` does not show the text of all {count} passages. Add a loop such as "
                    "{% for passage in passages %}{{ passage.text }}{% endfor %} to it."
                )


class _AnyField(dict[str, str]):
    """Stands in for the user's passage metadata, whose keys are not known until the data is read."""

    def __missing__(self, key: str) -> str:
        return key
