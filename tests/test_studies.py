"""The studies in eval/ run on a tiny model, and their own arithmetic is right."""

import importlib
import json
import shutil
import sys

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from steadyrag.backends.answering import Answer, LocalModel
from steadyrag.grading.pairs import PairModel
from steadyrag.records import Passage, Question
from tests import tiny
from tests.backends.server import serving
from tests.remedies import world


@pytest.fixture
def study(monkeypatch):
    return importlib.import_module


@pytest.fixture
def results(study, finished, tmp_path, monkeypatch):
    def perform(name, *flags):
        places = [
            "--output_dir",
            finished.output_dir,
            "--work_dir",
            tmp_path / "work",
            "--output",
            tmp_path / "out.json",
        ]
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *map(str, [*places, *flags])])
        study(name).main()
        assert str(tmp_path) not in (tmp_path / "out.json").read_text()
        return json.loads((tmp_path / "out.json").read_text())

    return perform


def test_a_list_is_cut_blindly_and_a_gold_passage_around_its_answer(study):
    text, cut = "It is old. It lies on the Esk. It is small.", study("study_data").cut
    listed = Question("1", "Which river?", ("Esk",), (Passage(text), Passage("Rain."), Passage("Snow.")))
    assert [passage.text for passage in cut(listed, 2, 5).passages] == ["It is old. It lies", "Rain."]
    gold = Question("2", "Which river?", ("Esk",), (Passage(text, relevant=True),))
    assert cut(gold, 2, 5).passages[0].text == "It lies on the Esk."


