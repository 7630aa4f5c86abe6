"""Each numbered folder here is a run as a release of that format wrote it, less the weights. Never edit one."""

import shutil
from pathlib import Path

import pytest

import steadyrag
from steadyrag.files import FORMAT, read_json
from steadyrag.runs import Run
from tests import tiny


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path, monkeypatch, tiny_model):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model, "model")
    return Run(shutil.copytree(Path(__file__).parent / str(request.param), tmp_path / "run"))


def test_its_results_can_be_compared(stored, tmp_path):
    twin = shutil.copytree(stored.root, tmp_path / "twin")
    steadyrag.compare([stored.root, twin])
    assert "context_use" in (stored.root / "compare.html").read_text()


def test_its_data_trains_and_gives_the_same_test_cases(stored):
    before, rows = read_json(stored.eval / "metrics.json"), tiny.read_rows(stored.train_file)
    shutil.rmtree(stored.adapter)
    after = steadyrag.run(steadyrag.load_recipe(output_dir=stored.root))
    assert tiny.read_rows(stored.train_file) == rows
    assert (after["test_hash"], after["prompt_hash"]) == (before["test_hash"], before["prompt_hash"])
