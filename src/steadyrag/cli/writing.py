"""The command that writes questions from documents."""

import argparse
import shlex

from steadyrag.api.writing import questions
from steadyrag.cli.command import Command, Outcome
from steadyrag.lines import labelled, listed
from steadyrag.runs import Run


def _questions(arguments: argparse.Namespace) -> Outcome:
    found, root = questions(arguments.recipe), Run.of(arguments.recipe).root
    lines = {
        "passages": f"{found['passages']} read; skipped: {listed(found['skipped_passages'])}",
        "questions": f"{found['questions']} kept of {found['asked_for']} asked for, written by {found['written_by']}",
        "dropped": listed(found["dropped"]),
        "file": str(root / "questions.jsonl"),
        "next": f"read some of them, then: steadyrag run --output_dir {shlex.quote(str(root))}",
    }
    return Outcome(labelled(lines))


QUESTIONS = Command("have a model write questions and answers from the documents in `corpus`", _questions)
