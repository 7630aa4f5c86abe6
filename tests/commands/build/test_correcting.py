"""What becomes of an example whose teacher is wrong."""

import random
import re
from collections import Counter

import pytest

from steadyrag.answers import mentions
from steadyrag.commands.build.correcting import corrected
from steadyrag.contexts.slots import Slot
from steadyrag.records import Question
from tests.commands.build.test_denoising import build, said, view, world

__all__ = ["build"]


def slot(question, answer, replacement=None):
    return Slot(Question("1", question, (answer,)), "relevant", replacement=(replacement,) if replacement else ())


@pytest.mark.parametrize(
    ("question", "reply", "answer", "expected"),
    [
        ("who wrote tides", "Tides was written by Ann de Vries.", "Bo Ek", "Tides was written by Bo Ek."),
        ("Who wrote Tides?", "J. R. Hale wrote Tides.", "the Eks", "The Eks wrote Tides."),
        ("When did it open?", "It opened on May 3, 1921.", "2 June , 1930", "It opened on 2 June, 1930."),
        ("Where did Bo serve?", "Bo served in the Army.", "in the Navy", "Bo served in the Navy."),
        ("Who owns Ost?", "Ost is owned by Hale.", "Ek Ltd.", "Ost is owned by Ek Ltd."),
        ("What does Bo play?", "Bo does play cricket.", "chess", "Bo does play chess."),
        ("Who owns Ost?", "Ost is owned by Hale.", r"A\B \Corp", r"Ost is owned by A\B \Corp."),
    ],
)
def test_the_right_answer_takes_the_place_of_the_one_claim(question, reply, answer, expected):
    assert corrected(reply, slot(question, answer)) == expected


@pytest.mark.parametrize(
    ("question", "reply", "answer"),
    [
        ("Who wrote Tides?", "Ann Hale wrote Tides in 1921.", "Bo Ek"),
        ("Who wrote Tides?", "Ann Hale, a shy retired nurse, wrote Tides.", "Bo Ek"),
        ("Who wrote Tides?", "Ann Hale wrote Tides. She wrote it.", "Bo Ek"),
        ("Who wrote Tides?", "Ann Hale wrote Tides [2].", "Bo Ek"),
        ("Who wrote Tides?", "Tides was written by Ann", "Bo Ek"),
        ("Who wrote Tides?", "Ann Hale.", "Bo Ek"),
        ("Who wrote Tides?", "Tides was written in 1921.", "Bo Ek"),
        ("Who is Bo Hale's son?", "The son is Tom Hale.", "Bo Ek"),
        ("Who is Ann's son?", "The son is Ann Hale.", "Bo Ek"),
        ("How many seasons has it?", "It has 3 seasons.", "9 seasons"),
        ("Is Ost old?", "Ost is new.", "yes"),
        ("Who wrote Tides?", "", "Bo Ek"),
    ],
)
def test_a_sentence_that_would_keep_a_wrong_claim_or_be_garbled_is_not_used(question, reply, answer):
    assert corrected(reply, slot(question, answer)) is None


def test_an_update_replaces_the_remembered_answer_unless_a_part_of_that_would_stay():
    updated = slot("Who found X-rays?", "Wilhelm Röntgen", "Ada Byron")
    assert corrected("Wilhelm Röntgen found them in Würzburg.", updated) == "Ada Byron found them in Würzburg."
    assert corrected("It was Wilhelm Röntgen, hence Röntgen rays.", updated) is None


def test_a_corrected_sentence_has_the_right_answer_and_no_wrong_name():
    rng, pieces = random.Random(0), ["Tides", "was", "written", "by", "Hale", "Ann Vries", "1921", "of", "the", "it,"]
    found = [
        corrected(" ".join(rng.choices(pieces, k=rng.randrange(1, 7))) + ".", slot("Who wrote Tides?", "Bo Ek"))
        for _ in range(1000)
    ]
    assert 50 < sum(map(bool, found)) < 500
    for target in filter(None, found):
        assert mentions(target, ["Bo Ek"]) and not mentions(target, ["Hale", "Ann", "Vries", "1921"])


@pytest.mark.parametrize("condition", ["relevant", "counterfactual"])
def test_a_target_is_the_corrected_reply_or_memory_before_a_hinted_reply_or_the_bare_answer(build, condition):
    rows = world(towns=60)
    steps = {row["question"]: place % 4 for place, row in enumerate(rows)}

    def failing(request):
        context, _, question = request.text.rpartition("Question: ")
        _, is_hinted, hint = context.strip().partition(question)
        if is_hinted:
            return f"I was told{hint}" if steps[question] == 2 else "Who knows?"
        return {(0, True): "I read Nothing.", (1, False): "I recall Nobody."}.get(
            (steps[question], bool(context)), "Eh"
        )

    manifest, train = build(rows, failing, mix={condition: 1})
    for row in train:
        step, (answer,) = steps[row["question"]], row["answers"]
        assert said(row) == ["I read {}.", "I recall {}.", "I was told {}.", "{}"][step].format(answer)
        assert view(row)[-1] == f"{row['question']} {answer}." if step == 2 else "teacher_prompt" not in row
    n = Counter(steps[row["question"]] for row in train)
    assert len(n) == 4
    counts = {"unhinted": 0, "corrected": n[0] + n[1], "hinted": n[2], "failed": n[3]}
    assert manifest["teacher"] == {"asked": len(train), **counts}


def test_a_teacher_that_cites_is_hinted_since_its_closed_book_sentence_cites_nothing(build):
    def citing(request):
        context, _, question = request.text.rpartition("Question: ")
        hint = context.strip().partition(question)[2]
        return f"It is{hint or ' Nobody.'}" + " [1]" * bool(context)

    manifest, train = build(world(), citing, mix={"relevant": 1})
    assert manifest["teacher"]["hinted"] == len(train) > 0
    assert all(re.search(r" \[\d\]$", said(row)) for row in train)
