"""Decides which of a question's passages are evidence for it, which are distractors, and which are neither."""

import re
from dataclasses import replace

from steadyrag.answers import mentions, words
from steadyrag.records import Passage, Question

CITATION = re.compile(r"\[(\d+(?:\s*,\s*\d+)*)\]")

_LONGEST_QUOTED_ANSWER = 8  # words; a longer answer is a paraphrase, which no passage holds to the letter


def is_yes_no(question: Question) -> bool:
    return bool(question.answers) and all(words(answer) in ("yes", "no") for answer in question.answers)


def subject_names(question: Question) -> list[str]:
    """The subject and its aliases, also without a Wikipedia qualifier such as "(film)"."""
    names = [question.subject, *question.subject_aliases] if question.subject else []
    return names + [bare for name in names if (bare := re.sub(r"\s*\(.*\)$", "", name)) not in ("", name)]


def cited(question: Question) -> list[int]:
    """The indices of the passages that the question's `response` cites as [1] or [2, 3]."""
    numbers = (int(n) for match in CITATION.findall(question.response or "") for n in match.split(","))
    return sorted({n - 1 for n in numbers if 1 <= n <= len(question.passages)})


def label(question: Question) -> Question:
    """Label every passage, and say where the label came from. `relevant` stays None for one that is neither."""
    retrieved = question.retrieved
    if retrieved is None:
        retrieved = not all(passage.relevant for passage in question.passages)
    quoted = cited(question)
    if question.response and not (quoted or question.answers or question.evidence):
        # Nothing says which passages the response rests on, so it is taken to need them all.
        read = (
            replace(p, relevant=True, label_source="response") if p.relevant is None else p for p in question.passages
        )
        return replace(question, passages=tuple(read), retrieved=retrieved)
    passages = [
        replace(passage, relevant=True, label_source="cited") if index in quoted else _label(question, passage)
        for index, passage in enumerate(question.passages)
    ]
    return replace(question, passages=tuple(passages), retrieved=retrieved)


def _label(question: Question, passage: Passage) -> Passage:
    given = passage.relevant
    quotable = not is_yes_no(question) and any(len(a.split()) <= _LONGEST_QUOTED_ANSWER for a in question.answers)
    if given is False or not quotable or (given and question.multi_hop):
        return passage if given is None else replace(passage, label_source=passage.label_source or "given")
    names = subject_names(question)
    relevant: bool | None
    if not mentions(passage.content, question.answers):
        # A passage that someone called relevant may give the answer in other words, so it is no safe distractor.
        relevant, source = (None, "given_without_answer") if given else (False, "answer")
    elif question.multi_hop:
        relevant, source = None, "answer_without_other_hops"
    elif names and not mentions(passage.content, names):
        relevant, source = None, "answer_without_subject"
    elif given:
        relevant, source = True, passage.label_source or "given"
    else:
        relevant, source = True, "answer_and_subject" if names else "answer"
    return replace(passage, relevant=relevant, label_source=source)
