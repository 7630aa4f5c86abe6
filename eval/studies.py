"""What the studies and benchmarks in this folder share: where results go, and the four measures alone."""

import argparse
import logging
import os
import platform
import resource
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from steadyrag import Recipe
from steadyrag.answers import Scorer
from steadyrag.data import held_out
from steadyrag.evaluation import measures
from steadyrag.evaluation.intervals import Scores
from steadyrag.evaluation.predicting import Examiner
from steadyrag.evaluation.target import Target
from steadyrag.files import write_json
from steadyrag.models.answering import LocalModel
from steadyrag.models.chat import Chat
from steadyrag.runs import Run

RESULTS = Path(__file__).parent / "results"


def parser(description: str | None, name: str, dataset: bool = True) -> argparse.ArgumentParser:
    """The arguments that every study takes. It also turns on the package's progress messages."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("steadyrag").setLevel(logging.INFO)
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if dataset:
        made.add_argument("dataset")
    made.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    made.add_argument("--work_dir", type=Path, default=Path("runs") / name)
    made.add_argument("--output", type=Path, default=RESULTS / f"{name}.json")
    return made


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


def save(path: Path, results: dict[str, Any]) -> None:
    """Write results with the command and the machine that gave them. Of a path, only its last part is kept."""
    words = [Path(word).name if Path(word).exists() or word.startswith("/") else word for word in sys.argv[1:]]
    origin = {
        "command": " ".join(["python", f"eval/{Path(sys.argv[0]).name}", *words]),
        "hardware": hardware(),
        "versions": {name: version(name) for name in ("torch", "transformers", "trl", "peft", "bm25s")},
    }
    write_json(path, origin | results)


def measure(recipe: Recipe, names: tuple[str, ...] = measures.FOUR, most_other: int = 0) -> dict[str, Scores]:
    """Each question's score for the run's adapter, or for the base model where there is none.

    Only the answers that `names` need are generated, and of the questions that are not known only `most_other`.
    """
    run, chat = Run.of(recipe), Chat.load(recipe)
    side, _ = Target.of(recipe, run).questions(recipe, run, chat)
    model = LocalModel(recipe, chat)
    cases = held_out.build_cases(side, recipe, model)
    known = Examiner(cases, Scorer()).find_known(model, chat)
    # In the order of their contexts, which is random, so that the questions chosen still share them.
    others = [e.slot.question.id for e in cases.examples["relevant"] if e.slot.question.id not in known]
    asked = known | set(others[:most_other])
    kept = {c: [e for e in examples if e.slot.question.id in asked] for c, examples in cases.examples.items()}
    if run.adapter.is_dir():
        model.unload()
        model = LocalModel(recipe, chat, run.adapter)
    examiner = Examiner(held_out.Cases(kept, cases.left_out), Scorer())
    rows = examiner.predict("tuned" if model.adapter else "base", model, chat, known, measures.needed_for(names))
    scores = measures.scores(rows)
    return {name: scores[name] for name in names}
