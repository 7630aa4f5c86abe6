"""The teacher: the base model, shown an example's clean view. Its answer is the target for the noisy view."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from steadyrag import backends, calls
from steadyrag.answers import abstains, claims_of, gist, new_names, sentence_spans, share_in, spans, words
from steadyrag.answers.statements import EVIDENCE, RESTATED
from steadyrag.backends.answering import Answer, Generator, LocalModel, answer
from steadyrag.commands.build.correcting import corrected
from steadyrag.contexts.shortening import Shortener
from steadyrag.contexts.slots import Example, Slot
from steadyrag.dataset.citing import cites
from steadyrag.dataset.conversations import already_said, gives_away
from steadyrag.grading.grader import FAILED, Grader, Row
from steadyrag.prompts import REWORDING
from steadyrag.recipe.keys import Asking
from steadyrag.records import Passage, Question

_CALLED = Answer("", False)
"""Stands for a reply that calls a tool. That is no answer, so it is never a target."""
_STOPS = (".", "!", "?", "。", "！", "？", "।", "؟")

_RUNAWAY = 40  # words. A sentence that has not ended by then claims nothing that could be closed.
_COPIED = 30  # words from a passage's start. A reply that has them all is reading the passage out.


@dataclass(frozen=True)
class Memory:
    said: Mapping[str, str]
    """By question id, the base model's closed-book answer, right or wrong. Empty where there is none to fall back on,
    and missing where the reply failed."""
    known: set[str]
    repeated: set[str] = field(default_factory=set)
    """The questions whose answer nobody could check, and which got the same answer when they were reworded."""
    guessed: set[str] = field(default_factory=set)

    @cached_property
    def trusted(self) -> set[str]:
        return self.known | self.repeated


def repeats(first: str, second: str, question: Question) -> bool:
    """Whether the second reply says again nearly all of the first one's opening claim, and half of all its claims."""
    claims = [claim.text for claim in claims_of(first)] or [first]
    opening = next((claim for claim in claims if gist(claim, question.query)), claims[0])
    return all(
        share_in(claimed, second, question.query) >= least
        for claimed, least in ((opening, RESTATED), (" ".join(claims), EVIDENCE))
    )


def before_repeating(text: str) -> str:
    """Greedy decoding can fall into a loop. The reply ends where it first says a whole sentence again."""
    seen, kept = set(), 0
    for start, end in sentence_spans(text):
        sentence = words(re.sub(r"^\W*\d+\W|\[\d+\]", "", text[start:end]))
        if sentence in seen and sentence.count(" ") >= 3:
            return text[:kept]
        seen.add(sentence)
        kept = end
    return text


def without_label(text: str, view: Sequence[Passage]) -> str:
    """A small model may start as a passage does in its prompt, with "[1] Title: ". That is no part of an answer."""
    titles = "|".join(re.escape(passage.title) for passage in view if passage.title)
    return re.sub(rf"^\[\d+\] (?:{titles}): ", "", text) if titles else text


def reads_out(text: str, view: Sequence[Passage]) -> bool:
    starts = (words(passage.text).split()[:_COPIED] for passage in view)
    return any(len(start) == _COPIED and " ".join(start) in words(text) for start in starts)


def closed(given: Answer, question: Question, answers: Sequence[str]) -> str:
    """An answer as a target. One that `max_new_tokens` cut off must not teach stopping in mid-sentence.

    It keeps its whole sentences. If it had not answered by their end, it is closed after what it claims: the right
    answer, or else its last whole name. It is empty where it got to no claim.
    """
    text = given.text
    if not given.truncated:
        return text
    ends = [end for _, end in sentence_spans(text) if end < len(text) or text.endswith(_STOPS)]
    whole = text[: ends[-1]] if ends else ""
    if found := spans(text, answers):
        return whole if found[0][1] <= len(whole) else _ended(text, found[0][1])
    if not answers:  # A lead-in to a list that was cut off leads nowhere.
        whole = text[: next((end for end in reversed(ends) if not text[:end].rstrip("*").endswith(":")), 0)]
    if " " in whole:  # "Sure!" answers nothing.
        return whole
    if not answers and len(text.split()) > _RUNAWAY:
        return ""
    cut_at = len(text)
    for name in reversed(new_names(text[len(whole) :], question.question)):
        if text[len(whole) + name.end() : cut_at].strip(" -'’"):
            return _ended(text, len(whole) + name.end())
        cut_at = len(whole) + name.start()  # The cut may have taken the rest of this name.
    return ""


def _ended(text: str, end: int) -> str:
    return re.sub(rf"""(?s)^(.{{{end}}}[%)"”»]*).*""", r"\1.", text)


