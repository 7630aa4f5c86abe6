"""Which questions an evaluation is about, and where its results go."""

import logging
import random
import re
from dataclasses import dataclass, replace
from pathlib import Path

from steadyrag.data import held_out, sources
from steadyrag.data.sources import Side
from steadyrag.data.split import tie_hashes, untied
from steadyrag.errors import InputError
from steadyrag.files import digest, read_json
from steadyrag.models.chat import Chat
from steadyrag.recipe import Recipe
from steadyrag.records import Question
from steadyrag.runs import TEST_SET_KEYS, Run, anchored

log = logging.getLogger(__name__)

_RETRIEVAL_KEYS = ("retriever", "dense_model", "corpus")


@dataclass(frozen=True)
class Target:
    folder: Path
    report: Path
    other_set: str | None = None
    """The test set, where it is not the one that the run was built with."""

    @classmethod
    def of(cls, recipe: Recipe, run: Run) -> "Target":
        saved, asked = run.saved_recipe(), anchored(recipe)
        # The results of an adapter from `tune-retriever` must never pass for those of the run's own.
        root = run.eval if run.adapter_for(recipe) == run.adapter else run.retriever / "eval"
        if saved and asked.test_dataset_name and any(getattr(saved, k) != getattr(asked, k) for k in TEST_SET_KEYS):
            other = ":".join(filter(None, (asked.test_dataset_name, asked.dataset_test_split)))
            stem = re.sub(r"(\.(jsonl?|[ct]sv|xlsx|parquet|gz|zip))+$", "", Path(asked.test_dataset_name).name)
            name = re.sub(r"[^\w.-]+", "-", "-".join(filter(None, (stem, asked.dataset_test_split)))).strip(".-")
            taken = root / name / "metrics.json"
            if name in ("", "dev") or (taken.is_file() and read_json(taken)["test_set"] != digest(other)):
                name = f"{name}-{digest(other)[:6]}"  # Two sets with one file name.
            return cls(root / name, root / name / "report.html", other)
        if recipe.eval_split == "dev":
            return cls(root / "dev", root / "dev" / "report.html")
        return cls(root, run.report if root == run.eval else root / "report.html")

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.json"

    @property
    def predictions(self) -> Path:
        return self.folder / "predictions.jsonl"

    def questions(self, recipe: Recipe, run: Run, chat: Chat) -> tuple[Side, int]:
        """The questions, and how many more were left out for having been trained on."""
        seen = 0
        if self.other_set:
            side = sources.prepare(recipe, chat, sources.read_sets(recipe, ["test_dataset_name"])).test
            trained = set(read_json(run.data / held_out.TRAINED_ON)["ties"]) if run.adapter.is_dir() else set()
            unseen = [question for question in side.questions if trained.isdisjoint(tie_hashes(question))]
            if seen := len(side.questions) - len(unseen):
                log.warning(
                    "%d test questions are left out because their question, subject or evidence was trained on.", seen
                )
            side = held_out.trimmed(replace(side, questions=unseen), recipe)
        elif run.manifest.is_file():
            side = held_out.load(run.data, recipe.eval_split, recipe)
            manifest, saved = read_json(run.manifest), run.saved_recipe() or recipe
            is_other = any(getattr(saved, key) != getattr(anchored(recipe), key) for key in _RETRIEVAL_KEYS)
            if is_other and manifest["counts"].get("questions given retrieved passages"):
                log.warning(
                    "`as_retrieved` uses the passages that were retrieved when the run was built. To measure another "
                    "retriever or corpus, use `steadyrag route`."
                )
            capped = manifest["dropped"].get("over_max_test_questions")
            if capped and len(side.questions) < (recipe.max_test_questions or len(side.questions) + 1):
                log.warning("Only the %d questions that the build held out are used.", len(side.questions))
        else:
            prepared = sources.prepare(recipe, chat, sources.read_sets(recipe))
            side = held_out.trimmed(prepared.dev if recipe.eval_split == "dev" else prepared.test, recipe)
        if not side.questions:
            raise InputError("No question is left to evaluate on. Check `test_dataset_name` and `dev_fraction`.")
        return side, seen


def sides(recipe: Recipe, run: Run, chat: Chat) -> tuple[list[Question], ...]:
    """Training, development and test questions for a stage after the adapter's.

    A built run's held-out questions stand as they were stored: a new split under other keys could move them.
    """
    if not run.manifest.is_file():
        return sources.split_questions(recipe, chat, sources.read_sets(recipe))
    dev, test = (held_out.load(run.data, name, recipe).questions for name in ("dev", "test"))
    if (target := Target.of(recipe, run)).other_set:
        test = target.questions(recipe, run, chat)[0].questions
        dev = untied(dev, test, recipe.split_by)
    own = sources.own_questions((run.saved_recipe() or recipe).replace(hub_token=recipe.hub_token), chat)
    train = untied(own, dev + test, recipe.split_by)
    return random.Random(f"split {recipe.split_seed}").sample(train, len(train)), dev, test
