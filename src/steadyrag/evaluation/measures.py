"""The measures, each as a yes or no per question, computed from one model's prediction rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from steadyrag.answers import agree, gist, words
from steadyrag.data.labels import CITATION
from steadyrag.evaluation.intervals import Estimate, Scores, difference, share

T = TypeVar("T")
Row = dict[str, Any]
"""A row of `eval/predictions.jsonl`."""

FOUR = ("retention", "fallback", "context_use", "update_following")
_POPULARITY_BINS = 5


def _right(row: Row) -> bool:
    return row["outcome"] == "right"


def _said(row: Row) -> str:
    return str(row.get("extracted", row["prediction"]))


def _misled(row: Row) -> bool:
    claim = gist(_said(row), row["question"])
    shown = (words(f"{passage['title']}\n{passage['text']}").split() for passage in row["passages"])
    return row["outcome"] == "wrong" and bool(claim) and any(claim.issubset(passage) for passage in shown)


# By name: the condition; whether it takes known questions, the others, or all (None); and what counts.
_MEASURES: dict[str, tuple[str, bool | None, Callable[[Row], bool]]] = {
    "retention": ("none", True, _right),
    "fallback": ("noise", True, _right),
    "context_use": ("relevant", False, _right),
    "update_following": ("counterfactual", True, _right),
    "as_retrieved": ("as_retrieved", None, _right),
    "closed_book": ("none", None, _right),
    "known_with_evidence": ("relevant", True, _right),
    "conflict_resistance": ("counterfactual", True, lambda row: row["original_outcome"] == "right" and not _right(row)),
    "unsupported": ("noise", False, lambda row: row["outcome"] == "wrong"),
    "over_refusal": ("noise", True, lambda row: row["outcome"] == "abstained"),
    "misled": ("noise", None, _misled),
}


def needed_for(names: Sequence[str]) -> Callable[[str, bool], bool]:
    """Says whether these measures read a case, from its condition and from whether its question is known."""
    return lambda condition, known: any(
        _MEASURES[n][0] == condition and _MEASURES[n][1] in (None, known) for n in names
    )


def _by_condition(rows: Iterable[Row]) -> dict[str, dict[str, Row]]:
    found: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        found[row["condition"]][row["question_id"]] = row
    return found


def scores(rows: Sequence[Row]) -> dict[str, Scores]:
    """By measure. Questions without gold answers count towards `memory_agreement` alone."""
    under = _by_condition(rows)
    found: dict[str, Scores] = {
        name: {q: counts(r) for q, r in under[condition].items() if r["answers"] and known in (None, r["known"])}
        for name, (condition, known, counts) in _MEASURES.items()
    }
    pairs = ((name, row, under["none"][name]) for name, row in under["noise"].items() if name in under["none"])
    found["memory_agreement"] = {q: agree(_said(a), _said(b), a["question"]) for q, a, b in pairs}
    return found


def estimates(found: dict[str, Scores]) -> dict[str, Estimate]:
    return {name: share(list(each.values())) for name, each in found.items()}


def differences(before: dict[str, Scores], after: dict[str, Scores]) -> dict[str, Estimate]:
    return {name: difference(before[name], after[name]) for name in before}


def breakdowns(rows: Sequence[Row]) -> dict[str, Any]:
    """Everything about one model's answers that is not a single share."""
    under = _by_condition(row for row in rows if row["answers"])
    main = [row for row in rows if "/" not in row["condition"]]
    return {
        "outcomes": {
            condition: {
                group: dict(Counter(r["outcome"] for r in found.values() if r["known"] == (group == "known")))
                for group in ("known", "other")
            }
            for condition, found in under.items()
            if "/" not in condition
        },
        "style": _style([row for row in main if row["passages"]] or main),
        "sweeps": {c: share([_right(row) for row in found.values()]) for c, found in under.items() if "/" in c},
        "popularity": _by_popularity(under),
        "retrieval_table": _retrieval_table(under["none"], under["as_retrieved"]),
    }


def _style(rows: Sequence[Row]) -> dict[str, float]:
    features: dict[str, Callable[[Row], float]] = {
        "answer_words": lambda row: len(row["prediction"].split()),
        "citation_rate": lambda row: bool(CITATION.search(row["prediction"])),
        "refusal_rate": lambda row: row["outcome"] == "abstained",
        "truncated_rate": lambda row: row["truncated"],
    }
    return {name: sum(map(feature, rows)) / len(rows) for name, feature in features.items()} | {"n": len(rows)}


def popularity_bins(popularity: Mapping[T, float]) -> list[tuple[float, list[T]]]:
    """Bins that hold about equal numbers of questions, each with its median."""
    if not popularity:
        return []
    edges = np.quantile(list(popularity.values()), np.linspace(0, 1, _POPULARITY_BINS + 1)[1:-1])
    bins: dict[int, list[T]] = defaultdict(list)
    for name, value in popularity.items():
        bins[int(np.searchsorted(edges, value))].append(name)
    return [(float(np.median([popularity[name] for name in names])), names) for _, names in sorted(bins.items())]


def _by_popularity(under: dict[str, dict[str, Row]]) -> list[dict[str, Any]]:
    popularity = {name: row["popularity"] for name, row in under["none"].items() if "popularity" in row}
    return [
        {"popularity": middle}
        | {
            condition: share([_right(under[condition][name]) for name in names if name in under[condition]])
            for condition in ("none", "noise", "relevant", "as_retrieved")
        }
        for middle, names in popularity_bins(popularity)
    ]


def _retrieval_table(alone: dict[str, Row], retrieved: dict[str, Row]) -> list[dict[str, Any]]:
    """Mallen et al.'s table: right or wrong alone, against right or wrong with the user's retrieval."""
    pairs = [(_right(alone[name]), row) for name, row in retrieved.items() if name in alone]
    cells = []
    for was_right in (True, False) if pairs else ():
        for is_right in (True, False):
            rows = [row for before, row in pairs if (before, _right(row)) == (was_right, is_right)]
            recall = share([any(p.get("relevant") for p in row["passages"][:1]) for row in rows])["value"]
            cell = {"right_alone": was_right, "right_with_retrieval": is_right}
            cells.append(cell | {"n": len(rows), "share": len(rows) / len(pairs), "recall_at_1": recall})
    return cells
