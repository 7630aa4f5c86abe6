"""A comparison as a W&B run of its own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steadyrag.recipe import Recipe
from steadyrag.tracking import client, contents


def send_comparison(recipe: Recipe, comparison: Mapping[str, Any], page: Path) -> None:
    """The page quotes no question or answer, so it is sent whatever `log_examples` says."""
    import wandb

    name = recipe.run_name or " vs ".join(comparison["runs"])[:120]
    config = {"reference": comparison["reference"], "runs": comparison["runs"]}
    changes = comparison["differences"]
    with client.opened(recipe, page.parent, name=name, job_type="compare", config=config) as remote:
        named = {f"{model}/change": found for model, found in changes.items()}
        remote.summary.update(contents.measures_summary("compare", comparison, named))
        table = client.table(*contents.measure_rows(comparison["models"], changes))
        remote.log({"compare/measures": table, "compare/page": wandb.Html(str(page), inject=False)})
