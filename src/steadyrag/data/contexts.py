"""The one context builder, for training and for evaluation.

Slots come with their conditions already decided. Those with evidence ("anchors") gather into contexts, where each
one's evidence is the others' distractor; noise slots then join contexts that hold nothing of use to them. A slot
that can join no one gets a context of its own, so a frequent answer is never dropped for being hard to place.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from steadyrag.answers import words
from steadyrag.data import distractors
from steadyrag.data.fitting import Fitter
from steadyrag.data.pool import identity
from steadyrag.data.slots import Example, Slot, examples_of
from steadyrag.data.sources import Side
from steadyrag.models.answering import LocalModel
from steadyrag.progress import progress
from steadyrag.recipe import Distractors
from steadyrag.records import Passage, Question

T = TypeVar("T")

_RANDOM_PARTNERS = 32  # Tries at finding a random partner, before a slot goes without.
_RANDOM_PASSAGES = 2000  # Tries at finding safe passages, before a slot is given up.


@dataclass
class Placement:
    examples: list[Example] = field(default_factory=list)
    """Those that share a context are next to each other."""
    left_out: list[tuple[Slot, str]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False)
class _Context:
    slots: list[Slot]
    passages: dict[str, Passage]
    """By identity."""
    numbers: list[int] = field(default_factory=list)
    """The passages' numbers in the pool; for altered evidence, those of the originals."""
    seats: int = 0
    """How many more noise slots it takes."""

    def accepts(self, slot: Slot) -> bool:
        if any(words(slot.question.question) == words(other.question.question) for other in self.slots):
            return False
        own = slot.evidence_identities
        added = [passage for passage in slot.evidence if identity(passage) not in self.passages]
        return all(key in own or slot.tolerates(passage) for key, passage in self.passages.items()) and all(
            other.tolerates(passage) for other in self.slots for passage in added
        )


class ContextBuilder:
    def __init__(self, side: Side, kind: Distractors, fitter: Fitter, model: LocalModel) -> None:
        """`model` is loaded only for `model` distractors."""
        self._side, self._kind, self._fitter, self._model = side, kind, fitter, model
        self._ranked: dict[str, list[int]] = {}
        self._same_subject: dict[str, list[int]] = {}

    def place(self, slots: Sequence[Slot], count: int, group_limit: int, rng: random.Random) -> Placement:
        """Give every slot its context: `count` passages, shared by at most `group_limit` questions."""
        constructed = [slot for slot in slots if slot.condition not in ("none", "as_retrieved")]
        self._rank([slot.question for slot in constructed], count)
        limit = group_limit if distractors.KINDS[self._kind].shareable else 1
        work = _Work(self, count, limit, rng)
        for context in progress(work.group(constructed), "Fitting contexts", unit="context"):
            work.finish(context)
        for slot in slots:
            if slot.condition in ("none", "as_retrieved"):
                work.finish_given(slot, slot.question.passages if slot.condition == "as_retrieved" else ())
        return work.placement

    def _rank(self, questions: Sequence[Question], count: int) -> None:
        new = list({question.id: question for question in questions if question.id not in self._ranked}.values())
        request = distractors.Request(new, self._side, count, self._model)
        rankings = distractors.KINDS[self._kind].rank(request)
        neighbours = rankings if self._kind == "random" else distractors.same_subject(request)
        for question, ranking, near in zip(new, rankings, neighbours, strict=True):
            self._ranked[question.id], self._same_subject[question.id] = ranking, near


