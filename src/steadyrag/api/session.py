"""One command's work in one run folder: which stages are needed, in which process, and under whose recipe."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from steadyrag import tracking
from steadyrag.errors import RegressionError
from steadyrag.files import atomic, digest, digest_path, read_json
from steadyrag.models import processes
from steadyrag.recipe import Recipe, Stage
from steadyrag.runs import EVALUATION_MAY_CHANGE, TEST_SET_KEYS, Run, anchored

if TYPE_CHECKING:
    from steadyrag.models.chat import Chat

log = logging.getLogger(__name__)

Ahead = Collection[Stage]


def announce(recipe: Recipe, own_caps: Collection[str] = ()) -> None:
    """Say what is about to be used, so that nobody trains a large model under the demo's caps by accident."""
    method = recipe.resolved_method
    mix = ", ".join(f"{condition} {share:.0%}" for condition, share in method.mix.items())
    named = {"data": recipe.dataset_name, "test data": recipe.test_dataset_name, "corpus": recipe.corpus}
    caps = {key: getattr(recipe, key) for key in own_caps or ("max_train_examples", "max_test_questions", "max_steps")}
    caps |= {key: getattr(recipe, key) for key in ("max_length", "max_new_tokens")}
    log.info("Model:  %s", recipe.model_name_or_path)
    log.info("Data:   %s", "; ".join(name if k == "data" else f"{k} {name}" for k, name in named.items() if name))
    log.info("Method: %s (%s; %s distractors; %s)", recipe.method, mix, method.distractors, method.noise_target)
    log.info("Caps:   %s", ", ".join(f"{key} {'none' if cap in (None, -1) else cap}" for key, cap in caps.items()))
    log.info("Output: %s", recipe.output_dir)


