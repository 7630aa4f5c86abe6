"""The corpus that answers are retrieved from: the run's pruned one where it has one."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from steadyrag.data import sources
from steadyrag.errors import InputError
from steadyrag.files import read_jsonl
from steadyrag.progress import progress
from steadyrag.recipe import Recipe
from steadyrag.records import Passage
from steadyrag.retrieval import open_retriever
from steadyrag.runs import Run, anchored, is_stage

log = logging.getLogger(__name__)


def is_about(folder: Path, recipe: Recipe, run: Run) -> bool:
    """Whether the scores, or the pruned corpus, in the folder are those that the recipe means. Stale ones are refused.

    A recipe that names no corpus means them too, since `mastery` may be given one by a flag.
    """
    made, saved = run.own(folder), run.saved_recipe()
    if anchored(recipe).corpus not in (made["corpus"], None):
        return False
    now = sources.corpus_hash((saved or recipe).replace(corpus=made["corpus"]))
    if now and now != made["corpus_hash"]:
        raise InputError(
            f"The corpus has changed since {folder} was made from it. Run `steadyrag mastery --overwrite_output_dir` "
            f"and `steadyrag prune` again, or delete {run.pruned} to search the corpus whole."
        )
    return True


class Index:
    def __init__(self, passages: Iterable[Passage], recipe: Recipe) -> None:
        self.passages = list(progress(passages, "Reading the corpus", unit="passage"))
        self._retriever = open_retriever(recipe.retriever, self.passages, recipe) if self.passages else None

    @classmethod
    def pruned(cls, folder: Path, recipe: Recipe) -> "Index":
        return cls(map(Passage.from_dict, read_jsonl(folder / "passages.jsonl")), recipe)

    @classmethod
    def of(cls, recipe: Recipe, run: Run) -> "Index":
        """A recipe that names another corpus than the one that was pruned gets that other corpus, whole."""
        if is_stage(run.pruned) and is_about(run.pruned, recipe, run):
            log.info("Searching the pruned corpus, %s", run.pruned)
            if (model := run.own(run.pruned)["model"]) != anchored(recipe).model_name_or_path:
                log.warning("It was pruned of what another model, %s, has mastered.", model)
            return cls.pruned(run.pruned, recipe)
        log.info("Searching the whole of %s", recipe.corpus or f"the passages of {recipe.dataset_name}")
        return cls(sources.corpus_of(recipe), recipe)

    @property
    def size(self) -> int:
        return self._retriever.size if self._retriever else 0

    def search(self, questions: Sequence[str], k: int) -> list[list[Passage]]:
        hits = self._retriever.search(questions, k) if self._retriever else [[] for _ in questions]
        return [[replace(self.passages[number], score=round(score, 4)) for number, score in own] for own in hits]
