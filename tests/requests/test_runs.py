"""Building, training, evaluating, exporting and checking a run of tool logs."""

import re
import shutil
from pathlib import Path

import pytest

import steadyrag
from steadyrag import InputError
from steadyrag.commands.publish.ollama import modelfile
from steadyrag.commands.train.examples import read_examples
from steadyrag.models.chat import Chat
from steadyrag.prompts import DEFAULT_SYSTEM_PROMPT, IGNORE_NOISE
from tests import tiny
from tests.backends.server import serving
from tests.commands.publish.test_privacy import holding
from tests.requests import logs
from tests.tracking.offline import Sent


def built(model, folder, reply=logs.model, rows=None, **keys):
    with serving(reply) as server:
        places = {"endpoint": server.url, "endpoint_model": folder.name, "max_new_tokens": 32}
        manifest = steadyrag.build(logs.recipe(model, folder, rows, method="denoise", **places, **keys))
    rows = tiny.read_rows(folder / "run/data/train.jsonl")
    return manifest, [row | {"said": row["completion"][0]["content"]} for row in rows], server.requests


def test_no_row_and_no_question_to_the_teacher_holds_anything_of_another_request(tiny_model, tmp_path):
    _, train, requests = built(tiny_model, tmp_path)
    assert {row["condition"] for row in train} >= {"relevant", "noise", "none"}
    assert all(set(re.findall(r"row\d\dx", str(row))) == {row["question_id"]} for row in train)
    assert all(len(set(re.findall(r"row\d\dx", str(each.body["messages"])))) == 1 for each in requests)
    assert all(each.body["tools"] == logs.TOOLS and "tools" not in each.body["messages"][0] for each in requests)


def only_the_hint(request):
    hint = re.search(r"\[(\d)\] .*\? (\w+)\.", request.text)
    return f"It is {hint[2]} [{hint[1]}]." if hint else "It is Wren."


@pytest.mark.parametrize("teacher", [logs.model, only_the_hint, lambda _: "It is Wren."])
def test_where_the_assistant_cites_every_target_with_evidence_cites_it(teacher, tiny_model, tmp_path):
    _, train, _ = built(tiny_model, tmp_path, teacher)
    assert {row["condition"] for row in train} >= {"relevant", "noise"}
    for row in train:
        cited = [row["passages"][int(number) - 1] for number in re.findall(r" \[(\d)\]", row["said"])]
        assert cited == [passage for passage in row["passages"] if passage["relevant"]]
        assert not (cited and "teacher_prompt" in row and teacher is logs.model)  # That teacher would unteach it.


@pytest.mark.parametrize(("wrong", "target"), [("It is Wren.", "It is {}."), ("It is Wren. Or it is Lark.", "{}")])
@pytest.mark.parametrize("is_logged", [True, False])
def test_a_gold_answer_cites_as_the_teachers_other_answers_do_only_in_a_log(
    is_logged, wrong, target, tiny_model, tmp_path
):
    def teacher(request):
        found = re.search(r"\[(\d)\] .*(The \w+ runs through \w+)", request.text)
        return f"{found[2]} (Source {found[1]})." if found else wrong

    rows = [row | {"messages": row["messages"][:-1]} for row in logs.chats()] if is_logged else tiny.records(16)
    _, train, _ = built(tiny_model, tmp_path, teacher, rows, mix={"relevant": 1})
    gold = [row for row in train if "founded" in row["question"]]
    assert gold and not any("teacher_prompt" in row for row in gold)
    for row in gold:
        place = [passage["relevant"] for passage in row["passages"]].index(True) + 1
        assert row["said"] == target.format(row["answers"][0] + f" (Source {place})" * is_logged)


def test_a_call_is_never_a_target(tiny_model, tmp_path):
    def searching(request):
        return logs.reply_with(logs.call("search_kb", "1", query=request.text))

    manifest, train, _ = built(tiny_model, tmp_path, searching)
    assert all(row["said"].split()[0] in row["answers"] for row in train) and "reply_failed" not in str(manifest)


