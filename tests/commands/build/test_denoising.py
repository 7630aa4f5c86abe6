"""`denoise`, with a scripted teacher behind the test server. The files are checked by plain string search."""

import itertools
import random
import re
from collections import Counter
from pathlib import Path

import pytest

import steadyrag
from steadyrag.prompts import REWORDING
from tests import tiny
from tests.backends.server import serving

ANSWERS = "|".join(answer for _, _, answers in tiny.RELATIONS.values() for answer in answers.split())
names = itertools.count()


def world(seed=0, listed=False, towns=60):
    """Evidence of two sentences. A list has it at any rank among four misses, and for every fifth row lacks it."""
    rng, rows = random.Random(seed), tiny.records(towns, seed)
    for index, row in enumerate(rows):
        (evidence,) = row["passages"]
        evidence["text"] += f" Much has been written about the {row['relation']} of {row['subject']} since then."
        if listed:
            passages = [{"title": "", "text": f"Miss {rank} about {row['id']}."} for rank in range(4)]
            passages.insert(rng.randrange(5), {"title": evidence["title"], "text": evidence["text"]})
            row["passages"] = [p for p in passages if index % 5 or not p["title"]]
    return rows


def scripted(rows):
    """It knows the rivers and copies from passages, but misreads the towns in B and K."""
    by_question = {row["question"]: row for row in rows}

    def reply(request):
        context, _, question = request.text.rpartition("Question: ")
        row, seen = by_question[question.removeprefix(REWORDING)], re.findall(rf"\b(?:{ANSWERS})\b", context)
        if not context:
            return f"I recall {row['answers'][0] if row['relation'] == 'river' else 'Nobody'}."
        if not seen or row["subject"][0] in "BK":
            return "I read Nothing."
        return f"I read {seen[-1]}."

    return reply


