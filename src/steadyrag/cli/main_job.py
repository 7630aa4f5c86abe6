"""The commands of the main job."""

import argparse
import json

from steadyrag.api import main_job
from steadyrag.cli.command import Command, Outcome
from steadyrag.report.table import summary
from steadyrag.runs import Run


def _build(arguments: argparse.Namespace) -> Outcome:
    recipe = arguments.recipe
    manifest = main_job.build(recipe)

    from steadyrag.data.audit import describe, show_examples
    from steadyrag.models.chat import Chat

    shown = [show_examples(Run.of(recipe).train_file, Chat.load(recipe), arguments.show)] if arguments.show > 0 else []
    return Outcome("\n\n".join([*shown, describe(manifest, recipe.resolved_method.mix)]))


def _add_show(parser: argparse.ArgumentParser) -> None:
    described = "print N examples as the model sees them, the trained tokens in ⟦brackets⟧"
    parser.add_argument("--show", type=int, nargs="?", const=4, default=0, metavar="N", help=described)


def _train(arguments: argparse.Namespace) -> Outcome:
    results = main_job.train(arguments.recipe)
    took = f"{results['steps']} steps on {results['examples']} examples in {results['train_runtime']:.0f} s"
    return Outcome(f"Adapter: {Run.of(arguments.recipe).adapter} ({took})")


RUN = Command(
    "build, train and eval; skips what is finished and resumes what was cut off",
    lambda arguments: Outcome(summary(main_job.run(arguments.recipe))),
)
BUILD = Command("turn questions into a training mix and a held-out test set", _build, _add_show)
TRAIN = Command("train the LoRA adapter, building first where needed", _train)
EVAL = Command(
    "measure the base model and the adapter, and write the report",
    lambda arguments: Outcome(summary(main_job.eval(arguments.recipe))),
)
SCORE = Command(
    "score any system's predictions",
    lambda arguments: Outcome(json.dumps(main_job.score(arguments.file, arguments.recipe))),
    lambda parser: parser.add_argument("file", help="a table with a prediction and its gold answers in each row"),
)
