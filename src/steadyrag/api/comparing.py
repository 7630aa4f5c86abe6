"""Runs side by side."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steadyrag import tracking
from steadyrag.errors import InputError
from steadyrag.recipe import Recipe

log = logging.getLogger(__name__)


def compare(
    dirs: Sequence[str | Path], recipe: Recipe | None = None, *, page: str | Path | None = None
) -> dict[str, Any]:
    """Pair evaluated runs against the first, and write a page: by default `compare.html` in the first folder.

    Returns `models`, with the measures of each run by name, and `differences`, with each later run's paired change.
    Of the recipe, only `eval_split`, `report_to`, `project` and `run_name` are read.
    """
    from steadyrag.evaluation import comparison

    recipe = recipe or Recipe()
    if isinstance(dirs, str | Path) or len(dirs) < 2:
        raise InputError("A comparison needs two run folders or more. One run's own results are in its report.html.")
    evaluations = [comparison.Evaluation.find(Path(each).expanduser(), recipe.eval_split) for each in dirs]
    comparison.check_pairable(evaluations)
    path = Path(page).expanduser() if page else evaluations[0].given / "compare.html"
    if path.suffix != ".html" or path.is_dir():
        raise InputError(f"The page {path} must be a file whose name ends in .html.")
    tracking.check(recipe)
    result = comparison.compare(evaluations)
    comparison.write_page(path, result)
    log.info("Page: %s", path)
    if recipe.report_to == "wandb":
        tracking.send_comparison(recipe, result, path)
    return result
