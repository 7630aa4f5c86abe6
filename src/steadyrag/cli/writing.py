"""The command that writes questions from documents."""

import argparse
import shlex
from collections.abc import Mapping

from steadyrag.api.writing import questions
from steadyrag.cli.command import Command, Outcome
from steadyrag.runs import Run


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{reason.replace('_', ' ')} {count}" for reason, count in counts.items()) or "none"


def _questions(arguments: argparse.Namespace) -> Outcome:
    found, root = questions(arguments.recipe), Run.of(arguments.recipe).root
    lines = {
        "passages": f"{found['passages']} read; skipped: {_listed(found['skipped_passages'])}",
        "questions": f"{found['questions']} kept of {found['asked_for']} asked for, written by {found['written_by']}",
        "dropped": _listed(found["dropped"]),
        "file": str(root / "questions.jsonl"),
        "next": f"read some of them, then: steadyrag run --output_dir {shlex.quote(str(root))}",
    }
    return Outcome("\n".join(f"{name:<9}  {text}" for name, text in lines.items()))


QUESTIONS = Command("have a model write questions and answers from the documents in `corpus`", _questions)
