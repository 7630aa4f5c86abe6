"""Measures the mastery of a sample of sentences: the share of their questions that the base model knows."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from steadyrag.answers import mentions
from steadyrag.data import targets, writing
from steadyrag.data.pool import identity
from steadyrag.data.readers import sentence_spans
from steadyrag.files import digest
from steadyrag.models import processes
from steadyrag.models.answering import LocalModel
from steadyrag.models.chat import Chat
from steadyrag.recipe import Recipe
from steadyrag.records import Passage, Question
from steadyrag.runs import public_name
from steadyrag.zero_rag.sentences import Row, as_passage


def by_sentence(questions: Iterable[Question]) -> dict[str, list[Question]]:
    """A question belongs to each sentence of its evidence that holds its answer. A multi-hop one belongs to none."""
    found = defaultdict(list)
    for question in questions:
        for passage in () if question.multi_hop else question.evidence:
            for start, end in sentence_spans(passage.text):
                if mentions(passage.text[start:end], question.answers):
                    found[identity(Passage(passage.text[start:end]))].append(question)
    return dict(found)


def draw(rows: Iterable[Row], given: dict[str, list[Question]], recipe: Recipe, chat: Chat) -> list[Row]:
    """The sample: sentences with the user's questions first, then others at random. Each process brings its rows."""

    def ranked() -> Iterator[tuple[bool, str, Row]]:
        for row in rows:
            own = identity(chat.defused(as_passage(row)))
            yield own not in given, digest([recipe.split_seed, row["id"]]), row

    mine = heapq.nsmallest(recipe.mastery_sample, ranked(), key=lambda each: each[:2])
    everyone = sorted((each for part in processes.gather(mine) for each in part), key=lambda each: each[:2])
    return [row for _, _, row in everyone[: recipe.mastery_sample]]


def measure(
    sample: Sequence[Row], given: dict[str, list[Question]], recipe: Recipe, chat: Chat
) -> tuple[list[Row], dict[str, Any]]:
    """The sample's rows with their `questions` and `mastery`, and how the questions came about."""
    passages = [chat.defused(as_passage(row)) for row in sample]
    questions: dict[str | None, list[Question]] = {p.id: list(given.get(identity(p), ())) for p in passages}
    unasked, writer = [passage for passage in passages if not questions[passage.id]], recipe.writer
    written = writing.Written([], Counter())
    if unasked:
        written = writing.write_questions(recipe, unasked, writer, public_name(writer), split=True)
    for question in written.questions:
        questions[question.passages[0].id].append(question)

    asked = list({question.id: question for own in questions.values() for question in own}.values())
    model = LocalModel(recipe, chat)
    known = targets.recall(recipe, asked, model, split=True).known
    model.unload()
    rows = []
    for row in sample:
        own: list[dict[str, Any]] = [
            {"question": q.question, "answers": list(q.answers), "written_by": q.written_by, "known": q.id in known}
            for q in questions[row["id"]]
        ]
        rows.append(row | {"questions": own, "mastery": sum(q["known"] for q in own) / len(own) if own else None})
    counts = {"given": len(asked) - len(written.questions), "written": len(written.questions)}
    return rows, counts | {"dropped": dict(written.dropped.most_common())}
