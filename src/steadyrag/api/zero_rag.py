"""Score mastery, prune the corpus, and learn when to retrieve."""

import logging
from typing import Any

from steadyrag.api.session import Session, session
from steadyrag.errors import InputError
from steadyrag.files import FORMAT, atomic, digest, digest_model, read_json, write_json
from steadyrag.models import processes
from steadyrag.recipe import Recipe
from steadyrag.runs import Run, anchored, write_stage

log = logging.getLogger(__name__)

_MASTERY_KEYS = (
    *("mastery_sample", "question_writer", "questions_per_passage", "feature_model", "chunk_words", "endpoint_model"),
    *("split_seed", "test_fraction", "dev_fraction", "split_by", "max_new_tokens", "answer_pattern", "load_in_4bit"),
    *("dataset_name", "dataset_config", "dataset_train_split", "test_dataset_name", "columns", "corpus"),
)
_ROUTER_KEYS = ("max_router_questions", "router_confidence", "router_tolerance", "feature_model")


def mastery(recipe: Recipe) -> dict[str, Any]:
    """Score how well the base model knows each sentence of `corpus`, into `OUTPUT_DIR/mastery/scores.jsonl`.

    Returns the counts, the `mastered` share of the sample, and the predictor's held-out `rank_correlation`.
    """
    Run.of(recipe).check_outside(recipe.corpus)
    with session(recipe, caps=["mastery_sample", "questions_per_passage"]) as work:
        made, folder = processes.on_first(lambda: _start_mastery(work)), work.run.mastery

        from steadyrag.zero_rag.mastery import fit, predict

        if processes.on_first(lambda: work.run.own(folder).get("fingerprint") != made["fingerprint"]):
            fit(recipe, work.run, work.chat, made)
        if processes.on_first(lambda: all((folder / name).is_file() for name in ("metrics.json", "scores.jsonl"))):
            log.info("The scores in %s are up to date.", folder)
        else:
            predict(recipe, folder)
        return read_json(folder / "metrics.json")


def _start_mastery(work: Session) -> dict[str, Any]:
    """Check that the folder may be written, and say what the scores will be made from."""
    from steadyrag.data import sources
    from steadyrag.models import hub

    recipe, run = anchored(work.recipe), work.run
    run.own(run.mastery)
    next(sources.corpus_of(recipe))  # A corpus that cannot be read is found before the model is looked for.
    made = {"corpus": recipe.corpus, "corpus_hash": sources.corpus_hash(recipe), "model": recipe.model_name_or_path}
    model = hub.weights_identity(recipe), work.chat.prompt_hash
    questions = sources.local_hashes(recipe.replace(corpus=None))
    fingerprint = digest([made, model, questions, *(getattr(recipe, key) for key in _MASTERY_KEYS)])
    run.check_stage(recipe, run.mastery, fingerprint, "its mastery scores have other settings or inputs")
    work.claim_alone()
    return made | {"fingerprint": fingerprint}


def prune(recipe: Recipe) -> dict[str, Any]:
    """Cut the `prune_ratio` best mastered sentences, into `OUTPUT_DIR/corpus/`, and index the rest.

    The corpus itself is not touched. Returns the counts, the `threshold`, and the size of the index.
    """
    run = Run.of(recipe)
    if not (run.own(run.mastery) and (run.mastery / "metrics.json").is_file()):
        raise InputError(f"{run.root} has no finished mastery scores. Run `steadyrag mastery` first.")

    def work() -> dict[str, Any]:
        from steadyrag.zero_rag import pruning
        from steadyrag.zero_rag.searching import Index, is_about

        if not is_about(run.mastery, recipe, run):
            raise InputError(f"The scores in {run.mastery} are not of {recipe.corpus}. Run `steadyrag mastery` on it.")
        scored, mastered = run.own(run.mastery), read_json(run.mastery / "metrics.json")["mastered"]["value"]
        log.info("Scores: %s, of %s\nRatio:  %g", run.mastery, scored["model"], recipe.prune_ratio)
        with run.locked(), atomic(run.pruned) as scratch:
            run.own(run.pruned)
            found = pruning.split(run.mastery / "scores.jsonl", recipe.prune_ratio, scratch)
            index = Index.pruned(scratch, recipe)
            found = {"format": FORMAT, **found, "passages": len(index.passages), "index_bytes": index.size}
            found["reaches_unmastered"] = bool(found["removed"]) and found["threshold"] <= 0.5
            write_json(scratch / "metrics.json", found)
            write_stage(scratch, **scored | {"fingerprint": digest([scored["fingerprint"], recipe.prune_ratio])})
        if found["reaches_unmastered"]:
            log.warning(
                "`prune_ratio` %g reaches sentences that the model has not mastered: it removes scores down to %.2f, "
                "and only %.0f%% of the measured sentences were mastered. Answers will be lost; lower it.",
                *(recipe.prune_ratio, found["threshold"], 100 * mastered),
            )
        return found

    return processes.on_first(work)


def route(recipe: Recipe) -> dict[str, Any]:
    """Fit the learned and the popularity router into `OUTPUT_DIR/router/`. Returns each policy's held-out results."""
    with session(recipe, caps=["max_router_questions", "max_test_questions"]) as work:
        run = work.run
        before = run.own(run.router)
        work.claim()
        keys = [
            anchored(recipe).settings("eval"),
            digest_model(recipe.dense_model),
            *(getattr(recipe, key) for key in (*_ROUTER_KEYS, "dtype")),
        ]
        fingerprint = processes.on_first(lambda: digest([work.fingerprint(), run.own(run.pruned), keys]))
        if before.get("fingerprint") == fingerprint:
            log.info("The routers in %s are up to date.", run.router)
        else:
            processes.with_the_model(recipe, lambda split: _route(work, fingerprint, split))
        return read_json(run.router / "metrics.json")


def _route(work: Session, fingerprint: str, split: bool) -> None:
    from steadyrag.models.answering import LocalModel, best_generator
    from steadyrag.zero_rag import routing
    from steadyrag.zero_rag.pipeline import Pipeline
    from steadyrag.zero_rag.searching import Index

    recipe, run, chat = work.recipe, work.run, work.chat
    train, dev, test = routing.questions_of(recipe, run, chat)
    adapter, index = run.adapter_for(recipe), Index.of(recipe, run)
    generator = best_generator(recipe, chat, adapter)
    pipeline = Pipeline(recipe, chat, generator, index, split)
    learned = routing.fit_learned(pipeline, train, dev)
    trained = routing.trained_on(run)
    popular = routing.fit_popularity(pipeline, [q for q in train + dev if q.question not in trained])
    rows = routing.decisions(pipeline, learned, popular, dev if recipe.eval_split == "dev" else test)
    if processes.rank() != 0:
        return
    if isinstance(generator, LocalModel):
        generator.unload()
    seconds = routing.step_times(
        Pipeline(recipe, chat, best_generator(recipe, chat, adapter, False), index), learned, test
    )
    counts = {"train": len(train), "dev": len(dev), "measured_on": recipe.eval_split}
    with atomic(run.router) as scratch:
        learned.save(scratch)
        if popular:
            popular.save(scratch)
        routing.write(scratch, routing.summarise(rows, seconds, learned) | {"questions": counts}, rows)
        corpus = run.own(run.pruned).get("fingerprint")
        write_stage(scratch, fingerprint=fingerprint, weights=run.weights_for(recipe), corpus=corpus)
