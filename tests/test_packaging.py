import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import steadyrag
from steadyrag.cli.parsing import COMMANDS


@pytest.mark.slow
def test_the_wheel_installs_one_name_and_runs_the_main_job_outside_the_checkout(tiny_model, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, Path(__file__).parents[1]], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0] for name in wheel.namelist() if ".dist-info/" not in name} == {"steadyrag"}
        wheel.extractall(tmp_path / "site")
    script = (
        "import sys, steadyrag.cli; assert 'site' in steadyrag.__file__.split('/'); "
        "sys.exit(steadyrag.cli.main(sys.argv[1:]))"
    )
    words = ["run", "--model_name_or_path", tiny_model, "--max_train_examples", "8", "--max_test_questions", "8"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run([sys.executable, "-c", script, *words], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert (tmp_path / "runs" / "demo" / "report.html").is_file()


def test_every_command_has_a_public_function():
    assert {name.replace("-", "_") for name in COMMANDS} - {"recipes"} <= set(steadyrag.__all__)
