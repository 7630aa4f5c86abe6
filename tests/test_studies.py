"""The studies in eval/ run on a tiny model, and their own arithmetic is right."""

import importlib
import json
import sys
from pathlib import Path

import pytest

from tests import tiny


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "eval")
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


def test_the_lead_is_between_each_sides_own_lowest_measure(study):
    methods = study("methods")

    def shares(*values):
        return {
            name: {str(q): float(q < 400 * v) for q in range(400)} for name, v in zip(methods.FOUR, values, strict=True)
        }

    lead = methods.lead_of_lowest(shares(0.9, 0.6, 0.8, 0.7), shares(1, 1, 1, 0.5))
    assert lead["value"] == pytest.approx(0.1)
    assert (lead["low"], lead["high"]) == pytest.approx((0.1 - 0.0294, 0.1 + 0.0294), abs=0.004)


def test_the_zero_rag_study_makes_its_tables_for_other_test_sets(results, tmp_path):
    other = tiny.write_rows(tmp_path / "other.jsonl", tiny.records(6, seed=1))
    corpus = tiny.write_rows(tmp_path / "corpus.jsonl", [row["passages"][0] for row in tiny.records()])
    flags = "--mastery_sample", 20, "--corpus", corpus, "--hub_token", "hf_secret"
    found = results("zero_rag_study", "--name", "tiny", *flags, "--test_sets", other)["tiny"]
    assert "hf_secret" not in found["command"]
    (tables,) = found["sets"].values()
    sizes = [tables["pruning"][ratio]["mastery"]["index_bytes"] for ratio in ("0.0", "0.3", "0.7")]
    assert sizes[0] > sizes[1] > sizes[2]
    assert set(tables["ablation"]) == {"whole pipeline", "no tuning", "no router", "no pruning"}


def test_the_decodings_and_the_index_swap_are_measured_for_both_models(results, tiny_encoder):
    found = results("decodings", "--dense_model", tiny_encoder, "--other", 4)["models"]
    assert [own["rag_token, null"]["measures"]["context_use"]["n"] for own in found.values()] == [4, 4]
    assert [own["updated"]["n"] for own in results("index_swap")["gives"].values()] == [16] * 4
