"""The commands that look inside the fallback."""

import argparse
import shlex
from collections.abc import Mapping
from typing import Any

from steadyrag.api.retrieving import tune_retriever
from steadyrag.api.tracing import trace
from steadyrag.cli.command import Command, Outcome
from steadyrag.lines import listed
from steadyrag.report.table import aligned, nats, points
from steadyrag.runs import Run


def _tune(arguments: argparse.Namespace) -> Outcome:
    found, folder = tune_retriever(arguments.recipe), Run.of(arguments.recipe).retriever
    rows = [["% [95% interval]", "n", "before", "after", "change"]]
    for k, each in found["recall"].items():
        shares = points(each["before"]), points(each["after"]), points(each["change"], signed=True)
        rows.append([f"recall@{k}", str(each["after"]["n"]), *shares])
    use = f"Use it with: --retriever dense --dense_model {shlex.quote(str(folder / 'encoder'))}"
    warning = "The retriever has collapsed: it returns much the same passages for every question."
    return Outcome(f"{aligned(rows)}\n\n{warning if found['collapsed'] else use}")


def _trace(arguments: argparse.Namespace) -> Outcome:
    found = trace(arguments.recipe)
    columns: Mapping[str, Any] = found["models"] | ({"change": found["differences"]} if found["differences"] else {})
    rows = [["total effect, nats [95% interval]", *columns]]
    rows += [[name, *(nats(each[name]["total"]) for each in columns.values())] for name in columns["base"]]
    counts = found["examples"]
    traced = (
        f"{counts['traced']} examples, {counts['known']} of them known. Not aligned: {listed(counts['not_aligned'])}."
    )
    return Outcome(f"{aligned(rows)}\n\n{traced}\nHeat maps: {Run.of(arguments.recipe).trace}")


TUNE_RETRIEVER = Command("train `dense_model` from the likelihood of the answers, with no relevance labels", _tune)
TRACE = Command("causal tracing of the base model beside the adapter", _trace)
