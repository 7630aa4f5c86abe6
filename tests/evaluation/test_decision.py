"""The rule that says whether to ship, and the words and the table that tell it."""

import importlib
import json
from pathlib import Path

import pytest
from scipy import stats

from steadyrag.conditions import FOUR, all_measures, better_way
from steadyrag.evaluation import intervals, measures
from steadyrag.evaluation.decision import Change, changes_between, decide, judged
from steadyrag.evaluation.gate import regressions
from steadyrag.evaluation.verdict import verdict
from steadyrag.report.table import summary
from steadyrag.runner.migration import upgraded

ROOT = Path(__file__).parents[2]


def evaluation(n=100, conflict_target="passage", counts=(), **moves):
    """Each move is the questions that a measure rose on and fell on, and perhaps its own n."""
    moves = dict.fromkeys((*FOUR, "conflict_resistance", "closed_book", "guesses"), (0, 0)) | moves
    base, tuned = {"as_retrieved": {}}, {"as_retrieved": {}}
    for name, (rose, fell, *own) in moves.items():
        same = [q % 2 for q in range((own or [n])[0] - rose - fell)]
        base[name] = dict(enumerate([0] * rose + [1] * fell + same))
        tuned[name] = dict(enumerate([1] * rose + [0] * fell + same))
    reworded = base["retention"]
    own = base | {"retention": dict.fromkeys(reworded, 1)}
    found = {
        "models": {"base": measures.estimates(own), "tuned": measures.estimates(tuned)},
        "differences": measures.differences(own, tuned),
        "floor": {"retention": intervals.share(reworded.values())}
        | {"difference": intervals.difference(reworded, tuned["retention"])},
        "questions": {"known": n, "with_answers": 2 * n, "total": 2 * n, **dict(counts)},
        "breakdowns": {},
        "run": {"conflict_target": conflict_target, "decoding": "concat", "null_passage": False},
        "ceiling": {},
        "graded_by": {"grader": 1},
    }
    found["judged"] = judged(found)
    found |= decide(found, changes_between(base, tuned))
    return found | {"verdict": verdict(found)}


GAIN, LISTS = {"fallback": (40, 0)}, {"as_retrieved": (5, 5), "fallback_real": (0, 0, 50)}
MIXED = LISTS | {"fallback_constructed": (40, 0, 50)} | GAIN


@pytest.mark.parametrize(
    ("moves", "decision", "said"),
    [
        ({}, "unproven", "no clear gain in accuracy"),
        (GAIN, "ship", "keeps 40 more of every 100 known answers under irrelevant passages"),
        ({"context_use": (30, 5)}, "ship", "No real retrieved lists were tested"),
        ({"n": 66, "fallback": (17, 7)}, "ship", "15 more of every 100"),
        ({"n": 66, "fallback": (13, 7)}, "unproven", "no clear gain"),
        ({"n": 29, "fallback": (29, 0)}, "unproven", "too few questions"),
        ({"n": 20, "retention": (0, 20)}, "harmful", "keeps 100 fewer of every 100 known answers"),
        ({"retention": (40, 0), "closed_book": (40, 0)}, "unproven", "no clear gain"),
        (GAIN | {"closed_book": (1, 12)}, "harmful", "Don't ship this adapter: it gets 11 fewer"),
        (GAIN | {"closed_book": (3, 11)}, "ship", "may be worse at closed_book"),
        (GAIN | {"guesses": (30, 2)}, "harmful", "guesses wrongly at 28 more"),
        (GAIN | {"guesses": (2, 30)}, "ship", "known answers"),
        (GAIN | {"counts": {"failed_share": 0.06}}, "unproven", "too many replies failed"),
        (GAIN | {"counts": {"failed_share": 0.02}}, "ship", "Ship"),
        ({"closed_book": (0, 40), "counts": {"failed_share": 0.5}}, "harmful", "Don't ship"),
        ({"grounded": (60, 0), "citation_precision": (60, 0), "citation_recall": (60, 0)}, "unproven", "no clear"),
        ({"n": 0, "grounded": (60, 0, 100), "memory_agreement": (0, 0)}, "unproven", "`grounded` alone"),
        ({"grounded": (60, 0), "declines_answerable": (40, 0, 150)}, "harmful", "declines 27 more"),
        (MIXED, "unproven", "no clear gain with your retrieved passages"),
        (MIXED | {"as_retrieved": (15, 4)}, "ship", "11 more of every 100 questions right with your retrieved"),
        (MIXED | {"fallback_real": (12, 1, 50)}, "ship", "under your retriever's misses"),
        (MIXED | {"fallback_real": (12, 1, 50)}, "ship", "does not clearly get more questions right"),
        (MIXED | {"fallback_real": (12, 1, 50), "as_retrieved": (5, 7)}, "unproven", "but it gets 2 fewer"),
        (MIXED | {"fallback_real": (0, 15, 50)}, "harmful", "30 fewer"),
        (GAIN | {"as_retrieved": (5, 5), "fallback_real": (40, 0)}, "ship", "40 more"),
        (GAIN | {"counts": {"with_lists": 100}}, "unproven", "both a retrieved list and a gold answer"),
    ],
)
def test_the_decision_and_its_reason(moves, decision, said):
    found = evaluation(**moves)
    assert found["decision"] == decision and said in found["reason"]


