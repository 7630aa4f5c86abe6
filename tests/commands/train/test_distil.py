"""`objective: distil`, against a slow obvious version: one row at a time, two models, and sums in float64."""

import copy
import random
import re

import pytest
import torch
from peft import get_peft_model
from transformers import AutoModelForCausalLM

from steadyrag import InputError
from steadyrag.commands.train import objectives
from steadyrag.commands.train.examples import answer_places, read_examples
from steadyrag.commands.train.tuning import make_trainer
from steadyrag.models.lora import lora_config
from tests import tiny

STEPS, RATE = 3, 0.05


def user(text):
    return [{"role": "user", "content": text}]


def rows():
    """Noisy and closed-book examples with the same teacher, examples with evidence, and some with no teacher."""
    found, records = [], tiny.records()[:4]
    context = " ".join(record["passages"][0]["text"] for record in records)
    for record in records:
        question, evidence = record["question"], record["passages"][0]["text"]
        row = {"completion": [{"role": "assistant", "content": evidence}], "prompt": user(f"{context} {question}")}
        found += [
            row | {"teacher_prompt": user(f"{evidence} {question}"), "answers": record["answers"]},
            row | {"teacher_prompt": user(question)},
            row | {"teacher_prompt": user(question), "prompt": user(question)},
            row,
        ]
    return found


@pytest.fixture
def distilling(recipe):
    changes = {"trainer_args": {"optim": "sgd"}, "learning_rate": RATE, "max_grad_norm": 0, "logging_steps": 1}
    changes |= {"lr_scheduler_type": "constant", "per_device_train_batch_size": len(rows()), "max_steps": STEPS}
    return recipe.replace(objective="distil", **changes)


def trained(recipe, chat, folder):
    examples = read_examples(tiny.write_rows(folder / "train.jsonl", rows()), chat, recipe)
    trainer = make_trainer(recipe, chat, examples, folder / "checkpoints", lambda *logged: None)
    start = {name: p.detach().clone() for name, p in trainer.model.named_parameters() if p.requires_grad}
    trainer.train()
    return trainer, start


def slow_losses(student, teacher, tokenizer, row):
    answer = tokenizer(row["completion"][0]["content"] + "<|eot_id|>", add_special_tokens=False)["input_ids"]

    def probabilities(model, messages):
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        return model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].double().softmax(-1)

    ours = probabilities(student, row["prompt"])
    if "teacher_prompt" not in row:
        return [-q[token].log() for q, token in zip(ours, answer, strict=True)]
    text, losses = row["completion"][0]["content"], []
    offsets = tokenizer(text + "<|eot_id|>", add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    gold = [found.span() for name in row.get("answers", ()) for found in re.finditer(name, text)]
    taught = probabilities(teacher, row["teacher_prompt"]).detach()
    for p, q, token, (start, end) in zip(taught, ours, answer, offsets, strict=True):
        if any(start < last and first < end for first, last in gold):
            losses.append(-q[token].log())
            continue
        top, rest = p.argsort(descending=True).split([32, len(p) - 32])
        losses.append((p[top] * (p[top] / q[top]).log()).sum() + p[rest].sum() * (p[rest].sum() / q[rest].sum()).log())
    return losses


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4, "max_batch_tokens": 100},
        {"gradient_checkpointing": True, "attn_implementation": "eager"},
    ],
)
def test_losses_and_gradients_equal_the_slow_versions(distilling, chat, tmp_path, changes):
    trainer, start = trained(distilling.replace(**changes), chat, tmp_path)
    teacher = AutoModelForCausalLM.from_pretrained(distilling.model_name_or_path)
    student = get_peft_model(copy.deepcopy(teacher), lora_config(distilling, teacher))
    student.load_state_dict(start, strict=False)
    optimizer, expected = torch.optim.SGD([p for p in student.parameters() if p.requires_grad], RATE), []
    for _ in range(STEPS):
        loss = torch.stack([each for row in rows() for each in slow_losses(student, teacher, chat.tokenizer, row)])
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
        expected.append(loss.mean().item())

    assert [entry["loss"] for entry in trainer.state.log_history[:STEPS]] == pytest.approx(expected, abs=1e-5)
    # With plain SGD, how far a weight has moved is the sum of its gradients.
    ours, theirs = ({n: m.get_parameter(n) - start[n] for n in start} for m in (trainer.model, student))
    assert all(moved.abs().max() > 1e-5 for moved in theirs.values())
    torch.testing.assert_close(ours, theirs, atol=5e-7, rtol=0)


def test_the_teacher_reads_each_prefix_once_in_a_run_or_once_a_step_where_memory_is_short(
    distilling, chat, tmp_path, monkeypatch
):
    def computed(**changes):
        return trained(distilling.replace(**changes), chat, tmp_path)[0].tokens_computed

    views = chat.encode([(r["teacher_prompt"], r["completion"][0]["content"]) for r in rows() if "teacher_prompt" in r])
    prefixes = {tuple(view.ids[:end]) for view in views for end in range(1, len(view.ids))}
    students = computed(objective="sft")
    assert computed() - students == len(prefixes)
    monkeypatch.setattr(objectives, "_MOST_TOKENS_KEPT", 0)
    assert computed() - students == STEPS * len(prefixes)


def test_exactly_the_tokens_that_spell_an_answer_are_taught_as_certain(chat):
    rng, fillers = random.Random(0), ["It", "lies", "naïvely", "東京", "(near)", "by", "🙂"]
    for _ in range(60):
        answer = rng.choice(["Esk", "Saône", "Port Talbot", "1928", "Ålesund"])
        before, after = (" ".join(rng.choices(fillers, k=rng.randrange(3))) for _ in range(2))
        (completion,) = chat.tokenize([f"{before} {answer} {after}".strip() + rng.choice([".", ""])])
        places = answer_places([*completion, chat.end_of_turn], ["Nobody", answer], chat)
        assert chat.tokenizer.decode([completion[place] for place in places]).strip() == answer
        assert answer_places([*completion, chat.end_of_turn], ["Nobody"], chat) == []


def test_the_divergence_stays_exact_where_the_student_is_sure_of_the_teachers_tokens():
    logits = torch.cat([torch.full((1, 32), 50.0), torch.zeros(1, 32)], dim=1)
    assert objectives._bucketed(logits, torch.arange(32)[None])[0, -1].item() == pytest.approx(-50)


@pytest.mark.parametrize(("view", "message"), [("Who?", "not a list of chat messages"), (user("x y " * 900), "row 2")])
def test_an_unusable_teacher_prompt_is_refused_only_where_it_would_be_read(distilling, chat, tmp_path, view, message):
    path = tiny.write_rows(tmp_path / "train.jsonl", [rows()[0], rows()[0] | {"teacher_prompt": view}])
    with pytest.raises(InputError, match=message):
        read_examples(path, chat, distilling.replace(max_length=512))
    assert not read_examples(path, chat, distilling.replace(max_length=512, objective="sft")).views