def test_remedies_change_only_the_search_result_of_a_request(tiny_model, tmp_path):
    rows = [
        row | {"scores": [0.9 if n == place % 3 else 0.1 for n in range(3)]} for place, row in enumerate(logs.chats())
    ]
    with serving(logs.model) as server:
        places = {"endpoint": server.url, "endpoint_model": tmp_path.name, "entailment_model": None}
        recipe = logs.recipe(tiny_model, tmp_path, rows, remedies=["threshold", "order", "prompted"], **places)
        found = steadyrag.diagnose(recipe)
    assert {name: own["as_retrieved"]["value"] for name, own in found["remedies"].items()} == dict.fromkeys(
        recipe.remedies, 1
    )
    assert found["remedies"]["threshold"]["tokens_saved"] > 0 > found["remedies"]["prompted"]["tokens_saved"]
    for each in server.requests:
        system, *turns, _ = each.body["messages"]
        logged = rows[int(re.search(r"row(\d\d)x", system["content"])[1])]["messages"]
        assert system["content"].startswith(logged[0]["content"])
        assert (turns, each.body["tools"]) == (logged[1:5], logs.TOOLS)

    (tmp_path / "cut").mkdir()
    _, train, _ = built(tiny_model, tmp_path / "cut", rows=rows, min_score=0.5, mix={"as_retrieved": 1})
    assert train and all(row["prompt"][-1]["content"] == f"[1] {row['said'].removesuffix(' [1].')}." for row in train)


@pytest.fixture(scope="module")
def _trained(tiny_model, tmp_path_factory):
    keys = {"max_train_examples": 8, "max_test_questions": 6, "max_steps": 1, "entailment_model": None}
    steadyrag.train(recipe := logs.recipe(tiny_model, tmp_path_factory.mktemp("tools"), **keys))
    return recipe


@pytest.fixture
def trained(_trained, tmp_path):
    return _trained.replace(output_dir=str(shutil.copytree(_trained.output_dir, tmp_path / "run")))


def test_plain_sft_trainer_reads_the_same_tokens_from_the_file(trained, tmp_path):
    from datasets import load_dataset
    from trl import SFTConfig, SFTTrainer

    file, chat = Path(trained.output_dir, "data/train.jsonl"), Chat.load(trained)
    rows = load_dataset("json", data_files=str(file), cache_dir=str(tmp_path / "cache"), split="train")
    config = SFTConfig(str(tmp_path / "plain"), use_cpu=True, bf16=False, max_length=2048, report_to="none")
    plain = SFTTrainer(tiny.model(), config, train_dataset=rows, processing_class=chat.tokenizer)
    assert list(plain.train_dataset["input_ids"]) == [
        list(each.ids) for each in read_examples(file, chat, trained).rows
    ]


def test_training_the_calls_keeps_them_near_the_base_model(trained, tmp_path):
    import torch

    from steadyrag.commands.train.tuning import make_trainer

    recipe, chat = trained.replace(max_steps=6, per_device_train_batch_size=4), Chat.load(trained)

    def moved(with_calls):
        examples = read_examples(Path(recipe.output_dir, "data/train.jsonl"), chat, recipe)
        call = examples.encoded[-1]
        if not with_calls:
            examples.calls.clear()
        (trainer := make_trainer(recipe, chat, examples, tmp_path / str(with_calls), lambda *_: None)).train()
        ids, model = torch.tensor([list(call.ids)]), trainer.model.eval()
        with torch.no_grad():
            tuned = model(ids).logits[0, call.prompt_length - 1 : -1].log_softmax(1)
            with model.disable_adapter():
                base = model(ids).logits[0, call.prompt_length - 1 : -1].log_softmax(1)
        return (base.exp() * (base - tuned)).sum()

    assert moved(True) < moved(False) / 1.5


def evaluated(trained, tuned, base=logs.model):
    with serving(lambda request: (tuned if request.body["model"] == "tuned" else base)(request)) as server:
        names = {
            "endpoint": server.url,
            "endpoint_model": Path(trained.output_dir).parent.name,
            "endpoint_adapter": "tuned",
        }
        return steadyrag.eval(trained.replace(**names)), server.requests


