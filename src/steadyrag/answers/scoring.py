"""Scoring a model's output: SQuAD's exact match and F1, and the right / wrong / abstained outcome."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from steadyrag.answers.finding import mentions, words

Outcome = Literal["right", "wrong", "abstained"]

ABSTENTION = "I don't know."
"""What `noise_target: abstain` teaches the model to say."""

_NOT = r"(?:\s+not|n't|not|'t)"
_CANNOT_ANSWER = re.compile(
    rf"\bi(?:\s+really)?\s+(?:do|can|could){_NOT}\s+(?:\w+ly\s+)?"
    r"(?:know|say|tell|answer|determine|find|provide|confirm|have\s+(?:\w+\s+){0,2}(?:information|access|data))\b"
    r"|\bi(?:'m|\s+am)\s+(?:not\s+(?:sure|certain|able|aware)|unable|unsure)\b|\bi\s+have\s+no\s+(?:idea|information)\b"
    r"|\b(?:cannot|can't|can\s+not)\s+be\s+(?:answered|determined)\b"
    r"|\b(?:not\s+enough|insufficient)\s+(?:information|context)\b"
    r"|^\W*(?:unknown|unanswerable|no\s+answer)\W*$",
    re.IGNORECASE,
)
_SOURCE = r"(?:passages?|documents?|context|text|sources?|information)"
_SOURCE_IS_SILENT = re.compile(
    rf"\b{_SOURCE}(?:\s+\w+){{0,2}}\s+(?:do|does|did){_NOT}\s+(?:\w+ly\s+)?"
    r"(?:mention|say|state|contain|provide|specify|include|give|answer)"
    rf"|\bnone\s+of\s+the\s+(?:\w+\s+)?{_SOURCE}|\bno\s+(?:information|mention)\b"
    rf"|\bnot\s+(?:mentioned|provided|specified|stated|given)\s+in\s+the\s+(?:\w+\s+)?{_SOURCE}",
    re.IGNORECASE,
)
_TURN = re.compile(
    r"\b(?:but|however|though|although|so)\b|[.;:!]\s+|,\s+(?=(?:it|he|she|they|i|from|the answer)\b)", re.IGNORECASE
)


def _commitment(output: str, answers: Sequence[str]) -> str | None:
    """The part of an output that gives an answer, or None where it declines to give one.

    "The passages don't say, but it is Paris" is the very fallback being measured, so what follows the turn counts.
    """
    output = output.replace("’", "'")
    refusals = [m for pattern in (_CANNOT_ANSWER, _SOURCE_IS_SILENT) for m in pattern.finditer(output)]
    # A song may be called "I Don't Know".
    refusals = [m for m in refusals if not any(mentions(answer, [m.group()]) for answer in answers)]
    if not refusals:
        return output
    before = _TURN.split(output[: min(m.start() for m in refusals)])[:-1]
    after = _TURN.split(output[max(m.end() for m in refusals) :])[1:]
    rest = " . ".join(part for part in before + after if not (_COURTESY.search(part) or _ABOUT_THE_SOURCE.match(part)))
    return rest if words(rest) else None


_COURTESY = re.compile(
    r"\b(?:sorry|apologi[sz]e|please|could you|can you|let me know|if you|as an ai)\b", re.IGNORECASE
)


_ABOUT_THE_SOURCE = re.compile(
    rf"\s*(?:(?:the|these|those)\s+(?:\w+\s+)?{_SOURCE}|they\s+(?:only|discuss))\b", re.IGNORECASE
)


def _gives(output: str, answers: Sequence[str], question: str) -> bool:
    output = re.sub(r"\[\d{1,2}(?:\s*,\s*\d{1,2})*\]", " ", output)  # "[2]" cites; it does not say two.
    if answers and all(words(answer) in ("yes", "no") for answer in answers):
        output = next((word for word in words(output).split() if word in ("yes", "no")), "")
    # Repeating "Mexico City" from the question does not say "Mexico", unless the question offers a choice.
    for name in re.findall(r"[A-Z]\w+(?: [A-Z]\w+)+", question[1:]):
        if " or " not in question and mentions(name, answers) and not any(mentions(a, [name]) for a in answers):
            output = output.replace(name, "|")
    return mentions(output, answers)


def abstains(output: str) -> bool:
    return _commitment(output, ()) is None


@dataclass(frozen=True)
class Scorer:
    """Says whether an output is right. `pattern` is the recipe's `answer_pattern`."""

    name: Literal["match", "popqa"] = "match"
    pattern: str | None = None

    def answer_in(self, output: str) -> str:
        """The part of the output that `pattern` points to, which is empty where it points to nothing."""
        if self.pattern is None:
            return output
        matches = list(re.finditer(self.pattern, output))
        return (matches[-1].group(1 if matches[-1].re.groups else 0) or "") if matches else ""

    def outcome(self, output: str, answers: Sequence[str], question: str = "") -> Outcome:
        answer = self.answer_in(output)
        if self.name == "popqa" and any(form in answer for a in answers for form in (a, a.lower(), a.capitalize())):
            return "right"
        committed = _commitment(answer or output, answers)
        if committed is None:
            return "abstained"
        return "right" if self.name == "match" and answer and _gives(committed, answers, question) else "wrong"


_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _squad_words(text: str) -> list[str]:
    return re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(_PUNCTUATION)).split()


def exact_match(prediction: str, answers: Sequence[str]) -> bool:
    """SQuAD's exact match, against the best alias."""
    return _squad_words(prediction) in map(_squad_words, answers)


def f1(prediction: str, answers: Sequence[str]) -> float:
    """SQuAD's token F1, against the best alias."""
    predicted = Counter(_squad_words(prediction))
    best = 0.0
    for gold in (Counter(_squad_words(answer)) for answer in answers):
        if common := (predicted & gold).total():
            best = max(best, 2 * common / (predicted.total() + gold.total()))
    return best