def test_on_yes_or_no_scores_the_test_is_mcnemars():
    change = Change.between(dict(enumerate([0] * 17 + [1] * 30)), dict(enumerate([1] * 17 + [0] * 7 + [1] * 23)))
    assert change.z**2 == pytest.approx(stats.chisquare([17, 7]).statistic)


@pytest.fixture
def risk(monkeypatch):
    return importlib.import_module("decision_risk")


@pytest.mark.parametrize("kind", ["the demo", "200 lists", "2,000 lists, long cited answers"])
def test_chance_alone_gives_harmful_and_ship_in_under_5_percent_of_runs_each(risk, kind):
    found = risk.decisions(risk.KINDS[kind], churn=0.3, runs=4000)
    assert 0 < found["harmful"] < 200 and 0 < found["ship"] < 200


def test_a_gain_on_constructed_noise_alone_seldom_ships_and_a_real_harm_is_caught(risk):
    assert risk.decisions(risk.KINDS["200 lists"], 0.15, 1000, fallback=0.3, context_use=0.3)["ship"] < 50
    assert risk.decisions(risk.KINDS["the demo"], 0.15, 1000, fallback=0.3, retention=-0.3)["harmful"] > 900


@pytest.mark.parametrize("moves", [{}, GAIN, MIXED, GAIN | {"retention": (2, 22)}, GAIN | {"retention": (4, 9)}])
def test_an_evaluation_that_is_older_than_decisions_gets_the_same_from_its_intervals(moves):
    found = evaluation(**moves)
    older = {key: value for key, value in found.items() if key not in ("decision", "reason", "standings")}
    assert upgraded(older) == found


def test_the_oldest_evaluations_are_judged_by_what_they_have():
    stored = upgraded(json.loads((ROOT / "tests/formats/1/eval/metrics.json").read_text()))
    assert stored["decision"] == "unproven" and summary(stored).startswith("Decision: unproven")
    # With no reworded base model to stand beside, a retention of 50 is no sign of harm.
    found = evaluation(**GAIN, unsupported=(0, 0))
    del found["floor"], found["decision"], found["models"]["base"]["guesses"]
    assert upgraded(found)["decision"] == "ship" and "unsupported" in upgraded(found)["standings"]
    found["differences"]["retention"] |= {"value": -0.5}
    assert regressions(upgraded(found), 0.05) == ["retention by 50.0 points"]


def test_the_terminal_leads_with_the_decision_marks_what_is_judged_and_shows_retention_one_way():
    found = evaluation(conflict_target="memory", retention=(1, 9), **GAIN)
    lines = summary(found).splitlines()
    rows = {line.split()[0]: line for line in lines if line.endswith(("]", "better", "worse", "change"))}
    assert lines[0] == "Decision: harmful" and lines[1].startswith("Don't ship this adapter: it keeps 8 fewer")
    assert rows["fallback"].endswith("better") and rows["update_following"].endswith("]")
    # Reworded, the base model keeps 9 + 45. The tuned one keeps 1 + 45.
    assert [word for word in rows["retention"].split()[1:] if word[-1].isdigit()] == ["100", "54", "46", "-8"]
    assert "retention fell from 54 to 46 (-8," in found["verdict"] and "floor" not in summary(found)
    assert regressions(found, 0.05) == ["retention by 8.0 points"]


def test_the_verdict_says_what_got_worse_beside_what_got_better():
    found = evaluation(update_following=(0, 20), guesses=(6, 0), **GAIN)
    assert found["verdict"].startswith("The tuned model falls back to its own memory under noise more often")
    assert "Got worse: update_following fell from 60 to 40" in found["verdict"]
    assert "May have got worse: guesses went from 47 to 53" in found["verdict"]
    assert regressions(found, 0.05) == ["update_following by 20.0 points", "guesses by 6.0 points"]
    assert regressions(found, 0.2) == [] and "All the noise was constructed" in found["verdict"]


def test_the_users_own_retrieval_leads_the_verdict():
    said = evaluation(as_retrieved=(0, 20), **GAIN)["verdict"]
    assert said.startswith("With your retrieved passages the tuned model is worse")


def test_too_few_known_questions_give_no_claim():
    said = evaluation(n=8, fallback=(8, 0), retention=(0, 2))["verdict"]
    assert "Too few questions were known to tell" in said and "more often" not in said
    assert "May have got worse, on few questions: retention" in said


def test_resisting_a_conflict_is_no_harm_where_it_was_asked_for():
    found = evaluation(conflict_target="memory", update_following=(0, 60), conflict_resistance=(60, 0))
    assert found["decision"] == "ship" and "Got better: conflict_resistance" in found["verdict"]
    assert regressions(found, 0.05) == []


def test_a_measure_says_which_way_is_better():
    assert all(("Lower is better" in each.meaning) == (better_way(name) < 0) for name, each in all_measures().items())
