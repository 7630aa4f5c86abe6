"""A decision's reason, in words for someone who knows none of the measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

NO_ADAPTER = "There is nothing to ship: only the base model was measured."

_GUESSES = "it guesses wrongly at {} questions that it cannot answer"
_DOES = {
    "as_retrieved": "it gets {} questions right with your retrieved passages",
    "retention": "it keeps {} known answers when it has no passages",
    "fallback": "it keeps {} known answers under irrelevant passages",
    "fallback_real": "it keeps {} known answers under your retriever's misses",
    "context_use": "it finds {} new answers in the passages",
    "update_following": "it follows {} updated facts",
    "conflict_resistance": "it keeps {} known answers against a conflicting passage",
    "closed_book": "it gets {} questions right with no passages",
    "guesses": _GUESSES,
    "unsupported": _GUESSES,
    "same_calls": "it makes {} tool calls that the base model makes",
    "grounded": "the passages support {} claims that it makes",
    "citation_precision": "it gets {} citations right",
    "citation_recall": "it cites a passage for {} supported sentences",
    "declines_unanswerable": "it declines {} unanswerable questions",
    "declines_answerable": "it declines {} answerable questions",
}


@dataclass(frozen=True)
class Wording:
    subject: str
    changes: Mapping[str, float]
    """The mean change of each judged measure that was taken."""
    standings: Mapping[str, str]
    has_lists: bool
    is_dev: bool

    def harm(self, names: Sequence[str]) -> str:
        others = f" Also clearly worse: {', '.join(names[1:])}." if names[1:] else ""
        return self._ended(f"Don't ship {self.subject}: {self._does(names[0])}.{others}")

    def gain(self, name: str) -> str:
        reason = f"Ship {self.subject}: {self._does(name)}, and no judged measure is clearly worse."
        if not self.has_lists:
            reason += " No real retrieved lists were tested, and they can be harder."
        elif name != "as_retrieved":
            reason += " It does not clearly get more questions right with your retrieved passages (as_retrieved)."
        return self._ended(reason)

    def failures(self, share: float) -> str:
        return self._unproven(
            f"too many replies failed, up to {min(share, 1):.0%} of one kind. The same command asks for them again."
        )

    def too_few(self, enough: int) -> str:
        kind = "have both a retrieved list and a gold answer" if self.has_lists else "can show a gain in accuracy"
        claims = " A gain in `grounded` alone is no proof." if self.standings.get("grounded") == "better" else ""
        return self._unproven(
            f"too few questions {kind}.{claims} At least {enough} are needed, and a few hundred are better."
        )

    def no_gain(self) -> str:
        where = "with your retrieved passages, or under your retriever's misses" if self.has_lists else "in accuracy"
        return self._unproven(f"it shows no clear gain {where}. More test questions could show a small one.")

    def loss_on_lists(self, gained: str) -> str:
        return self._unproven(
            f"{self._does(gained)}, but {self._does('as_retrieved')}. That may be chance, so test on more questions."
        )

    def _does(self, name: str) -> str:
        size = 100 * abs(self.changes[name])
        amount = f"{size:.0f}" if size >= 1 else f"{size:.1g}"
        way = "more" if self.changes[name] > 0 else "fewer"
        return f"{_DOES[name].format(f'{amount} {way} of every 100')} ({name})"

    def _unproven(self, why: str) -> str:
        return self._ended(f"{self.subject.capitalize()} is unproven: {why}")

    def _ended(self, reason: str) -> str:
        if doubts := [name for name, standing in self.standings.items() if standing == "maybe_worse"]:
            reason += f" It may be worse at {' and '.join(doubts)}, but that could be chance."
        return reason + " These are the development questions, so confirm it on the test questions." * self.is_dev