def test_a_model_that_stops_searching_is_harmful(trained):
    def no_search(request):
        return "It is Wren." if request.text.startswith("CANARYTICKET") else logs.model(request)

    metrics, requests = evaluated(trained, no_search)
    assert [(own["same_calls"]["value"], own["same_calls"]["n"]) for own in metrics["models"].values()] == [
        (1, 12),
        (0.5, 12),
    ]
    assert "same_calls" in metrics["judged"] and metrics["standings"]["same_calls"] in ("worse", "maybe_worse")
    sent = [each.body["messages"] for each in requests if each.body["model"] == "tuned"]
    assert sum(row["messages"][:-1] in sent for row in logs.chats()) == 6

    def no_query(request):
        return logs.reply_with(logs.call("search_kb", "1"))

    shutil.rmtree(Path(trained.output_dir, "eval"))
    metrics, _ = evaluated(trained, no_query)
    assert (metrics["decision"], metrics["models"]["tuned"]["same_calls"]["value"]) == ("harmful", 0)
    assert "same_calls" in metrics["reason"]


def test_a_call_in_place_of_an_answer_is_neither_a_failure_nor_right(trained):
    def searching(request):
        return logs.reply_with(logs.call("search_kb", "1", query=request.text))

    metrics, _ = evaluated(trained, searching)
    rows = [
        row for row in tiny.read_rows(Path(trained.output_dir, "eval/predictions.jsonl")) if row["model"] == "tuned"
    ]
    assert {(row["outcome"], row["calls_a_tool"]) for row in rows} == {("abstained", True)}
    assert not metrics["questions"]["failed_replies"] and "replies call a tool again" in metrics["verdict"]


def test_check_sends_the_original_requests_and_asks_for_the_calls(trained):
    def tuned(request):
        return f"{reply} Yes." if isinstance(reply := logs.model(request), str) else reply

    evaluated(trained, tuned)
    with serving(tuned) as server:
        found = steadyrag.check(trained.replace(endpoint=server.url))
        with pytest.raises(InputError, match="Leave --documents out"):
            steadyrag.check(trained.replace(endpoint=server.url), documents=True)
    assert found["outcome"] == "same" and found["models"]["served"]["same_calls"]["n"] == 12
    sent = [(each.body["messages"], each.body["tools"]) for each in server.requests]
    assert sum((row["messages"][:-1], row["tools"]) in sent for row in logs.chats()) == 6


@pytest.mark.usefixtures("own_wandb")
def test_an_export_has_the_base_models_template_and_nothing_logged_leaves(trained, tmp_path, caplog):
    steadyrag.eval(trained.replace(report_to="wandb", max_test_questions=2))
    card = steadyrag.publish(trained, export_dir=tmp_path / "export", force=True)["card"]
    assert all("train.jsonl" in holding(trained.output_dir, mark) for mark in (b"CANARYTOOL", b"CANARYTICKET"))
    sent = Sent.read(trained.output_dir).everything
    assert b"eval/decision" in sent and b"CANARY" not in sent and not holding(tmp_path / "export")
    template = (tmp_path / "export/chat_template.jinja").read_text()
    assert template.endswith(tiny.chat_template("llama3_1")) and "documents" not in template + card
    assert "with their tools" in card and "TEMPLATE" not in modelfile(Chat.load(trained), 64, True, True)
    steadyrag.load_prompt(tmp_path / "export")
    assert "assistant's own requests" in caplog.text


@pytest.mark.parametrize("own", ["", f" {IGNORE_NOISE}"])
def test_a_modelfile_for_logged_requests_adds_only_what_training_added_to_their_system_turn(trained, own):
    chat = Chat.load(trained.replace(system_prompt=DEFAULT_SYSTEM_PROMPT + own))
    written = modelfile(chat, 64, is_logged=True)
    assert DEFAULT_SYSTEM_PROMPT not in written and (IGNORE_NOISE in written) == bool(own)
