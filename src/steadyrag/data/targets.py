"""What the model is trained to say.

Forcing a new answer style costs a small model facts that it knew, so targets can keep the base model's own wording,
taken from one closed-book pass over the training questions.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from steadyrag.answers import ABSTENTION, Scorer, mentions, new_names, spans
from steadyrag.data.counterfactuals import swap
from steadyrag.data.readers import sentence_spans
from steadyrag.data.slots import Slot
from steadyrag.models.answering import Answer
from steadyrag.recipe import Recipe
from steadyrag.records import Question

_SUBJECT = "\0"
_LEADS_TO_AN_ANSWER = re.compile(r"\b(?:is|was|are|were|in|on|at|by|to|of|for|from|as|called|named)(?: the)? $")


def needs_memory(recipe: Recipe) -> bool:
    """Whether the targets rest on the base model's closed-book answers."""
    own_target = recipe.resolved_method.noise_target != "gold"
    return own_target or recipe.uses_own_wording or recipe.conflict_target == "memory"


class Memory:
    """What the base model says with no context, and how it words it."""

    def __init__(self, questions: Sequence[Question], answers: Sequence[Answer], scorer: Scorer) -> None:
        self._scorer = scorer
        self._answers: Mapping[str, Answer] = {q.id: a for q, a in zip(questions, answers, strict=True)}
        self.known = {q.id for q in questions if scorer.outcome(self._answers[q.id].text, q.answers) == "right"}
        self._lead_ins: dict[str, Counter[str]] = defaultdict(Counter)
        for question in questions:
            lead_in = self._own_lead_in(question)
            if (
                lead_in
                and question.subject
                and question.subject in lead_in
                and not new_names(lead_in, question.question)
            ):
                for form in _forms(question):
                    self._lead_ins[form][lead_in.replace(question.subject, _SUBJECT)] += 1

    def recalled(self, question: Question) -> str:
        """Its closed-book answer, right or wrong, without the sentences that it ran on with."""
        answer = self._answers[question.id]
        text = answer.text
        if self._scorer.pattern or not text:  # The output has a format of the user's, which a cut would break.
            return text
        found = spans(text, question.answers) if question.id in self.known else []
        ends = [end for _, end in sentence_spans(text) if not found or end >= found[0][1]]
        if answer.truncated and found and ends[0] == len(text):
            return f"{text[: found[0][1]]}."
        return text[: ends[0]]

    def _own_lead_in(self, question: Question) -> str | None:
        text = self._answers[question.id].text
        found = spans(text, question.answers) if question.id in self.known else []
        return text[: found[0][0]] if found else None

    def worded(self, question: Question, answer: str) -> str:
        """The answer as the model would say it: "Zadar is in Croatia." rather than "Croatia"."""
        text = self._answers[question.id].text
        if self._scorer.pattern:
            said = self._scorer.answer_in(text)
            return answer.join(text.rsplit(said, 1)) if said else answer
        lead_in = self._own_lead_in(question)
        if lead_in is not None and not new_names(lead_in, question.question):
            return _sentence(lead_in, answer)
        for form in _forms(question):
            if usual := self._lead_ins.get(form):
                return _sentence(usual.most_common(1)[0][0].replace(_SUBJECT, question.subject or ""), answer)
        # A wrong answer still shows the wording, up to the first name or number that the question did not have.
        wrong = new_names(self.recalled(question), question.question)
        lead_in = text[: wrong[0].start()] if wrong else ""
        return _sentence(lead_in.removesuffix("the "), answer) if _LEADS_TO_AN_ANSWER.search(lead_in) else answer


def _sentence(lead_in: str, answer: str) -> str:
    return f"{lead_in}{answer}" if not lead_in or answer.endswith((".", "!", "?")) else f"{lead_in}{answer}."


def _forms(question: Question) -> list[str]:
    """Keys under which questions are worded alike: the question without its subject, then its relation."""
    if not question.subject:
        return []
    return [question.question.replace(question.subject, _SUBJECT), *filter(None, [question.relation])]


def target_of(slot: Slot, recipe: Recipe, memory: Memory | None) -> str | None:
    """What to train the slot on; None where the question has nothing to offer."""
    question = slot.question
    noise_target = recipe.resolved_method.noise_target
    if not slot.evidence and memory and noise_target != "gold":
        if noise_target == "own" or question.id in memory.known:
            if recipe.uses_own_wording or question.id not in memory.known:
                return memory.recalled(question) or None
        else:
            return ABSTENTION if question.answers else None

    follows = slot.replacement and recipe.conflict_target == "passage"
    if slot.replacement and not follows and memory and question.id not in memory.known:
        return None  # There is no memory to side with.
    if question.response:
        if not follows:
            return question.response
        altered = swap(question.response, question.answers, slot.replacement[0])
        return altered if altered != question.response else None
    if not question.answers:
        return None
    aliases = slot.replacement if follows else question.answers
    stated = (alias for alias in aliases for passage in slot.evidence if mentions(passage.content, [alias]))
    answer = next(stated, aliases[0])
    return memory.worded(question, answer) if memory and recipe.uses_own_wording else answer
