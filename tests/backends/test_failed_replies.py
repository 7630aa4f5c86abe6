"""A reply that is no answer is asked for again, then counted. It is never scored, trained on or cached."""

import json
import threading
from pathlib import Path

import pytest

import steadyrag
from steadyrag import Recipe, SteadyragError
from steadyrag.backends import endpoint
from steadyrag.backends.answering import Answer
from steadyrag.backends.cache import Cache
from steadyrag.cli import main
from steadyrag.files import digest
from steadyrag.grading.grader import Grader
from steadyrag.records import Question
from tests import tiny
from tests.backends.server import completion, serving
from tests.backends.test_endpoint import ask, in_turn, pausing

PASSING = [
    *map(completion, (None, "", " \n")),
    completion("", "length"),
    *(completion("Par", ending) for ending in ("error", "abort", "content_filter")),
    (200, '{"choices": [{"message": {"cont'),
]
LASTING = [
    completion(None, "length"),
    completion("<think>\nLet me see", "length"),
    (200, {"choices": [{"message": {"content": "", "reasoning_content": "Hm"}, "finish_reason": "length"}]}),
    (400, {"error": {"code": "content_filter"}}),
]
GOLD = {row["question"]: row["answers"][0] for row in tiny.records()}


@pytest.fixture(autouse=True)
def _no_pauses_and_an_empty_cache(monkeypatch, tmp_path):
    pausing(monkeypatch, lambda seconds: None)
    monkeypatch.setenv("STEADYRAG_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("reply", [*PASSING, (200, {"error": {"message": "Overloaded"}})])
def test_a_bad_reply_is_asked_for_again(reply):
    with serving(in_turn(reply, reply, "Paris")) as server:
        assert ask(server.url) == [Answer("Paris", False)]


@pytest.mark.parametrize("reply", PASSING + LASTING)
def test_a_reply_that_stays_bad_is_counted_and_not_cached(reply, caplog):
    replies = {"a": "Paris", "b": reply}
    with serving(lambda request: replies[request.text]) as server:
        good, bad = ask(server.url, "ab", endpoint_concurrency=1)
        assert (good.failure, bad.text, bool(bad.failure)) == (None, "", True)
        assert len(server.requests) == (4 if reply in PASSING else 2)
        assert "1 of 2 replies failed" in caplog.text
        replies |= {"a": "asked twice", "b": "Rome"}
        assert [each.text for each in ask(server.url, "ab")] == ["Paris", "Rome"]


def test_one_prompt_that_crashes_a_working_server_does_not_end_the_run(monkeypatch):
    crashed, answered = threading.Event(), threading.Event()
    pausing(monkeypatch, lambda seconds: crashed.set() or answered.wait(30))

    def respond(request):
        if request.text == "c":  # It is asked only once the answer to b has been taken.
            answered.set()
        return (500, "") if request.text == "a" else crashed.wait(30) and "Paris"

    with serving(respond) as server:
        assert [bool(each.failure) for each in ask(server.url, "abc", endpoint_concurrency=2)] == [True, False, False]


def test_a_server_that_fails_on_everything_ends_the_run():
    refused = pytest.raises(SteadyragError, match=r"all 8 replies failed.*`max_new_tokens`")
    with serving(lambda request: completion(None, "length")) as server, refused:
        ask(server.url, "abcdefgh")


def test_what_an_earlier_release_cached_from_a_server_is_not_trusted():
    with serving(lambda request: "Paris") as server:
        earlier = Cache("answers", [f"{server.url}/chat/completions", "llama", Recipe().max_new_tokens])
        earlier.add({digest([{"role": "user", "content": "hello"}]): ["Par", False]})
        assert ask(server.url)[0].text == "Paris"


def test_an_empty_reply_that_an_earlier_release_cached_is_asked_again_once():
    with serving(lambda request: "Paris") as server:
        identity = endpoint.Endpoint(Recipe(), server.url, "llama").identity
        for _ in range(5):  # Each is a file, and any may be read first.
            said = {"a": "", "b": "Rome"}.items()
            Cache("answers", identity).add(
                {digest([{"role": "user", "content": q}]): [a, False, None] for q, a in said}
            )
        assert [each.text for _ in range(2) for each in ask(server.url, "ab")] == ["Paris", "Rome"] * 2
    assert len(server.requests) == 1


def test_ask_fails_where_its_request_does_and_asks_again(capsys):
    with serving(in_turn(*[""] * 6, "Paris")) as server:
        words = ["ask", "Where?", "--router", "never", "--endpoint", server.url, "--endpoint_model", "llama"]
        assert main(words) == 1
        out, err = capsys.readouterr()
        assert not out and "error: There is no answer, because the reply was empty" in err
        assert main([*words, "--json"]) == 1 and json.loads(capsys.readouterr().out)["failure"]
        assert main(words) == 0 and capsys.readouterr().out.startswith("Paris")


def test_written_questions_are_completed_by_the_same_command(tmp_path):
    rivers, silent = ["Amber", "Brel"], {"Brel"}
    corpus = [
        f"The {name} runs through {name}ton, a quiet town of stone bridges and old mills high up." for name in rivers
    ]

    def respond(request):
        name = next(name for name in rivers if name in request.text)
        return "" if name in silent else f"Q: What is {name}ton built of?\nA: stone bridges"

    with serving(respond) as server:
        own = {"endpoint": server.url, "endpoint_model": "writer", "entailment_model": None, "questions_per_passage": 1}
        recipe = Recipe(corpus=corpus, output_dir=str(tmp_path / "run"), **own)
        assert steadyrag.questions(recipe)["dropped"] == {"reply_failed": 1}
        silent.clear()
        assert steadyrag.questions(recipe)["questions"] == 2


def test_an_answer_that_the_judge_failed_on_is_neither_right_nor_wrong():
    questions = [Question(name, "Where?", ("New York",)) for name in "ab"]
    with serving(lambda request: completion(None) if "NYC" in request.text else "no") as server:
        grader = Grader(Recipe(judge="judge", judge_endpoint=server.url))
        assert grader.right(questions, [Answer("NYC", False), Answer("Rome", False)], None) == [None, False]


def knowing(fails):
    """A server that knows every answer, but aborts its reply to the requests that `fails` picks."""

    def respond(request):
        gold = next((answer for question, answer in GOLD.items() if question in request.text), "Hello.")
        return completion("Zzz", "abort") if fails(request) else gold

    return serving(respond)


def test_an_evaluation_leaves_failed_replies_out_and_asks_for_them_again(finished):
    recovered = threading.Event()

    def fails(request):
        if recovered.is_set():
            return False
        is_closed_book = request.text.count("\n") < 1
        is_tuned = request.body["model"] == "mine"  # The base model's name is a path that differs from run to run.
        return "river" in request.text if is_closed_book else digest([request.text, is_tuned]) < "4"

    with knowing(fails) as server:
        served = finished.replace(endpoint=server.url, endpoint_adapter="mine")
        metrics = steadyrag.eval(served)
        counts, rows = metrics["questions"], tiny.read_rows(Path(finished.output_dir, "eval", "predictions.jsonl"))
        recovered.set()
        again = steadyrag.eval(served)["questions"]
    assert (again["known"], again["failed_replies"]) == (counts["total"], {})
    assert counts["known"] == counts["with_answers"] == counts["total"] // 2
    assert counts["failed_replies"]["base"] > counts["total"] // 2 and counts["failed_replies"]["tuned"]
    assert {each[name]["value"] for each in metrics["models"].values() for name in ("closed_book", "fallback")} == {1}
    assert all(row["prediction"] in GOLD.values() for row in rows)
    assert f"{sum(counts['failed_replies'].values())} replies failed" in metrics["verdict"]


def test_a_failed_reply_is_never_a_target_and_is_not_taken_for_ignorance(recipe):
    with knowing(lambda request: "Which river" in request.text) as server:
        steadyrag.build(recipe.replace(method="denoise", endpoint=server.url))
    data = Path(recipe.output_dir, "data")
    rows = tiny.read_rows(data / "train.jsonl")
    assert rows and all(row["known"] and row["completion"][0]["content"] in GOLD.values() for row in rows)
    assert json.loads((data / "manifest.json").read_text())["dropped"]["reply_failed"] > 20


def test_the_same_build_asks_for_failed_replies_again_until_training_has_used_the_data(recipe):
    failing = ["Which river"]
    with knowing(lambda request: any(text in request.text for text in failing)) as server:
        recipe = recipe.replace(method="denoise", endpoint=server.url)
        first, trained = steadyrag.build(recipe), recipe.replace(output_dir=f"{recipe.output_dir}-trained")
        steadyrag.train(trained)
        failing.clear()
        assert steadyrag.build(trained)["dropped"]["reply_failed"] == first["dropped"]["reply_failed"]
        assert "reply_failed" not in steadyrag.build(recipe)["dropped"]