@dataclass
class Session:
    """Every launched process calls each method. Heavy modules are imported only once the cheap checks have passed."""

    recipe: Recipe
    run: Run
    _stack: ExitStack

    @cached_property
    def chat(self) -> "Chat":
        from steadyrag.models.chat import Chat

        return Chat.load(self.recipe)

    @cached_property
    def tracker(self) -> tracking.Tracker:
        is_first = processes.rank() == 0
        return self._stack.enter_context(tracking.tracked(self.recipe)) if is_first else tracking.Tracker()

    def build(self, ahead: Ahead = ()) -> dict[str, Any]:
        """`ahead` are the stages to come, whose mistakes are looked for before the long work of this one."""
        # Before any process group or sharding exists, so the first process can spread the model over its GPUs.
        return processes.on_first(lambda: self._build(ahead))

    def _check(self, ahead: Ahead) -> None:
        self.chat  # noqa: B018  Loading it checks the model and the prompt.
        if "train" in ahead:
            from steadyrag.training import arguments

            arguments.check(self.recipe)
        if "eval" in ahead:
            from steadyrag.evaluation import stage

            stage.check(self.recipe, has_adapter="train" in ahead or self.run.adapter.is_dir())

    def _build(self, ahead: Ahead) -> dict[str, Any]:
        recipe, run = self._as_built(), self.run
        conflict = run.conflict(recipe)

        from steadyrag.data import sources

        if run.manifest.is_file() and not (conflict and conflict[0] == "build"):
            before = read_json(run.manifest)["inputs"]
            if changed := [k for k, now in sources.local_hashes(recipe).items() if before[k].get("sha256") != now]:
                conflict = "build", f"{getattr(recipe, changed[0])} has changed since the run was built"
        if conflict and not recipe.overwrite_output_dir:
            raise run.refusal(conflict[1])
        is_built = run.manifest.is_file() and not (conflict and conflict[0] == "build")
        # Nothing is deleted until the new data has been built.
        sets = None if is_built else sources.read_sets(recipe)
        self._check(ahead)
        if sets is None:
            self._claim(recipe, conflict)
            log.info("The data in %s is up to date.", run.data)
            return read_json(run.manifest)

        from steadyrag.data.audit import describe
        from steadyrag.data.building import write_build

        with atomic(run.data) as scratch:
            manifest = write_build(recipe, self.chat, sources.prepare(recipe, self.chat, sets), scratch)
            self._claim(recipe, conflict)
        if ahead:
            log.info("%s", describe(manifest, recipe.resolved_method.mix))
        self.tracker.built(manifest)
        return manifest

    def _claim(self, recipe: Recipe, conflict: tuple[Stage, str] | None) -> None:
        if conflict:
            self.run.give_way(recipe, *conflict)
        self.run.save_recipe(recipe)

    def _as_built(self) -> Recipe:
        """The recipe, with the run's own test set if the run is finished: another one is only to be evaluated on."""
        saved = self.run.saved_recipe()
        if saved and self.run.adapter.is_dir() and self.recipe.test_dataset_name:
            rest_is_same = self.run.conflict(self.recipe, ignore=TEST_SET_KEYS) is None
            if rest_is_same and not self.recipe.overwrite_output_dir:
                return self.recipe.replace(**{key: getattr(saved, key) for key in TEST_SET_KEYS})
        return self.recipe

    def train(self, ahead: Ahead = ()) -> dict[str, Any]:
        self.build(["train", *ahead])

        from steadyrag.training import stage

        recipe, run = self.recipe, self.run
        if processes.on_first(lambda: stage.is_finished(recipe, run)):
            log.info("The adapter in %s is up to date.", run.adapter)
        else:
            stage.train_adapter(recipe, run, self.chat, self.tracker.step)
            self.tracker.trained(read_json(run.train_results), run.adapter)
        return read_json(run.train_results)

    def evaluate(self) -> dict[str, Any]:
        recipe, run = self.recipe, self.run
        self.claim(["eval"])

        from steadyrag.evaluation import stage
        from steadyrag.evaluation.target import Target
        from steadyrag.evaluation.verdict import regressions

        target, tracker = Target.of(recipe, run), self.tracker
        if processes.on_first(lambda: stage.is_finished(recipe, run, target)):
            log.info("The evaluation in %s is up to date.", target.folder)
        else:
            processes.with_the_model(recipe, lambda split: stage.evaluate_models(recipe, run, target, self.chat, split))
        log.info("Report: %s", target.report)
        metrics = read_json(target.metrics)
        tracker.evaluated(target.folder.name, metrics, target.predictions)
        if recipe.fail_on_regression is not None and (fallen := regressions(metrics, recipe.fail_on_regression)):
            allowed = f"{100 * recipe.fail_on_regression:g}"
            raise RegressionError(f"More than the {allowed} points allowed were lost: {'; '.join(fallen)}.", metrics)
        return metrics

    def claim(self, ahead: Ahead = ()) -> None:
        """Take the folder for a stage that uses the run's adapter, if it has one, and trains none in its place."""
        processes.on_first(lambda: self.claim_alone(ahead))

    def fingerprint(self) -> str:
        """The model, the adapter and the data, for a later stage to tell whether its results still stand."""
        from steadyrag.data import sources
        from steadyrag.models import hub

        recipe, adapter = self.recipe, self.run.adapter
        weights = hub.weights_identity(recipe), adapter.is_dir() and digest_path(adapter)
        return digest([anchored(recipe).settings("build"), sources.local_hashes(recipe), weights])

    def claim_alone(self, ahead: Ahead = ()) -> None:
        """`claim`, for the first process while the others wait."""
        recipe, run = self.recipe, self.run
        conflict = run.conflict(recipe, ignore=EVALUATION_MAY_CHANGE)
        is_trained = run.adapter.is_dir() or run.checkpoints.is_dir()
        if conflict and is_trained:
            # Evaluating deletes no adapter, whatever `overwrite_output_dir` says.
            raise run.refusal(conflict[1], "Use it with its own recipe: give --output_dir and no --config.")
        if conflict and not recipe.overwrite_output_dir:
            raise run.refusal(conflict[1])
        if is_trained and not run.adapter.is_dir():
            log.warning("Training has not finished, so only the base model is used.")
        self._check(ahead)
        if conflict or not run.results("build"):
            self._claim(recipe, conflict)


@contextmanager
def session(recipe: Recipe, caps: Collection[str] = ()) -> Iterator[Session]:
    """`caps` are the keys to announce, where they are not those of training."""
    announce(recipe, caps)
    run = Run.of(recipe)
    processes.on_first(lambda: tracking.check(recipe))
    with ExitStack() as stack:
        processes.on_first(lambda: stack.enter_context(run.locked()))
        yield Session(recipe, run, stack)