class _Work:
    """One call of `ContextBuilder.place`."""

    def __init__(self, builder: ContextBuilder, count: int, limit: int, rng: random.Random) -> None:
        self.pool, self.fitter, self.is_random = builder._side.pool, builder._fitter, builder._kind == "random"
        self.ranked, self.same_subject = builder._ranked, builder._same_subject
        self.tops_up_own_list = builder._kind == "retrieved"
        self.count, self.limit, self.rng = count, limit, rng
        self.placement = Placement()

    def group(self, slots: Sequence[Slot]) -> list[_Context]:
        anchors = [slot for slot in slots if slot.evidence]
        noise = [slot for slot in slots if not slot.evidence]
        ratio = len(noise) / len(anchors) if anchors else 0
        contexts = self._gather(anchors, max(1, int(self.limit / (1 + ratio))))
        holding: dict[int, list[_Context]] = defaultdict(list)
        for context in contexts:
            # Noise is spread in proportion, so that a context is seen with both right behaviours.
            context.seats = min(self.limit - len(context.slots), math.ceil(ratio * len(context.slots)) + 1)
            for number in context.numbers:
                holding[number].append(context)
        vacant = [context for context in contexts if context.seats]
        for slot in progress(noise, "Placing noise", unit="example"):
            if self.is_random:
                offers = self._draw(vacant, lambda context: context.seats > 0)
            else:
                near = (*self.same_subject[slot.question.id], *self.ranked[slot.question.id])
                offers = (context for number in near for context in holding.get(number, ()) if context.seats)
            if host := next((context for context in offers if context.accepts(slot)), None):
                host.slots.append(slot)
                host.seats -= 1
            elif own := self._alone(slot):
                own.seats = self.limit - 1
                contexts.append(own)
                if own.seats:
                    vacant.append(own)
                    for number in own.numbers:
                        holding[number].append(own)
        return contexts

    def _draw(self, items: list[T], is_open: Callable[[T], bool]) -> Iterator[T]:
        """Random open items. Those found closed are removed from the list."""
        for _ in range(_RANDOM_PARTNERS):
            while items:
                index = self.rng.randrange(len(items))
                if is_open(items[index]):
                    yield items[index]
                    break
                items[index] = items[-1]
                items.pop()

    def _originals(self, slot: Slot) -> list[int]:
        passages = slot.question.evidence if slot.replacement else slot.evidence
        return [number for passage in passages if (number := self.pool.number(passage)) is not None]

    def _gather(self, anchors: list[Slot], most: int) -> list[_Context]:
        unplaced = set(anchors)
        by_passage: dict[int, list[Slot]] = defaultdict(list)
        for slot in anchors:
            for number in self._originals(slot):
                by_passage[number].append(slot)
        waiting = list(anchors)
        contexts = []

        def admit(context: _Context, offers: Iterable[Slot]) -> None:
            for slot in offers:
                if len(context.slots) >= most:
                    return
                if slot in unplaced and self._join(context, slot):
                    unplaced.remove(slot)

        for seed in progress(anchors, "Building contexts", unit="example"):
            if seed not in unplaced:
                continue
            unplaced.remove(seed)
            context = self._start(seed)
            if self.is_random:
                admit(context, self._draw(waiting, unplaced.__contains__) if most > 1 else ())
            else:
                admit(context, (slot for number in list(context.numbers) for slot in by_passage[number]))
                for number in self._nearest(seed):
                    admit(context, by_passage.get(number, ()))
                    self._fill(context, [number])
                admit(context, (slot for n in self.ranked[seed.question.id] for slot in by_passage.get(n, ())))
            if self._complete(context):
                contexts.append(context)
            else:  # Too few passages are safe for all of them at once.
                contexts += filter(None, map(self._alone, context.slots))
        return contexts

    def _start(self, slot: Slot) -> _Context:
        return _Context([slot], {identity(passage): passage for passage in slot.evidence}, self._originals(slot))

    def _nearest(self, slot: Slot) -> list[int]:
        """The same-subject passages to seat first: at most half of the distractors."""
        safe = [number for number in self.same_subject[slot.question.id] if slot.tolerates(self.pool[number])]
        return self.rng.sample(safe, min(len(safe), math.ceil((self.count - len(slot.evidence)) / 2)))

    def _join(self, context: _Context, slot: Slot) -> bool:
        if len(context.passages.keys() | slot.evidence_identities) > self.count:
            return False
        if not context.accepts(slot):
            self.placement.counts["distractors_rejected_for_holding_an_answer"] += 1
            return False
        # The same text under another title is not the same evidence: the title may hold the answer.
        if any(context.passages.get(identity(p), p).content != p.content for p in slot.evidence):
            return False
        if not self.fitter.may_share([*context.slots, slot], self.count):
            return False
        context.slots.append(slot)
        context.passages = {identity(passage): passage for passage in slot.evidence} | context.passages
        context.numbers += self._originals(slot)
        return True

    def _fill(self, context: _Context, numbers: Iterable[int]) -> int:
        """Add distractors until the context is full, and say how many were added."""
        before = len(context.passages)
        for number in numbers:
            if len(context.passages) >= self.count:
                break
            passage = self.pool[number]
            if number in context.numbers or identity(passage) in context.passages:
                continue
            if all(slot.tolerates(passage) for slot in context.slots):
                context.passages[identity(passage)] = passage
                context.numbers.append(number)
            else:
                self.placement.counts["distractors_rejected_for_holding_an_answer"] += 1
        return len(context.passages) - before

    def _anything(self) -> Iterator[int]:
        numbers = self.pool.numbers
        draws = (self.rng.randrange(len(numbers)) for _ in range(min(_RANDOM_PASSAGES, 4 * len(numbers))))
        yield from (int(numbers[draw]) for draw in draws)
        yield from numbers[:_RANDOM_PASSAGES].tolist()

    def _complete(self, context: _Context) -> bool:
        counts, question = self.placement.counts, context.slots[0].question
        self._fill(context, self.ranked[question.id])
        drawn = self._fill(context, self._anything())
        if len(context.passages) < self.count:
            return False
        if drawn and not self.is_random:
            counts["distractors_topped_up_at_random"] += drawn
        if self.tops_up_own_list:
            own = set(map(identity, question.passages)) | context.slots[0].evidence_identities
            counts["distractors_topped_up_from_the_corpus"] += len(context.passages.keys() - own)
        return True

    def _alone(self, slot: Slot) -> _Context | None:
        context = self._start(slot)
        self._fill(context, self._nearest(slot))
        if self._complete(context):
            return context
        self.placement.left_out.append((slot, "too_few_safe_distractors"))
        return None

    def finish(self, context: _Context) -> None:
        """Shuffle the passages, which makes every position as likely as any other, and make them fit."""
        passages = list(context.passages.values())
        self.rng.shuffle(passages)
        fitted = self.fitter.fit(context.slots, passages)
        cut = [new for old, new in zip(passages, fitted or passages, strict=True) if new is not old]
        # A cut can make an answer: "twenty two" becomes "twenty".
        if fitted is not None and all(slot.tolerates(passage) for slot in context.slots for passage in cut):
            self.placement.examples += examples_of(context.slots, fitted)
            self.placement.counts.update(contexts=1, passages_shortened=len(cut))
        elif len(context.slots) == 1:
            self.placement.left_out.append((context.slots[0], "too_long"))
        else:
            for own in filter(None, map(self._alone, context.slots)):
                self.finish(own)

    def finish_given(self, slot: Slot, passages: Sequence[Passage]) -> None:
        """A context that is not constructed: none at all, or the user's own list in its order."""
        fitted = self.fitter.fit([slot], passages)
        if fitted is None:
            self.placement.left_out.append((slot, "too_long"))
        else:
            self.placement.examples.append(Example(slot, tuple(fitted)))
            cut = sum(new is not old for old, new in zip(passages, fitted, strict=True))
            self.placement.counts["passages_shortened"] += cut
