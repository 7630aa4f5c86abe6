"""How often the answer matcher agrees with people, on the NQ301 judgements of Kamalloo et al. (2023).

    python eval/matcher.py NQ301_human.tsv --gold NQ_FiD.jsonl

Both files are in the GitHub repository ehsk/OpenQA-eval. The second is read only for its gold answers.
"""

import csv
from pathlib import Path

import studies

from steadyrag.answers import Scorer, exact_match
from steadyrag.evaluation.intervals import share
from steadyrag.files import read_jsonl
from steadyrag.report.table import aligned, points


def main() -> None:
    parser = studies.parser(__doc__, "matcher")
    parser.add_argument("--gold", type=Path, required=True)
    options = parser.parse_args()
    gold = {row["question"]: row["answer"] for row in read_jsonl(options.gold)}
    with Path(options.dataset).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    scorers = {
        "match": lambda output, answers: Scorer().outcome(output, answers) == "right",
        "exact_match": exact_match,
    }
    results = {
        name: {
            group: share([accepts(r["Model answer"], gold[r["Question"]]) for r in rows if r["Acceptable?"] == judged])
            for group, judged in (("people_accepted", "Yes"), ("people_rejected", "No"))
        }
        for name, accepts in scorers.items()
    }
    studies.save(options.output, {"share_accepted": results})
    table = [[name, *(f"{points(e)} of {e['n']}" for e in found.values())] for name, found in results.items()]
    print(aligned([["% accepted", "people accepted", "people rejected"], *table]))


if __name__ == "__main__":
    main()
