"""The build stage: writes the training mix, the held-out questions, and a manifest that accounts for every row."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from steadyrag import logged
from steadyrag.answers import Scorer, abstains, words
from steadyrag.backends.answering import LocalModel
from steadyrag.commands.build.audit import audit
from steadyrag.commands.build.mix import Mix, assign
from steadyrag.commands.build.selection import select
from steadyrag.commands.build.targets import aimed, with_citations
from steadyrag.commands.build.teacher import Memory, Teacher
from steadyrag.conditions import CONDITIONS
from steadyrag.contexts import held_out, own_noise
from steadyrag.contexts.builder import ContextBuilder, Placement
from steadyrag.contexts.counterfactuals import Updater
from steadyrag.contexts.shortening import Shortener, with_recent_turns
from steadyrag.contexts.slots import Example, Slot, open_slot
from steadyrag.dataset.declining import usual_refusal
from steadyrag.dataset.sources import Side, Sources
from steadyrag.dataset.split import tie_hashes
from steadyrag.errors import InputError
from steadyrag.files import FORMAT, write_json, write_jsonl
from steadyrag.models.chat import Chat
from steadyrag.progress import progress
from steadyrag.recipe import Recipe
from steadyrag.records import Question
from steadyrag.request import for_template

_TOO_MANY_ALIKE = 10  # questions; fewer may share their answer by chance
_MENDS = {
    "too_long": "Raise `max_length`, or lower `passages_per_example`.",
    "too_few_safe_distractors": "Add questions or a `corpus`, or lower `passages_per_example`.",
    "no_evidence": (
        "No passage is known to answer its question. Check the data, and add gold answers, replies or labels, or set "
        "`corpus` or `evidence_model`."
    ),
    "target_misses_answer_pattern": "Give `answer_template`, or a `response` in each row.",
    "teacher_was_wrong": "Check the model, `answer_pattern` and `max_new_tokens`, or set `answer_style: short`.",
    "teacher_copied_the_passage": "The base model reads passages out in place of answering. Use a stronger one.",
    "reply_failed": "Check the server at `endpoint`, and build again.",
    "no_target": "Rows without a gold answer or a `response` can be trained only with `noise_target: own`.",
    "closed_book_guess": "The model did not repeat its answers when reworded. Try `noise_target: abstain`.",
    "answer_in_history": "Another turn gives the answer. If it is the system message, set `system_prompt`.",
    "no_search_in_request": "These requests have no search whose passages could be changed. Check `search_tools`.",
    "cites_what_is_not_there": "The replies cite passages that their examples lack. Check the rows' passages.",
    "quotes_what_is_not_there": "The replies quote words that no passage has. Check the rows' passages.",
}


def write_build(recipe: Recipe, chat: Chat, sources: Sources, folder: Path) -> dict[str, Any]:
    """Write the files of `data/` into `folder`, and return the manifest."""
    _refuse_one_answer(recipe, [*sources.train.questions, *sources.dev.questions])
    model = LocalModel(recipe, chat)
    rng = random.Random(f"mix {recipe.seed}")
    method, pool, count = recipe.resolved_method, sources.train.pool, recipe.passages_per_example
    shortener = Shortener(chat, recipe.max_length, recipe.max_new_tokens)
    teacher = Teacher(recipe, model)

    def as_shown(questions: Sequence[Question]) -> tuple[list[Question], Counter[str]]:
        if method.distractors == "auto" and recipe.corpus:
            questions = own_noise.with_lists(questions, pool, recipe.search_kind, count)
        return with_recent_turns(questions, pool, count, shortener)

    recall = (lambda asked: teacher.recall(as_shown(asked)[0])) if recipe.needs_base_answers else None
    chosen, memory = select(
        sources.train.questions, method, recipe.max_train_examples, _per_question(recipe), recall, rng
    )
    questions, shortened = as_shown(chosen)
    mix = _mix(recipe, sources.train, questions, memory, teacher, rng)
    slots = own_noise.with_near_misses(with_citations(mix.slots, recipe), method.near_miss_share, rng)
    if method.distractors == "auto":
        slots = [own_noise.on_its_list(slot, pool, count) for slot in slots]

    kind = recipe.search_kind if method.distractors == "auto" else method.distractors
    builder = ContextBuilder(sources.train, kind, shortener, model)
    group_limit = recipe.questions_per_context if recipe.share_contexts else 1
    placement = builder.place(slots, count, group_limit, rng)
    if memory:
        kept = teacher.keep_refusals(placement.examples, memory)
        failed = [(e.slot, why) for e, why in zip(placement.examples, kept, strict=True) if isinstance(why, str)]
        placement = Placement(
            [e for e in kept if isinstance(e, Example)], placement.left_out + failed, placement.counts
        )
    model.unload()
    for slot, reason in placement.left_out:
        mix.refusals[slot.condition][slot.question.id] = reason

    trained = {example.slot.question.id for example in placement.examples}
    reasons = {name: why for refused in mix.refusals.values() for name, why in refused.items()}
    spare = "over_max_train_examples" if recipe.max_train_examples else "gave_way_to_known_questions"
    unused = Counter(reasons.get(q.id, spare) for q in sources.train.questions if q.id not in trained)
    _refuse_useless(recipe, placement.examples, mix)
    held = {"dev": held_out.trimmed(sources.dev, recipe), "test": held_out.trimmed(sources.test, recipe)}
    capped = len(sources.dev.questions) + len(sources.test.questions) - sum(len(s.questions) for s in held.values())
    placement.counts.update("near_misses" for example in placement.examples if example.slot.near_miss)
    placement.counts.update("real_lists" for example in placement.examples if example.slot.ranked)
    placement.counts.update(
        "targets_cut_off" for example in placement.examples if example.slot.target in teacher.cut_off
    )
    if memory:
        placement.counts.update(["closed_book_answers_repeated"] * len(memory.repeated))
    manifest = {
        "format": FORMAT,
        "versions": {name: version(name) for name in ("steadyrag", "transformers", "tokenizers", "bm25s")},
        "inputs": sources.inputs,
        "prompt_hash": chat.prompt_hash,
        "rows": sum(found.get("rows", 0) for found in sources.inputs.values()),
        "questions": {"train": len(trained), **{name: len(side.questions) for name, side in held.items()}},
        "dropped": dict(sorted((sources.dropped + unused + Counter(over_max_test_questions=capped)).items())),
        "conditions": {c: sum(e.slot.condition == c for e in placement.examples) for c in mix.refusals},
        "left_out_of_condition": {c: dict(sorted(Counter(r.values()).items())) for c, r in mix.refusals.items() if r},
        "known": memory and len(memory.known & trained),
        "teacher": {name: teacher.counts[name] for name in ("asked", "unhinted", "corrected", "hinted", "failed")},
        "counts": dict(sorted((sources.notes + shortened + placement.counts).items())),
        "audit": audit(placement.examples, memory.trusted if memory else None, held["test"], chat),
    }
    write_jsonl(folder / "train.jsonl", _rows(placement, chat, memory))
    marks = {mark for q in chosen if q.id in trained for mark in tie_hashes(q)}
    write_json(folder / held_out.TRAINED_ON, {"format": FORMAT, "ties": sorted(marks)})
    for name, side in held.items():
        held_out.save(side, folder, name)
    write_json(folder / "manifest.json", manifest)
    return manifest


def _refuse_one_answer(recipe: Recipe, questions: list[Question]) -> None:
    """With one answer to everything, no question's evidence can be another's distractor, and nothing can be learnt."""
    if len(questions) < _TOO_MANY_ALIKE or any(question.response or not question.answers for question in questions):
        return
    if len({words(question.answers[0]) or question.answers[0] for question in questions}) == 1:
        raise InputError(
            f"Every training question of {recipe.dataset_name} has the same answer, {questions[0].answers[0][:80]!r}, "
            "so the model would learn only to say that. If the gold answers are in another column, set "
            "`columns: {answers: YOUR_COLUMN}`. Otherwise add questions with other answers."
        )


def _refuse_useless(recipe: Recipe, examples: Sequence[Example], mix: Mix) -> None:
    """Only a `mix` that asks for no evidence may go without it."""
    reading = [name for name in mix.refusals if CONDITIONS[name].clean_view == "evidence"]
    reading = reading or [name for name in mix.refusals if CONDITIONS[name].clean_view != "nothing"]
    if any(example.slot.reads for example in examples) or (examples and not reading):
        return
    causes = Counter(why for name in (reading if examples else mix.refusals) for why in mix.refusals[name].values())
    told = [
        f"{n} were left out as `{why}`. {_MENDS.get(why, 'Choose another `mix`.')}" for why, n in causes.most_common(3)
    ]
    fault = f"No training example could be built from {recipe.dataset_name}:"
    if examples:
        fault = (
            f"No training example of {recipe.dataset_name} holds evidence, so an adapter could only learn to ignore "
            "passages."
        )
    raise InputError(" ".join([fault, *(told or [_MENDS["no_evidence"]])]))


def _per_question(recipe: Recipe) -> int:
    return min(recipe.examples_per_question, len(recipe.resolved_method.mix))


def _mix(
    recipe: Recipe, side: Side, questions: list[Question], memory: Memory | None, teacher: Teacher, rng: random.Random
) -> Mix:
    method, updater = recipe.resolved_method, Updater(side.questions)
    refusal = usual_refusal(side.questions, recipe.refusal_phrases)

    def has_format(target: str) -> bool:
        return bool(Scorer(pattern=recipe.answer_pattern).answer_in(target) or abstains(target, recipe.refusal_phrases))

    def open_for_training(question: Question, condition: str) -> Slot | str:
        if memory and question.id not in memory.said:
            return "reply_failed"
        slot = open_slot(question, condition, recipe.passages_per_example, updater, rng)
        if isinstance(slot, str):
            return slot
        if slot.is_listed and any(side.pool.number(passage) is None for passage in question.passages):
            return "retrieved_a_held_out_passage"
        if method.distractors == "auto":
            slot = own_noise.with_listed_evidence(slot, side.pool, recipe.passages_per_example)
        found = aimed(slot, recipe, memory, refusal)
        if isinstance(found, str) or found.target is None:
            return found
        return found.invention or (found if has_format(found.target) else "target_misses_answer_pattern")

    def with_gold(slot: Slot) -> Slot | None:
        stated = replace(slot, view=None, target=slot.gold)
        return stated if stated.target and has_format(stated.target) and not stated.invention else None

    def teach(slots: list[Slot]) -> list[Slot | str]:
        """The questions that the teacher fails are those with most to learn, so they stay, with their gold answer."""
        return [
            with_gold(slot) or taught if isinstance(taught, str) and taught != "reply_failed" else taught
            for slot, taught in zip(slots, teacher.teach(slots), strict=True)
        ]

    per_question = _per_question(recipe)
    total = min(len(questions) * per_question, recipe.max_train_examples or len(questions) * per_question)
    known = memory.trusted if memory else set()
    return assign(questions, method, total, per_question, open_for_training, known, rng, teach)


def _rows(placement: Placement, chat: Chat, memory: Memory | None) -> Iterator[dict[str, Any]]:
    for example in progress(placement.examples, "Writing examples", unit="example"):
        slot, question = example.slot, example.slot.question
        reply = slot.reply(example.passages)
        # Where citations were renumbered, the teacher's distribution would teach the old numbers.
        view = slot.view if reply == slot.target else None
        prompt, tools = logged.parted(chat.messages(question, example.passages))
        clean = None if view is None else logged.parted(chat.messages(question, view))[0]
        yield {
            "question_id": question.id,
            "question": question.question,
            **({"history": list(question.history)} if question.history else {}),
            **({"system_message": question.system_message} if question.system_message else {}),
            "answers": list(slot.answers),
            "original_answers": list(question.answers),
            "condition": slot.condition,
            **({"known": question.id in memory.known} if memory else {}),
            "passages": [passage.to_dict() for passage in example.passages],
            **({"logged": True} if logged.request_of(question) else {}),
            "prompt": for_template(prompt),
            **({"tools": tools} if tools else {}),
            "completion": [{"role": "assistant", "content": reply}],
            **({"teacher_prompt": for_template(clean)} if clean else {}),
        }
