"""Causal traces as heat maps: a row for each model and one for their difference, and a column for each component."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

TITLES = {
    "copying": "Copying: states from the run whose passage has another object",
    "subject_relevance": "Relevance: states restored after the subject is noised",
    "relation_relevance": "Relevance: states restored after the relation words are noised",
}
_COMPONENTS = {"residual": "residual stream", "attention": "attention", "mlp": "MLP"}


def figures(effects: Mapping[str, Any]) -> dict[str, Figure]:
    rows = {**effects["models"], **({"tuned − base": effects["differences"]} if effects["differences"] else {})}
    layers = [f"{first}–{last}" if last > first else str(first) for first, last in effects["layers"]]
    return {name: _figure(title, {row: rows[row][name] for row in rows}, layers) for name, title in TITLES.items()}


def _figure(title: str, rows: Mapping[str, Any], layers: list[str]) -> Figure:
    figure = Figure(figsize=(9, 1.3 + 1.5 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(_COMPONENTS), sharex=True, sharey=True, squeeze=False)
    roles = list(rows["base"]["indirect"])
    maps = [
        [
            np.array([[cell["value"] for cell in found["indirect"][role][name]] for role in roles])
            for name in _COMPONENTS
        ]
        for found in rows.values()
    ]
    limit = np.abs(maps).max() or 1
    for (name, found), panels, own in zip(rows.items(), grid, maps, strict=True):
        for axes, values in zip(panels, own, strict=True):
            image = axes.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
            for (y, x), value in np.ndenumerate(values) if len(layers) <= 8 else ():
                if abs(value) >= 0.05:
                    colour = "white" if abs(value) > 0.6 * limit else "black"
                    axes.text(x, y, f"{value:.1f}", ha="center", va="center", fontsize=7, color=colour)
        panels[0].set_ylabel(f"{name}\ntotal {found['total']['value']:.1f}")
        panels[0].set_yticks(range(len(roles)), [role.replace("_", " ") for role in roles], fontsize=9)
    step = -(-len(layers) // 8)
    for top, bottom, component in zip(grid[0], grid[-1], _COMPONENTS.values(), strict=True):
        top.set_title(component, fontsize=10)
        bottom.set_xticks(range(0, len(layers), step), layers[::step], fontsize=7)
        bottom.set_xlabel("layers")
    figure.colorbar(image, ax=grid, label="mean indirect effect (nats)", aspect=30)
    figure.suptitle(title, fontsize=11)
    return figure
