"""Share a trained run."""

from pathlib import Path
from typing import Any

from steadyrag.api.session import session
from steadyrag.errors import InputError
from steadyrag.recipe import Recipe
from steadyrag.runs import EVALUATION_MAY_CHANGE, Run


def publish(
    recipe: Recipe,
    *,
    export_dir: str | Path | None = None,
    merge: bool = False,
    base_model: str | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Upload the adapter, its card and its results to `hub_model_id`, or with `export_dir` write them there instead.

    `merge` gives a whole model in place of the adapter. `base_model` is the Hub id of a base model that was read from
    a folder. Returns `destination`, `files` (their sizes by name) and `card`; a dry run only returns them.
    """
    run = Run.of(recipe)
    trained = run.saved_recipe()
    if trained is None or not run.adapter.is_dir():
        raise InputError(f"{run.root} holds no adapter. Give a trained run's folder as --output_dir.")
    if conflict := run.conflict(recipe, ignore=EVALUATION_MAY_CHANGE):
        raise run.refusal(conflict[1], "Publish it with its own recipe: give --output_dir and no --config.")
    if not (recipe.hub_model_id or export_dir or dry_run):
        raise InputError("Say where to publish: --hub_model_id OWNER/NAME for the Hub, or --export_dir FOLDER.")
    target = Path(export_dir).expanduser().resolve() if export_dir else None
    if target and target.exists() and (not target.is_dir() or any(target.iterdir()) or target == Path.cwd()):
        raise InputError(f"--export_dir {export_dir} is in use. Give a folder that does not exist yet.")
    with session(recipe):
        from steadyrag.publishing.stage import publish_run

        return publish_run(recipe, trained, target, base_model, merge, dry_run)