class Teacher:
    """Asks through the recipe's `endpoint` if it has one, and else asks `model`. Every answer is cached."""

    def __init__(self, settings: Asking, model: LocalModel) -> None:
        self._settings, self._model, self._chat = settings, model, model.chat
        self._shortener = Shortener(model.chat, settings.max_length, settings.max_new_tokens)
        self.counts: Counter[str] = Counter()
        """What became of the slots that it was asked to teach."""
        self.cut_off: set[str] = set()
        """The long targets that `max_new_tokens` ended early."""

    @cached_property
    def _generator(self) -> Generator:
        return backends.of(self._settings).base(local=self._model)

    @cached_property
    def _grader(self) -> Grader:
        return Grader(self._settings)

    def _ask(self, views: Sequence[tuple[Question, Sequence[Passage]]], description: str) -> list[Answer]:
        if not views:
            return []
        prompts = [self._chat.messages(*view) for view in views]
        answers = answer(self._generator, prompts, description)
        return [
            _CALLED
            if question.request and calls.stored(each.text)
            else replace(each, text=self._chat.defuse(each.text))
            for (question, _), each in zip(views, answers, strict=True)
        ]

    def recall(self, questions: Sequence[Question]) -> Memory:
        """What it says with no passages. Where a short gold answer cannot vouch for that, it must say it twice."""
        asked = [q for q in questions if q.answerable is not False and not gives_away(q)]
        answers = self._ask([(question, ()) for question in asked], "Asking closed-book")
        rows = [self._grader.matched(question, given.text) for question, given in zip(asked, answers, strict=True)]
        self._grader.review(rows, answers, self._generator)
        outcomes = {question.id: row["outcome"] for question, row in zip(asked, rows, strict=True)}
        known = {name for name, outcome in outcomes.items() if outcome == "right"}
        said = dict.fromkeys((question.id for question in questions), "")
        for question, given in zip(asked, answers, strict=True):
            target = self._target(given, question, question.answers)
            # A reply that only repeats the question, or an earlier turn, is nothing to fall back on.
            is_new = gist(target, question.question) and not already_said(target, question)
            said[question.id] = target if question.id in known or is_new else ""
        doubtful = [q for q in asked if said[q.id] and not q.answers and outcomes[q.id] in ("wrong", None)]
        reworded = [(replace(question, question=REWORDING + question.question), ()) for question in doubtful]
        guessed = set()
        for question, again in zip(doubtful, self._ask(reworded, "Asking again, reworded"), strict=True):
            if again.failure:
                outcomes[question.id] = FAILED
            elif not repeats(said[question.id], again.text, question):
                guessed.add(question.id)
        repeated = {question.id for question in doubtful if outcomes[question.id] is None} - guessed
        said = {name: "" if name in guessed else text for name, text in said.items() if outcomes.get(name) != FAILED}
        return Memory(said, known, repeated, guessed)

    def _target(self, given: Answer, question: Question, answers: Sequence[str]) -> str:
        if not answers and (start := before_repeating(given.text)) != given.text:
            return start
        target = closed(given, question, answers)
        if given.truncated and not answers:
            self.cut_off.add(target)
        return target

    def teach(self, slots: Sequence[Slot]) -> list[Slot | str]:
        """Give each slot that has no target the answer to its `view`, or return why there is none.

        Where that answer is wrong, the right one is put into the teacher's sentence. Where that cannot be done, it is
        asked again with one more passage, which states the right one.
        """
        found: dict[Slot, Slot | str] = {slot: "too_long" for slot in slots if slot.target is None}
        self.counts["asked"] += len(found)

        def attempt(outcome: str, shown: Mapping[Slot, Slot], description: str) -> dict[Slot, str]:
            """Returns the wrong replies."""
            shown = {slot: own for slot, own in shown.items() if self._shortener.fits([own], own.view or ())}
            rows = dict(zip(shown, self._graded(list(shown.values()), description) if shown else [], strict=True))
            for slot, row in rows.items():
                taught = replace(shown[slot], target=row["prediction"])
                fault = "reply_failed" if row["outcome"] == FAILED else "teacher_was_wrong"
                found[slot] = (_flaw(taught) or taught) if taught.target and _is_fit(row) else fault
                self.counts[outcome] += found[slot] is taught
            return {slot: row["prediction"] for slot, row in rows.items() if found[slot] == "teacher_was_wrong"}

        wrong = attempt("unhinted", {slot: slot for slot in found}, "Asking the teacher")
        found |= (mended := self._corrected(wrong))
        self.counts["corrected"] += len(mended)
        hinted = {slot: _hinted(slot) for slot in wrong if slot.gold and slot not in mended}
        attempt("hinted", hinted, "Asking again, with a hint")
        self.counts["failed"] += sum(isinstance(each, str) for each in found.values())
        return [found.get(slot, slot) for slot in slots]

    def _corrected(self, wrong: Mapping[Slot, str]) -> dict[Slot, Slot]:
        """A hint mostly gets a bare answer back, so a sentence is better: the wrong one, or the closed-book one."""

        def mended(slot: Slot, reply: str) -> Slot | None:
            target = corrected(reply, slot)
            is_fit = target and _is_fit(self._grader.matched(slot.question, target, slot.replacement))
            return replace(slot, view=None, target=target) if is_fit else None

        found = {slot: mended(slot, reply) for slot, reply in wrong.items() if slot.answers}
        # A closed-book sentence would teach it not to cite. A number that starts a line is only a passage's label.
        left = [slot for slot in found if not (found[slot] or cites(re.sub(r"(?m)^\[\d+\] ", "", wrong[slot])))]
        recalled = self._ask([(slot.question, ()) for slot in left], "Asking closed-book")
        found |= {slot: mended(slot, given.text) for slot, given in zip(left, recalled, strict=True)}
        return {slot: own for slot, own in found.items() if own}

    def keep_refusals(self, examples: Sequence[Example], memory: Memory) -> list[Example | str]:
        """Each example, or why it is left out. None teaches a guess from memory where the base model would decline.

        Its target is then the base model's own refusal, and the teacher's view is the noisy context itself.
        """
        phrases = self._settings.refusal_phrases

        def guesses(slot: Slot) -> bool:
            name = slot.question.id
            is_recalled = slot.view == () and slot.target == memory.said[name]
            return is_recalled and name not in memory.known and not abstains(memory.said[name], phrases)

        asked = [example for example in examples if example.passages and guesses(example.slot)]
        answers = self._ask([(e.slot.question, e.passages) for e in asked], "Asking whether it declines")
        found: dict[Slot, Example | str] = {}
        for example, given in zip(asked, answers, strict=True):
            if given.failure:
                found[example.slot] = "reply_failed"
            elif given is _CALLED:
                found[example.slot] = "base_model_searches_again"
            elif abstains(given.text, phrases):
                slot = replace(
                    example.slot, view=example.passages, target=self._target(given, example.slot.question, ())
                )
                is_whole = abstains(slot.reply(example.passages) or "", phrases)
                fits = is_whole and self._shortener.fits([slot], example.passages)
                found[example.slot] = replace(example, slot=slot) if fits else "refusal_cut_off"
        return [found.get(example.slot, example) for example in examples]

    def _graded(self, slots: Sequence[Slot], description: str) -> list[Row]:
        answers = self._ask([(slot.question, slot.view or ()) for slot in slots], description)
        answers = [
            given if slot.answers else replace(given, text=without_label(given.text, slot.view or ()))
            for slot, given in zip(slots, answers, strict=True)
        ]
        rows = [
            self._grader.matched(slot.question, self._target(given, slot.question, slot.answers), slot.replacement)
            for slot, given in zip(slots, answers, strict=True)
        ]
        self._grader.review(rows, answers, self._generator)
        return rows


