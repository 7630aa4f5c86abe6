"""The commands of Zero-RAG."""

import argparse
import json
import textwrap

from steadyrag.api import zero_rag
from steadyrag.api.asking import ask
from steadyrag.cli.command import Command, Outcome
from steadyrag.lines import labelled, listed
from steadyrag.report.table import aligned, points
from steadyrag.runs import Run


def _mastery(arguments: argparse.Namespace) -> Outcome:
    found = zero_rag.mastery(arguments.recipe)
    questions, correlation = found["questions"], found["rank_correlation"]
    described = "rank correlation {value:.2f} [{low:.2f}, {high:.2f}] on {n} held-out sentences"
    lines = {
        "sentences": "{sentences}: {measured} measured, {unscored} unscored, the rest predicted".format(**found),
        "questions": "{given} yours, {written} model-written".format(**questions),
        "dropped": listed(questions["dropped"]),
        "mastered": f"{points(found['mastered'])} % of the measured sentences",
        "predictor": "unchecked: the held-out sentences are too few, or all score alike"
        if correlation["value"] is None
        else described.format(**correlation),
        "file": str(Run.of(arguments.recipe).mastery / "scores.jsonl"),
    }
    return Outcome(labelled(lines))


def _prune(arguments: argparse.Namespace) -> Outcome:
    found = zero_rag.prune(arguments.recipe)
    scores = ", with mastery from {threshold:.2f} up and {mean_mastery_removed:.2f} on average"
    lines = {
        "removed": ("{removed} of {sentences} sentences" + (scores if found["removed"] else "")).format(**found),
        "retained": f"{found['retained']} sentences in {found['passages']} passages",
        "index": f"{found['index_bytes'] / 2**20:.1f} MiB",
        "folder": str(Run.of(arguments.recipe).pruned),
    }
    return Outcome(labelled(lines))


def _route(arguments: argparse.Namespace) -> Outcome:
    policies = zero_rag.route(arguments.recipe)["policies"]
    rows = [["% [95% interval]", "n", "accuracy", "against always", "retrieval rate", "ms a question"]]
    for name, each in policies.items():
        accuracy, change = points(each | {"value": each["accuracy"]}), points(each["against_always"], signed=True)
        cost = f"{100 * each['retrieval_rate']:.0f}", f"{1000 * each['seconds_a_question']:.0f}"
        rows.append([name, str(each["n"]), accuracy, change, *cost])
    return Outcome(f"{aligned(rows)}\n\nPlot: {Run.of(arguments.recipe).router / 'routing.png'}")


def _ask(arguments: argparse.Namespace) -> Outcome:
    found = ask({name: getattr(arguments, name) for name in ("question", "popularity", "relation")}, arguments.recipe)
    if arguments.json:
        return Outcome(json.dumps(found))
    lines = [
        found["answer"] + "…" * found["truncated"],
        "",
        f"From {found['source']}{':' if found['passages'] else '.'}",
    ]
    for place, passage in enumerate(found["passages"], 1):
        weight = f"{passage['weight']:4.0%} " if "weight" in passage else ""
        text = textwrap.shorten(": ".join(filter(None, (passage["title"], passage["text"]))), 200, placeholder="…")
        lines.append(f"[{place}] {weight}{text}")
    if "memory_weight" in found:
        lines.append(f"[–] {found['memory_weight']:4.0%} the null passage: the model's own memory")
    return Outcome("\n".join(lines))


def _add_question(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("question")
    parser.add_argument("--json", action="store_true", help="print `answer`, `source` and `passages` as JSON")
    parser.add_argument("--popularity", type=float, help="the subject's popularity, for --router popularity")
    parser.add_argument("--relation", help="the question's relation, for --router popularity")


MASTERY = Command("score how well the base model knows each sentence of `corpus`", _mastery)
PRUNE = Command("cut the best mastered sentences from a copy of the corpus, and index the rest", _prune)
ROUTE = Command("learn when to retrieve, and compare the policies", _route)
ASK = Command("route, retrieve and answer one question", _ask, _add_question)
