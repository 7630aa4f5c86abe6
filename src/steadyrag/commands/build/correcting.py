"""Puts the right answer into a sentence of the teacher's that gave a wrong one, so that a target keeps its style."""

import re
from itertools import pairwise

from steadyrag.answers import is_yes_or_no, mentions, new_names, new_words, sentence_spans, statements, words
from steadyrag.contexts.counterfactuals import swap, telling_words
from steadyrag.contexts.slots import Slot
from steadyrag.dataset.citing import cites

_LEAST_KEPT = 2  # words of the sentence
_OTHER_NEW_WORDS = 2  # as in "is played by the actor". With more, the sentence may describe its wrong answer.
_WITHIN_A_NAME = re.compile(r"[\s.,'’&-]*(?:(?:of|the|de|van|von)\s+)*")
_AFTER_A_CLAIM = re.compile(r"""[.,"”]| [a-z]""")


def corrected(reply: str, slot: Slot) -> str | None:
    """The reply with the slot's answer in place of its own, or None unless it is one sentence with one plain claim."""
    question = slot.question
    if not slot.answers or question.answer_parts or is_yes_or_no(slot.answers):
        return None
    is_a_statement = len(sentence_spans(reply)) == 1 and reply.rstrip('"”').endswith(".")
    if not is_a_statement or cites(reply) or statements(slot.answers, question.question):
        return None
    answer = slot.answer.replace(" ,", ",").strip(" ,")
    if slot.replacement and (altered := swap(reply, question.answers, answer)) != reply:
        return None if mentions(altered, telling_words(question, [answer])) else altered
    if not (claim := _claim(reply, question.question, answer)):
        return None
    before, after = reply[: claim[0]], reply[claim[1] :]
    if lead := re.match(r"(?i)(?:(?:in|on|at|the|an?)\s+)+", answer):  # Not "in the in the Royal Navy".
        before = re.sub(rf"(?i)\b(?:(?:{'|'.join(lead.group().split())})\s+)+$", "", before)
    if len(words(f"{before} {after}").split()) < _LEAST_KEPT or words(after).split()[:1] == words(answer).split()[-1:]:
        return None
    stated = before + answer if before else answer[0].upper() + answer[1:]
    return stated + (after.removeprefix(".") if answer.endswith(".") else after)


def _claim(reply: str, question: str, answer: str) -> tuple[int, int] | None:
    """Where the reply's one new name, number or closing phrase stands, if that is of the answer's kind."""
    said, is_named = new_words(reply, question), bool(new_names(answer, ""))
    claimed = new_names(reply, question) if is_named else said
    if not claimed or len(said) - len(claimed) > _OTHER_NEW_WORDS:
        return None
    start, end = claimed[0].start(), claimed[-1].end()
    gaps = (reply[first.end() : second.start()] for first, second in pairwise(claimed))
    if not all(map(_WITHIN_A_NAME.fullmatch, gaps)) or (not is_named and words(reply[end:])):
        return None
    is_whole = _AFTER_A_CLAIM.match(reply, end) and not re.search(r"\s[A-Z]\w* $|\w[-'’]$", reply[:start])
    is_alike = bool(re.search(r"\d", reply[start:end])) == bool(re.search(r"\d", answer))
    return (start, end) if is_whole and is_alike else None
