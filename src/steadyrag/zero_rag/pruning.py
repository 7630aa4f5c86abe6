"""Splits scored sentences into those retained and those removed, in two passes with flat memory."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from steadyrag.files import read_jsonl, write_jsonl
from steadyrag.progress import progress
from steadyrag.zero_rag.sentences import documents_of


def split(scores: Path, ratio: float, folder: Path) -> dict[str, Any]:
    """Write `retained.jsonl`, `removed.jsonl` and `passages.jsonl`, and return the counts.

    An unscored sentence is always retained. Of those tied at the threshold, the removed ones are evenly spread.
    """
    # Scores have four decimals, so there are at most 10,001 of them.
    tally = Counter(row["mastery"] for row in progress(read_jsonl(scores), "Reading the scores", unit="sentence"))
    total = tally.total()
    del tally[None]
    removed = left = min(round(ratio * total), tally.total())
    threshold, tied, lost = None, 0, 0.0
    for value in sorted(tally, reverse=True):
        if not left:
            break
        threshold, tied = value, min(left, tally[value])
        left -= tied
        lost += tied * (1 - value)

    folder.mkdir(parents=True, exist_ok=True)
    seen = 0
    kept, cut = (folder / "retained.jsonl").open("wb"), (folder / "removed.jsonl").open("wb")
    with kept, cut, scores.open("rb") as lines:
        for line in progress(lines, "Pruning", total=total, unit="sentence"):
            value = json.loads(line)["mastery"] if line.strip() else None
            goes = value is not None and threshold is not None and value >= threshold
            if goes and value == threshold:
                seen += 1
                goes = seen * tied // tally[value] > (seen - 1) * tied // tally[value]
            (cut if goes else kept).write(line)
    retained = progress(read_jsonl(folder / "retained.jsonl"), "Joining", total=total - removed, unit="sentence")
    write_jsonl(folder / "passages.jsonl", (passage.to_dict() for passage in documents_of(retained)))
    return {
        "sentences": total,
        "retained": total - removed,
        "removed": removed,
        "threshold": threshold,
        "mean_mastery_removed": 1 - lost / removed if removed else None,
    }
