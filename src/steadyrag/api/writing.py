"""Questions written from documents."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadyrag.errors import InputError
from steadyrag.files import FORMAT, atomic, digest, digest_path, read_json, remove, write_json, write_jsonl
from steadyrag.models import processes
from steadyrag.recipe import Recipe
from steadyrag.runs import Run, anchored, public_name

log = logging.getLogger(__name__)


def questions(recipe: Recipe) -> dict[str, Any]:
    """Have a model write `OUTPUT_DIR/questions.jsonl` from `corpus`, and save a recipe that trains on it.

    Returns the counts: `questions`, `asked_for` and `dropped` by reason; `passages` and `skipped_passages` by reason.
    """
    if recipe.corpus is None:
        raise InputError("There is nothing to write questions from. Give --corpus: a folder of documents, or a table.")
    corpus, run = recipe.corpus, Run.of(recipe)
    run.check_outside(corpus)

    def work() -> dict[str, Any]:
        with run.locked():
            return _Job(recipe, run, corpus).perform()

    return processes.on_first(work)


@dataclass(frozen=True)
class _Job:
    recipe: Recipe
    run: Run
    corpus: str

    @property
    def file(self) -> Path:
        return self.run.root / "questions.jsonl"

    @property
    def manifest(self) -> Path:
        return self.run.root / "questions_manifest.json"

    @property
    def writer(self) -> str:
        return self.recipe.writer

    def perform(self) -> dict[str, Any]:
        recipe, run = self.recipe, self.run
        log.info("Writer: %s%s", self.writer, f" at {recipe.endpoint}" if recipe.endpoint else "")
        log.info("Corpus: %s", self.corpus)
        caps = recipe.questions_per_passage, recipe.max_question_passages or "none"
        log.info("Caps:   questions_per_passage %s, max_question_passages %s", *caps)
        log.info("Output: %s", recipe.output_dir)

        manifest = read_json(self.manifest) if self.manifest.is_file() else {}
        is_intact = self.file.is_file() and digest_path(self.file) == manifest.get("sha256")
        if self.file.exists() and not is_intact and not recipe.overwrite_output_dir:
            raise InputError(
                f"{self.file} has been edited, or steadyrag did not write it. Move it, choose another --output_dir, "
                "or add --overwrite_output_dir to replace it."
            )
        fingerprint = self._fingerprint()
        is_finished = is_intact and manifest["fingerprint"] == fingerprint
        onward = self._onward_recipe()
        conflict = run.conflict(onward)
        if not is_finished and run.results("build"):
            conflict = "build", "they come from other questions"
        if conflict and not recipe.overwrite_output_dir:
            raise run.refusal(conflict[1])

        # Nothing is deleted until the new questions are in hand.
        written = None if is_finished else self._write()
        if conflict:
            run.give_way(onward, *conflict)
        if written is None:
            log.info("The questions in %s are up to date.", self.file)
        else:
            rows, counts = written
            # The hash is stored before the file appears, so that a kill in between cannot look like an edit.
            with atomic(self.file) as scratch:
                write_jsonl(scratch, rows)
                remove(self.file)
                manifest = {"format": FORMAT, **counts, "fingerprint": fingerprint, "sha256": digest_path(scratch)}
                write_json(self.manifest, manifest)
        run.save_recipe(onward)
        return manifest

    def _fingerprint(self) -> str:
        """All that the questions depend on. The server's address is left out, since the saved recipe drops it."""
        recipe, path = self.recipe, Path(self.corpus).expanduser()
        corpus = digest_path(path) if path.exists() else self.corpus
        writer = anchored(recipe.replace(model_name_or_path=self.writer)).model_name_or_path
        keys = ("model_revision", "chunk_words", "questions_per_passage", "max_question_passages", "split_seed")
        return digest([corpus, writer, *(getattr(recipe, key) for key in keys)])

    def _onward_recipe(self) -> Recipe:
        """The recipe that `steadyrag run` is to find."""
        recipe = self.recipe
        changes: dict[str, Any] = {"dataset_name": str(self.file.resolve()), "dataset_train_split": None}
        if recipe.test_dataset_name is None:
            changes |= {"dataset_config": None, "columns": {}}
        if recipe.endpoint and recipe.endpoint_adapter is None:  # It could not evaluate the adapter to come.
            changes |= {"endpoint": None, "endpoint_model": None, "question_writer": self.writer}
        return recipe.replace(**changes)

    def _write(self) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        from steadyrag.data.sources import corpus_of

        recipe = self.recipe
        corpus = corpus_of(recipe)

        from steadyrag.data import writing

        passages, skipped = writing.sample(corpus, recipe.max_question_passages, recipe.split_seed)
        if not passages:
            raise InputError(f"No passage of {self.corpus} is long enough to ask about. Check `corpus`.")
        written_by = public_name(self.writer)
        written = writing.write_questions(recipe, passages, self.writer, written_by)
        if not written.questions:
            reasons = ", ".join(f"{reason} {count}" for reason, count in written.dropped.most_common())
            raise InputError(
                f"{written_by} wrote no usable question from {len(passages)} passages ({reasons}). Set "
                "`question_writer` to a larger instruction-tuned model."
            )
        return [question.to_dict() for question in written.questions], {
            "written_by": written_by,
            "passages": len(passages),
            "skipped_passages": dict(skipped.most_common()),
            "asked_for": len(passages) * recipe.questions_per_passage,
            "questions": len(written.questions),
            "dropped": dict(written.dropped.most_common()),
        }