def test_the_study_on_real_lists_keeps_its_sides_apart_and_tests_only_the_winner(
    study, tiny_model, tmp_path, monkeypatch, capsys
):
    rows, asked = tiny.records(towns=60), []

    def generate(self, prompts):
        """The base model knows the rivers and reads a lone passage. Only the whole adapter reads through noise."""
        for index, messages in enumerate(prompts):
            context, _, question = messages[-1]["content"].rpartition("Question: ")
            row = next((row for row in rows if row["question"] in question), rows[0])
            is_right = context.count("\n[") == 0 if context else row["relation"] == "river"
            is_right |= bool(context and self.adapter and "@" not in str(self.adapter))
            asked.append(row["id"])
            yield {index: Answer(f"It is {row['answers'][0] if is_right else 'Nobody'}.", False)}

    def listed(row):
        misses = [{"text": f"{row['id']} is old."}, {"text": f"{row['id']} is small."}]
        return row | {"passages": [*misses, *row["passages"]], "metadata": {"source": row["relation"]}}

    monkeypatch.setenv("STEADYRAG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(LocalModel, "generate", generate)
    files = {"gold": rows[30:70], "train": map(listed, rows[:40]), "dev": map(listed, rows[60:90])}
    files["test"] = map(listed, rows[90:])
    flags = [
        word for name, own in files.items() for word in (f"--{name}", tiny.write_rows(tmp_path / f"{name}.jsonl", own))
    ]
    flags += f"""--model_name_or_path {tiny_model} --max_train_examples 16 --held_out_lists 0 --arms default@0.5 default
        --work_dir {tmp_path / "work"} --output {tmp_path / "out.json"}""".split()

    def perform(*more):
        monkeypatch.setattr(sys, "argv", ["real_lists.py", *map(str, [*flags, *more])])
        study("real_lists").main()
        return json.loads((tmp_path / "out.json").read_text())

    found = perform()
    sides = [tiny.read_rows(tmp_path / "work" / "questions" / f"{name}.jsonl") for name in ("train", "dev", "test")]
    towns = [{row["subject"] for row in side} for side in sides]
    assert sum(map(len, towns)) == len(set().union(*towns))
    assert "test" not in found and set(asked).isdisjoint(row["id"] for row in rows[90:])
    gains = {name: arm["measures"]["as_retrieved"]["change"]["value"] for name, arm in found["dev"]["arms"].items()}
    assert (gains, found["winner"]) == ({"default@0.5": 0, "default": 1}, "default")
    assert found["dev"]["arms"]["default"]["measures"]["as_retrieved, river"]["change"]["n"] == 15
    assert found["dev"]["untuned"]["outcomes"]["closed_book"] == "10" * 15

    shutil.rmtree(tmp_path / "work" / "default@0.5")
    final = perform("--final")
    assert final["dev"] == found["dev"] and list(final["test"]["arms"]) == ["default"]
    assert not (tmp_path / "work" / "default@0.5").exists()
    assert final["command"] == found["command"] + " --final"
    printed = capsys.readouterr().out
    assert "| as_retrieved, neither cut off | 30 |" in printed
    assert "| as_retrieved, minus default | 30 |  | -100.0 [" in printed
    with pytest.raises(SystemExit, match="other questions or settings"):
        perform("--max_new_tokens", 8)

    shutil.copytree(tmp_path / "work" / "default" / "adapter", tmp_path / "mine")
    (tmp_path / "out.json").unlink()
    outside = perform("--arms", "--adapters", f"mine={tmp_path / 'mine'}")
    assert outside["winner"] == "mine" and outside["command"].endswith("--adapters mine=mine")
    with pytest.raises(SystemExit, match="Give --adapters mine=FOLDER"):
        perform("--arms", "--final")


def test_the_study_on_real_lists_plans_every_arm_and_says_what_would_fit(study, tmp_path, monkeypatch, capsys):
    rows = tiny.records()
    flags = f"""--train {tiny.write_rows(tmp_path / "train.jsonl", rows[:60])} --work_dir {tmp_path / "work"}
        --dev {tiny.write_rows(tmp_path / "dev.jsonl", rows[60:])} --plan 1 16
        --model_name_or_path meta-llama/Llama-3.1-8B-Instruct"""
    monkeypatch.setattr(sys, "argv", ["real_lists.py", *flags.split()])
    study("real_lists").main()
    table, advice = capsys.readouterr().out.split("\n\n")
    hours = {step: float(n) for step, n in (line.rsplit(maxsplit=1) for line in table.splitlines()[1:])}
    assert list(hours) == ["build default", "train default", "build sft", "train sft", "evaluate on dev", "all"]
    assert hours["train default"] > hours["train sft"] == pytest.approx(3000 * 318 / 6000 / 3600, abs=0.005)
    assert hours.pop("all") == pytest.approx(sum(hours.values()), abs=0.03)
    assert "does not fit 1 GPU of 16 GB" in advice and "--load_in_4bit true" in advice


def test_the_zero_rag_study_makes_its_tables_for_other_test_sets(results, tmp_path):
    other = tiny.write_rows(tmp_path / "other.jsonl", tiny.records(6, seed=1))
    corpus = tiny.write_rows(tmp_path / "corpus.jsonl", [row["passages"][0] for row in tiny.records()])
    flags = "--mastery_sample", 20, "--corpus", corpus, "--hub_token", "hf_secret"
    found = results("zero_rag_study", "--name", "tiny", *flags, "--ratios", 0.3, 0.7, "--test_sets", other)["tiny"]
    assert "hf_secret" not in found["command"]
    (tables,) = found["sets"].values()
    sizes = [tables["pruning"][cut]["index_bytes"] for cut in ("whole", "percentile 30%", "percentile 70%")]
    assert sizes[0] > sizes[1] > sizes[2]
    assert tables["pruning"]["random 30%"]["removed"] == tables["pruning"]["percentile 30%"]["removed"] == 18
    assert set(tables) == {"pruning", "routing", "unpruned", "untuned"}


def test_the_loss_budget_is_replayed_on_published_answers(study, tmp_path, monkeypatch):
    """The model knows the rivers and no founder, so half of the searches can be skipped for nothing."""
    rows = [
        {"question": row["question"], "answers": row["answers"], "split": "test" if number < 40 else "dev"}
        | {"closed_book": row["answers"][0] * (row["relation"] == "river"), "with_bm25": row["answers"][0]}
        for number, row in enumerate(tiny.records())
    ]
    flags = "--questions", 100, 400, "--trials", 5, "--output", tmp_path / "out.json"
    monkeypatch.setattr(sys, "argv", ["x", *map(str, [tiny.write_rows(tmp_path / "said.jsonl", rows), *flags])])
    study("loss_budget").main()
    found = json.loads((tmp_path / "out.json").read_text())["development_questions"]
    assert [[own["tested"][name]["value"] for name in ("skipped", "loss")] for own in found.values()] == [
        [0, 0],
        [0.5, 0],
    ]


def test_the_zero_rag_study_says_when_the_routers_take_every_training_question(results):
    with pytest.raises(SystemExit, match="Lower --max_router_questions"):
        results("zero_rag_study", "--name", "tiny")


def test_the_decodings_and_the_index_swap_are_measured_for_both_models(results, tiny_encoder):
    found = results("decodings", "--dense_model", tiny_encoder, "--other", 4)["models"]
    assert [own["rag_token, null"]["measures"]["context_use"]["n"] for own in found.values()] == [4, 4]
    assert [own["updated"]["n"] for own in results("index_swap")["gives"].values()] == [16] * 4


def test_the_graders_statistics_are_those_of_scikit_learn(study):
    grader, rng = study("grader"), np.random.default_rng(0)
    accepted, scores = rng.random(50) < 0.3, rng.integers(0, 4, 50)
    assert grader.auc(accepted, scores) == pytest.approx(roc_auc_score(accepted, scores))
    assert grader.balanced_accuracy(accepted, scores > 1) == pytest.approx(
        balanced_accuracy_score(accepted, scores > 1)
    )
    assert grader.best_threshold(scores >= 2, scores) == 2


def test_the_assistants_logs_cite_the_gold_answer_or_decline(study):
    assistant = study("assistant")
    rows, gold = assistant.logs(0)
    for row in rows:
        *_, asked, reply = (message["content"] for message in row["messages"])
        assert reply == assistant.REFUSAL or gold[row["id"]][0] in asked.splitlines()[int(reply[-3]) - 1]


def test_the_serving_study_keeps_the_checks_figures_and_no_answer(results):
    with serving(lambda request: "Zed") as server:
        found = results("served", "--name", "f16", "--endpoint", server.url, "--max_test_questions", 2)["f16"]
    assert found["same_answer"]["value"] == 0 and found["served"]["closed_book"]["n"] == 2 and "Zed" not in str(found)


def test_the_study_fits_the_remedies_on_dev_and_asks_only_what_their_table_needs(
    study, tiny_model, tmp_path, monkeypatch, capsys
):
    asked = world.scripted(monkeypatch, tmp_path / "cache")
    monkeypatch.setattr(PairModel, "logits", lambda _, pairs, __: [[float(t.split()[0] in q)] for q, t in pairs])
    # The study keeps its sides apart by their passages too, so each list gets misses of its own.
    rows = [
        row | {"passages": [{"title": p["title"], "text": f"{p['text']} See {n}."} for p in row["passages"]]}
        for n, row in enumerate(world.ROWS[:100])
    ]
    files = {"train": rows[:20], "dev": rows[20:60], "test": rows[60:]}
    flags = [f"--{name}={tiny.write_rows(tmp_path / f'{name}.jsonl', own)}" for name, own in files.items()]
    flags += f"""--model_name_or_path {tiny_model} --max_train_examples 8 --held_out_lists 0 --arms sft --final
        --work_dir {tmp_path / "work"} --output {tmp_path / "out.json"}""".split()

    def perform(*more):
        asked.clear()
        monkeypatch.setattr(sys, "argv", ["real_lists.py", *flags, *more])
        study("real_lists").main()
        return json.loads((tmp_path / "out.json").read_text())

    before, more = perform(), ["--remedies", "--reranker", str(tmp_path / "reranker"), "--remedy_dev_lists", "30"]
    found = perform(*more)
    dev, test = found.pop("remedies").values()
    latest = before["command"] + " --remedies --reranker reranker --remedy_dev_lists 30"
    assert found == before | {"command": latest} and str(tmp_path) not in json.dumps([dev, test])
    assert list(dev["arms"]) == ["untuned", "sft", "fewer", "order", "prompted", "reranker"]
    assert {arm["measures"]["as_retrieved"]["tuned"]["n"] for arm in dev["arms"].values()} == {30}
    assert list(test["arms"]) == ["untuned", "sft", "reranker", "sft+reranker"]
    assert test["arms"]["reranker"]["keys"] == dev["arms"]["reranker"]["keys"]

    # The threshold leaves the evidence alone, or nothing. The adapter reads evidence, but never falls back.
    holds = [row["subject"] in [p["title"] for p in row["passages"]] for row in files["test"]]
    right = [held or row["relation"] == "river" for held, row in zip(holds, files["test"], strict=True)]
    assert test["arms"]["reranker"]["outcomes"]["as_retrieved"] == "".join(str(int(each)) for each in right)
    assert test["over_the_best"]["sft"]["as_retrieved"]["value"] == pytest.approx((sum(holds) - sum(right)) / 40)
    assert test["over_the_best"]["sft"]["fallback_real"]["value"] == -1
    on_test = [is_tuned for is_tuned, text in asked if any(row["question"] in text for row in files["test"])]
    assert sum(on_test) == sum(holds) >= on_test.count(False)
    assert not any(is_tuned for is_tuned, _ in asked[: -len(on_test)])
    assert "| sft+reranker minus reranker | +0.0 [+0.0, +0.0] |" in (printed := capsys.readouterr().out), printed

    assert perform(*more)["remedies"] == {"dev": dev, "test": test} and not asked
    with pytest.raises(SystemExit, match="has tested the remedies"):
        perform(*more[:-1], "35")


def test_a_threshold_is_said_to_help_only_where_the_simulated_scores_tell_evidence(study):
    found = study("remedy_risk").study(runs=8, size=200)
    assert [row["threshold"]["value"] for row in found] == [0, 0, 1]


def test_the_merge_study_passes_the_right_merges_and_refuses_the_lost_ones(results):
    merges = results("merges", "--scales", 1, 4)["merges"]
    assert [[row["refused"] for row in merges if row["merge"] == kind] for kind in ("right", "lost")] == [
        [False, False],
        [True, True],
    ]
