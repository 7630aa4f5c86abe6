"""A recipe is settled in one place, and the layers below it see only groups of keys."""

import ast
import json
from pathlib import Path

import steadyrag
from steadyrag import Recipe, load_recipe
from steadyrag.commands.plan.text import describe
from steadyrag.runner.resolve import resolve
from tests import tiny
from tests.commands.build import logs

PACKAGE = Path(steadyrag.__file__).parent
NODES = {
    file.relative_to(PACKAGE).as_posix(): [*ast.walk(ast.parse(file.read_bytes()))] for file in PACKAGE.rglob("*.py")
}
MAY_COPY = (
    # To settle it.
    *("recipe/", "runner/", "runs.py"),
    # To fit its sizes to a GPU, which changes no result.
    *("memory/sizing.py", "models/sizing.py", "commands/train/stage.py", "commands/plan/fitting.py"),
    # For another model, or another pass of the same one.
    *("backends/__init__.py", "backends/answering.py", "grading/judging.py", "commands/questions/writing.py"),
    *("commands/train/monitor.py", "commands/diagnose/diagnosis.py", "answerer.py", "remedies/cases.py"),
    # For another run, or for a stored result.
    *("commands/choose/", "commands/publish/command.py", "commands/publish/shipping.py", "commands/check/command.py"),
    *("commands/build/stage.py", "commands/diagnose/stage.py", "commands/questions/stage.py"),
    *("contexts/run_questions.py", "research/zero_rag/prune_stage.py", "tracking/tracker.py"),
)


def test_the_lower_layers_never_see_a_whole_recipe():
    found = {
        name for name, nodes in NODES.items() if any(isinstance(n, ast.alias) and n.name == "Recipe" for n in nodes)
    }
    lower = ("backends/", "dataset/", "decoding/", "engine/", "evaluation/", "grading/", "models/", "retrieval/")
    assert "runner/resolve.py" in found and not [name for name in found if name.startswith(lower)]


def test_no_further_file_makes_a_changed_copy_of_a_recipe():
    def copies(node):
        is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        return is_method and node.func.attr in ("replace", "model_copy", "supplied") and not node.args

    found = {name for name, nodes in NODES.items() if any(map(copies, nodes))}
    assert "runner/resolve.py" in found and not [name for name in found if not name.startswith(MAY_COPY)]


def test_each_settled_value_names_its_source(tmp_path):
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": "org/base"}))
    (adapter / "adapter_model.safetensors").touch()
    file = tiny.write_rows(tmp_path / "logs.jsonl", logs.chats(2))
    settled = resolve(
        Recipe(dataset_name=file, adapter=str(adapter), known_share=0.5, output_dir=str(tmp_path / "run"))
    )
    assert (settled.recipe.model_name_or_path, settled.recipe.max_new_tokens) == ("org/base", 256)
    found = [settled.sources.get(key) for key in ("model_name_or_path", "max_new_tokens", "mix", "known_share", "seed")]
    assert found == ["the adapter", "the data", "the method denoise", None, None]


def test_a_plan_says_where_its_values_came_from(tiny_model, tmp_path):
    recipe = load_recipe("demo", model_name_or_path=tiny_model, max_length=128, output_dir=tmp_path)
    found = steadyrag.plan(recipe, gpus=1, gpu_memory=24)
    assert found["settled"]["lora_r"] == {"value": 32, "source": "the recipe demo"}
    assert "max_length" not in found["settled"]
    assert "From the method denoise:\n  mix: relevant=0.55, " in describe(found, 1, 24)
