"""What the studies, benchmarks and GPU checks share: where results go, and an evaluation of chosen measures."""

import argparse
import logging
import os
import platform
import resource
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from steadyrag import Recipe
from steadyrag.answers.citations import CITATION, numbers_of
from steadyrag.backends.answering import LocalModel
from steadyrag.cli.parsing import parse
from steadyrag.conditions import CLOSED_BOOK, RETRIEVED
from steadyrag.contexts import held_out
from steadyrag.decoding.reader import Reader
from steadyrag.evaluation import measures
from steadyrag.evaluation.intervals import Scores, difference, share
from steadyrag.evaluation.predicting import Examiner
from steadyrag.files import read_json, read_jsonl, write_json
from steadyrag.grading.grader import Grader
from steadyrag.models.chat import Chat
from steadyrag.recipe import keys
from steadyrag.recipe.schema import SECRET_KEYS
from steadyrag.runs import Run

RESULTS = Path(__file__).parent / "results"


def parser(description: str | None, name: str, dataset: bool = True, model: bool = True) -> argparse.ArgumentParser:
    """The arguments that every study takes. It also turns on the package's progress messages."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("steadyrag").setLevel(logging.INFO)
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    if dataset:
        made.add_argument("dataset")
    if model:
        made.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    made.add_argument("--work_dir", type=Path, default=Path("runs") / name)
    made.add_argument("--output", type=Path, default=RESULTS / f"{name}.json")
    return made


def with_recipe(made: argparse.ArgumentParser, defaults: Mapping[str, Any] = {}) -> tuple[argparse.Namespace, Recipe]:
    """The study's own arguments, and the recipe that the other flags name, as they would for `steadyrag run`."""
    options, flags = made.parse_known_args()
    flags = [*(f"--{key}={value}" for key, value in defaults.items() if f"--{key}" not in flags), *flags]
    return options, parse(["run", *flags], also=keys.GROUPS)[1].recipe


def peak_memory_gib() -> float:
    """This process's peak resident memory."""
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, `ru_maxrss` starts from the parent's peak.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30


def hardware() -> str:
    import torch

    if torch.cuda.is_available():
        return str(torch.cuda.get_device_name())
    described = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    name = next((line.partition(":")[2].strip() for line in described if line.startswith("model name")), None)
    return f"{name or platform.machine()}, {os.cpu_count()} cores"


def save(path: Path, results: dict[str, Any], part: str | None = None) -> None:
    """Write results with the command and the machine that gave them. Of an absolute path, only its last part is kept.

    With `part`, they go under that key, beside what the file already holds.
    """
    typed = [part for word in sys.argv[1:] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    is_secret = [word[2:].replace("-", "_") in SECRET_KEYS for word in typed]
    shown = (word for place, word in enumerate(typed) if not any(is_secret[max(0, place - 1) : place + 1]))
    words = ["=".join(Path(s).name if Path(s).is_absolute() else s for s in word.split("=", 1)) for word in shown]
    origin = {
        "command": " ".join(["python", "/".join(["eval", *Path(sys.argv[0]).resolve().parts[-2:]]), *words]),
        "hardware": hardware(),
        "versions": {name: version(name) for name in ("torch", "transformers", "trl", "peft", "bm25s")},
    }
    # Results that were read back to be added to still hold the origin of an earlier call.
    stated = origin | {key: value for key, value in results.items() if key not in origin}
    others = read_json(path) if part and path.is_file() else {}
    write_json(path, others | {part: stated} if part else stated)


def citing(predictions: Path) -> dict[str, Any]:
    """Of the logged lists that hold evidence: how often each model cites, and how often nothing but evidence."""
    found: dict[str, dict[str, dict[str, bool]]] = {
        name: {"base": {}, "tuned": {}} for name in ("cites", "cites_rightly")
    }
    for row in read_jsonl(predictions):
        evidence = {number for number, passage in enumerate(row["passages"], 1) if passage.get("relevant")}
        if row["condition"] == RETRIEVED and evidence:
            cited = {number for mark in CITATION.finditer(row["prediction"]) for number in numbers_of(mark.group())}
            found["cites"][row["model"]][row["question_id"]] = bool(cited)
            found["cites_rightly"][row["model"]][row["question_id"]] = bool(cited) and cited <= evidence
    return {
        name: {model: share(own.values()) for model, own in by_model.items()}
        | {"change": difference(*by_model.values())}
        for name, by_model in found.items()
    }


@dataclass(frozen=True)
class Exam:
    """The cases of `steadyrag eval`, of which only those are answered that the named measures need."""

    examiner: Examiner
    known: set[str]

    @classmethod
    def of(cls, recipe: Recipe) -> "Exam":
        """On a run's own held-out questions."""
        side = held_out.load(Run.of(recipe).data, recipe.eval_split, recipe)
        model = LocalModel(recipe, Chat.load(recipe))
        examiner = Examiner(held_out.build_cases(side, recipe, model), Grader(recipe))
        return cls(examiner, examiner.find_known(model, model.chat))

    @property
    def questions(self) -> list[str]:
        """Their ids, in an order that is random."""
        return [example.slot.question.id for example in self.examiner.cases.examples[CLOSED_BOOK]]

    def only(self, questions: Collection[str]) -> "Exam":
        cases, kept = self.examiner.cases, set(questions)
        examples = {name: [e for e in own if e.slot.question.id in kept] for name, own in cases.examples.items()}
        return replace(self, examiner=replace(self.examiner, cases=replace(cases, examples=examples)))

    def capped(self, most_known: int | None, most_other: int | None) -> "Exam":
        known, other = ([q for q in self.questions if (q in self.known) == side] for side in (True, False))
        return self.only(known[:most_known] + other[:most_other])

    def scores(self, recipe: Recipe, tuned: bool = True, names: Sequence[str] = measures.FOUR) -> dict[str, Scores]:
        """Each question's score for the recipe's adapter, or for its base model, under its prompt and decoding."""
        chat = Chat.load(recipe)
        model = LocalModel(recipe, chat, Run.of(recipe).adapter if tuned else None)
        examiner = replace(self.examiner, reader=Reader(recipe))
        rows = examiner.predict("tuned" if tuned else "base", model, chat, self.known, measures.needed_for(names))
        model.unload()
        found = measures.scores(rows)
        return {name: found[name] for name in names}