@pytest.fixture
def build(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("STEADYRAG_CACHE", str(tmp_path / "cache"))

    def built(rows, reply=None, **changes):
        folder = tmp_path / f"run-{next(names)}"
        dataset = tiny.write_rows(folder.with_suffix(".jsonl"), rows)
        with serving(reply or scripted(rows)) as server:
            keys = {"method": "denoise", "endpoint": server.url, "endpoint_model": folder.name} | changes
            manifest = steadyrag.build(recipe.replace(dataset_name=str(dataset), output_dir=str(folder), **keys))
        return manifest, tiny.read_rows(folder / "data" / "train.jsonl")

    return built


def said(row):
    return row["completion"][0]["content"]


def view(row):
    return re.findall(r"^\[\d\] (.*)", row["teacher_prompt"][-1]["content"], re.MULTILINE)


def is_near_miss(passage):
    return passage["text"].startswith("Much has been")


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(("seed", "share", "count"), [(0, True, 3), (1, False, 2), (2, True, 4)])
def test_the_target_is_the_teachers_answer_to_the_clean_view_and_no_noise_holds_it(build, listed, seed, share, count):
    rows = world(seed, listed)
    source = {row["id"]: row for row in rows}
    manifest, train = build(rows, seed=seed, share_contexts=share, passages_per_example=count)
    assert set(manifest["conditions"].values()).isdisjoint([0])
    for row in train:
        town, (answer,) = source[row["question_id"]]["subject"], row["answers"]
        evidence = [f"{p['title']}: {p['text']}" for p in row["passages"] if p["relevant"]]
        assert len(row["passages"]) == (0 if row["condition"] == "none" else count)
        assert len(evidence) == (row["condition"] in ("relevant", "counterfactual"))
        for passage in row["passages"]:
            assert (answer in passage["text"]) == passage["relevant"]
            assert answer == row["original_answers"][0] or row["original_answers"][0] not in passage["text"]
        if evidence:
            assert said(row) == f"I read {answer}."
            assert "teacher_prompt" not in row if town[0] in "BK" else view(row) == evidence
        else:
            assert row["teacher_prompt"][-1]["content"] == f"Question: {row['question']}"
            assert said(row) == f"I recall {answer if row['known'] else 'Nobody'}."
    taught = manifest["teacher"]
    assert taught["asked"] == taught["unhinted"] + taught["corrected"]
    assert taught["corrected"] >= manifest["audit"]["kinds"]["evidence_without_a_teacher"] > 0


def test_the_questions_that_the_teacher_fails_stay_in_the_default_mix(build):
    manifest, train = build(world(towns=100), max_train_examples=100)
    assert manifest["teacher"]["corrected"] == sum("teacher_prompt" not in row for row in train) > 0
    assert manifest["conditions"] == {"relevant": 55, "noise": 20, "none": 8, "counterfactual": 17}


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_near_misses_have_their_share_and_serve_as_the_other_questions_distractors(build, share):
    manifest, train = build(world(), near_miss_share=share, mix={"relevant": 1, "noise": 1})
    noise = [row for row in train if row["condition"] == "noise"]

    def has_its_own(row):
        town, relation = row["question_id"].split("-")
        return any(is_near_miss(p) and f"{relation} of {town} " in p["text"] for p in row["passages"])

    assert sum(map(has_its_own, noise)) == manifest["counts"].get("near_misses", 0) == round(share * len(noise))
    assert any(any(map(is_near_miss, row["passages"])) for row in train if row not in noise) == bool(share)
    assert manifest["counts"]["contexts"] < len(train) / 2


def test_a_real_list_keeps_its_best_misses_and_its_order(build):
    rows = world(listed=True)
    source = {row["id"]: [passage["text"] for passage in row["passages"]] for row in rows}
    manifest, train = build(rows, near_miss_share=0.0, mix={"relevant": 1, "noise": 1})
    assert manifest["counts"]["real_lists"] == len(train)
    for row in train:
        misses = [text for text in source[row["question_id"]] if text.startswith("Miss")]
        unwanted = misses[2:] if row["condition"] == "relevant" else {*source[row["question_id"]]} - {*misses[:3]}
        assert [p["text"] for p in row["passages"]] == [t for t in source[row["question_id"]] if t not in unwanted]


def test_all_the_evidence_in_a_list_is_the_clean_view(build):
    rows = world()
    for row in rows:
        first = row["passages"][0]["text"]
        row["passages"] = [{"text": text} for text in (first, f"A miss about {row['id']}.", f"Again: {first}")]
    taught = [row for row in build(rows, mix={"relevant": 1})[1] if row["question_id"][0] not in "BK"]
    assert taught and all(view(r)[:2] == [r["passages"][0]["text"], r["passages"][2]["text"]] for r in taught)


def test_a_corpus_gives_lists_to_questions_that_have_only_their_evidence(build, tmp_path):
    rows = world()
    asked = [{"text": f"{row['question']} Nobody in {row['subject']} could say."} for row in rows]
    manifest, train = build(rows, corpus=str(tiny.write_rows(tmp_path / "corpus.jsonl", asked)), mix={"relevant": 1})
    assert manifest["counts"]["real_lists"] == len(train)
    assert sum(row["passages"][0]["text"].startswith(row["question"]) for row in train) > len(train) / 2


def test_a_teacher_pass_that_was_cut_off_asks_only_for_what_is_missing(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("STEADYRAG_CACHE", str(tmp_path / "cache"))
    rows, answered, allowed = world(), Counter(), [100]
    reply = scripted(rows)

    def failing(request):
        if answered.total() == allowed[0]:
            return 400, {"error": "stopped"}
        answered[request.text] += 1
        return reply(request)

    with serving(failing) as server:
        dataset = str(tiny.write_rows(tmp_path / "rows.jsonl", rows))
        recipe = recipe.replace(method="denoise", dataset_name=dataset, endpoint=server.url, endpoint_concurrency=1)
        with pytest.raises(steadyrag.InputError, match="stopped"):
            steadyrag.build(recipe)
        assert any("[1]" in text for text in answered)
        allowed[0] = -1
        steadyrag.build(recipe)
    assert answered.total() > 100
    assert max(answered.values()) == 1
    assert tiny.read_rows(Path(recipe.output_dir) / "data" / "train.jsonl") == tiny.read_rows(_again(recipe, tmp_path))


def _again(recipe, tmp_path):
    """With the server gone, so from the cache alone."""
    steadyrag.build(recipe.replace(output_dir=str(tmp_path / "again")))
    return tmp_path / "again" / "data" / "train.jsonl"


@pytest.mark.parametrize("reply", ["Nobody.", "Is it {}?", "I don't know."])
def test_where_the_teacher_fails_the_target_is_the_gold_answer(build, reply):
    manifest, train = build(
        world(), lambda request: reply.format(*re.findall(ANSWERS, request.text), ""), mix={"relevant": 1}
    )
    assert manifest["dropped"] == {}
    assert all(said(row) == row["answers"][0] and "teacher_prompt" not in row for row in train)


def test_citations_follow_the_evidence_and_such_a_row_is_trained_on_its_tokens(build):
    rows = [row for row in world() if row["subject"][0] not in "BK"]
    reply = scripted(rows)
    _, train = build(rows, lambda request: f"{reply(request)} [1]", mix={"relevant": 1, "noise": 1})
    for row in train:
        cited = "".join(f" [{place}]" for place, p in enumerate(row["passages"], 1) if p["relevant"])
        assert said(row).partition(".")[2] == cited
        assert ("teacher_prompt" in row) == (cited == " [1]")


def test_rows_without_answers_are_taught_from_their_evidence(build):
    rows = world()
    _, train = build([{key: row[key] for key in ("question", "passages")} for row in rows], scripted(rows))
    assert {(row["condition"], said(row).split()[1]) for row in train} == {
        ("relevant", "read"),
        ("noise", "recall"),
        ("none", "recall"),
    }


def test_plain_trl_trains_on_the_file(build, tiny_model, tmp_path):
    from datasets import load_dataset
    from trl import SFTConfig, SFTTrainer

    _, train = build(world(listed=True), noise_target="abstain")
    assert {"teacher_prompt" in row for row in train} == {True, False}
    (file,) = tmp_path.glob("run-*/data/train.jsonl")
    dataset = load_dataset("json", data_files=str(file), split="train", cache_dir=str(tmp_path / "datasets"))
    arguments = SFTConfig(str(tmp_path / "trl"), max_steps=1, use_cpu=True, bf16=False, save_strategy="no")
    trainer = SFTTrainer(str(tiny_model), arguments, train_dataset=dataset)
    batch = trainer.data_collator([trainer.train_dataset[0]])
    assert trainer.processing_class.decode(batch["labels"][batch["labels"] >= 0]) == f"{said(train[0])}<|eot_id|>"
    assert trainer.train().training_loss > 0