def _is_fit(row: Row) -> bool:
    """With no gold answer there is no outcome, and the teacher is trusted. Naming both facts follows neither."""
    is_right = row["outcome"] in ("right", None) and row.get("original_outcome") != "right"
    # "Who wrote it in 1928?" holds the answer, but gives none.
    asks_back = row["prediction"].endswith("?") and not any(each.endswith("?") for each in row["answers"])
    return is_right and not (asks_back and len(sentence_spans(row["prediction"])) == 1)


def _flaw(slot: Slot) -> str | None:
    """What is amiss with a teacher's answer that no gold answer shows to be wrong."""
    target = slot.target or ""
    if not slot.answers and reads_out(target, slot.evidence):
        return "teacher_copied_the_passage"
    if not slot.answers and already_said(target, slot.question):
        return "teacher_repeated_an_earlier_turn"
    return slot.invention


def _hinted(slot: Slot) -> Slot:
    # It has no words of ours: a teacher would copy them into its answer, and they would be in one language only.
    hint = Passage(f"{slot.question.question.rstrip('?')}? {slot.gold}{'.' if slot.answers else ''}")
    if slot.question.request and slot.view:  # With other fields than the evidence's, both would be shown stand-ins.
        hint = replace(hint, title=slot.view[0].title, printed=slot.view[0].printed)
    return replace(slot, view=(*(slot.view or ()), hint))
