"""Decides which training question is seen under which condition, in the shares that the recipe asks for."""

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from steadyrag.data.slots import Slot
from steadyrag.recipe import Condition
from steadyrag.records import Question

# `as_retrieved` must be a fair sample of the retriever. After it, those that fewest questions can serve choose first.
_ORDER: tuple[Condition, ...] = ("as_retrieved", "counterfactual", "relevant", "noise", "none")


def quotas(shares: Mapping[Condition, float], total: int) -> dict[Condition, int]:
    """Whole numbers that sum to `total`, by largest remainder."""
    exact = {condition: total * share / sum(shares.values()) for condition, share in shares.items()}
    counts = {condition: int(value) for condition, value in exact.items()}
    for condition in sorted(exact, key=lambda c: counts[c] - exact[c])[: total - sum(counts.values())]:
        counts[condition] += 1
    return counts


@dataclass
class Mix:
    slots: list[Slot] = field(default_factory=list)
    refusals: dict[Condition, dict[str, str]] = field(default_factory=dict)
    """By condition and question id, why the question could not serve."""


def assign(
    questions: Sequence[Question],
    shares: Mapping[Condition, float],
    total: int,
    per_question: int,
    open_slot: Callable[[Question, Condition], Slot | str],
    known: set[str],
    rng: random.Random,
) -> Mix:
    """Up to `total` slots. What one condition cannot fill goes to the others, in proportion.

    Questions are used evenly, never twice under one condition, and the known ones go first to `counterfactual`: an
    update teaches something only where there is a memory to overrule.
    """
    mix = Mix(refusals={condition: {} for condition in shares})
    uses: Counter[str] = Counter()
    tried: dict[Condition, set[str]] = {condition: set() for condition in shares}
    open_shares = dict(shares)
    while open_shares and len(mix.slots) < total:
        wanted = quotas(open_shares, total - len(mix.slots))
        for condition in (condition for condition in _ORDER if wanted.get(condition)):
            queue = [q for q in questions if uses[q.id] < per_question and q.id not in tried[condition]]
            rng.shuffle(queue)
            queue.sort(key=lambda q: uses[q.id])
            for question in _known_first(queue, known, wanted[condition], condition):
                if not wanted[condition]:
                    break
                tried[condition].add(question.id)
                slot = open_slot(question, condition)
                if isinstance(slot, str):
                    mix.refusals[condition][question.id] = slot
                else:
                    mix.slots.append(slot)
                    uses[question.id] += 1
                    wanted[condition] -= 1
            if wanted[condition]:
                del open_shares[condition]
    rng.shuffle(mix.slots)
    return mix


def _known_first(queue: list[Question], known: set[str], wanted: int, condition: Condition) -> list[Question]:
    if condition != "counterfactual":
        return queue
    # No more than half of them, since `noise` needs known questions as much.
    first = [question for question in queue if question.id in known]
    first = first[: min(wanted, len(first) // 2)]
    chosen = {question.id for question in first}
    return first + [question for question in queue if question.id not in chosen]
