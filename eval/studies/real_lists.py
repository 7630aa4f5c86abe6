"""Does tuning raise accuracy on really retrieved lists? Arms are compared on `dev`, and `test` is used once.

    python eval/studies/real_lists.py --train train.jsonl.gz --gold gold-only.jsonl.gz --dev dev.jsonl.gz \\
        --model_name_or_path HuggingFaceTB/SmolLM2-360M-Instruct

Any other recipe key is a flag too. The same command resumes, and runs under `accelerate launch`. An arm that --output
holds already is not run again, since each question's outcome is kept there. --plan only estimates the hours.
--remedies puts the fixes that need no training beside the winner, with settings from `dev`.
"""

import argparse
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import study_data
import study_remedies

import steadyrag
from steadyrag import Recipe
from steadyrag.answers import GRADER_VERSION
from steadyrag.commands.evaluate.stage import Eval
from steadyrag.commands.plan.text import describe
from steadyrag.conditions import RETRIEVED
from steadyrag.evaluation import measures
from steadyrag.evaluation.intervals import Scores, difference, share
from steadyrag.files import digest, read_json, read_jsonl, write_json
from steadyrag.launch import processes
from steadyrag.report.table import aligned, points
from steadyrag.runner.resolve import resolve
from steadyrag.runs import Run, public_name

sys.path.append(str(Path(__file__).parents[1]))
import study

SETTINGS = {"passages_per_example": 3, "max_new_tokens": 48, "max_train_examples": 3000, "dev_fraction": 0.0}
ARMS: dict[str, dict[str, Any]] = {"default": {}, "sft": {"objective": "sft"}}
"""What each arm changes. NAME@0.5 is that arm's adapter at half its scale, which needs no training."""
MEASURES = (RETRIEVED, "fallback_real", "context_use", "update_following", "closed_book", "retention", "guesses")
UNTUNED, CUT_OFF = "untuned", "cut_off"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_PROMPT_WORDS, _TOKENS_A_WORD = 30, 1.5  # The question, titles and turns; Wikipedia's names and numbers.

Outcomes = dict[str, str]
"""By measure, a character for each question of the file: 1, 0, or a dash where the measure does not take it."""


def answered(rows: list[measures.Row], names: list[str]) -> dict[str, Any]:
    listed = [row for row in rows if row["condition"] == RETRIEVED]
    found = measures.scores(rows) | {CUT_OFF: {row["question_id"]: row["truncated"] for row in listed}}
    return {
        "words": fmean(len(row["prediction"].split()) for row in listed),
        "outcomes": {
            measure: "".join(str(int(found[measure][name])) if name in found[measure] else "-" for name in names)
            for measure in (*MEASURES, CUT_OFF)
        },
    }


def scores(outcomes: Outcomes, measure: str) -> Scores:
    return {str(place): int(mark) for place, mark in enumerate(outcomes[measure]) if mark != "-"}


def compared(before: Outcomes, after: Outcomes, sources: list[str]) -> dict[str, Any]:
    """Each measure and its paired change, and then the lists by source and where neither answer was cut off."""
    pairs = {measure: (scores(before, measure), scores(after, measure)) for measure in MEASURES}
    old, new = pairs[RETRIEVED]
    parts = {"neither cut off": [q for q in old if before[CUT_OFF][int(q)] == after[CUT_OFF][int(q)] == "0"]}
    parts |= {source: [q for q in old if sources[int(q)] == source] for source in sorted(set(sources) - {""})}
    pairs |= {
        f"{RETRIEVED}, {part}": ({q: old[q] for q in kept}, {q: new[q] for q in kept}) for part, kept in parts.items()
    }
    return {
        name: {UNTUNED: share(old.values()), "tuned": share(new.values()), "change": difference(old, new)}
        for name, (old, new) in pairs.items()
    }


def winner(arms: Mapping[str, Any]) -> str | None:
    """The most accurate on the lists, among the arms that did no clear harm."""
    gains = {
        name: arm["measures"][RETRIEVED]["change"]["value"]
        for name, arm in arms.items()
        if arm["decision"] != "harmful"
    }
    return max(gains, key=gains.__getitem__, default=None)


def scaled(adapter: Path, factor: float, folder: Path) -> None:
    config = read_json(shutil.copytree(adapter, folder, dirs_exist_ok=True) / "adapter_config.json")
    write_json(folder / "adapter_config.json", config | {"lora_alpha": config["lora_alpha"] * factor})


def tuned(arm: str, recipe: Recipe, options: argparse.Namespace) -> Recipe:
    """The recipe that measures an arm, which is trained first if need be."""
    name, _, factor = arm.partition("@")
    own = recipe.replace(output_dir=str(options.work_dir / arm))
    if factor:
        whole = tuned(name, recipe, options)
        folder = options.work_dir / "scaled" / arm
        processes.on_first(lambda: scaled(Path(whole.adapter or Run.of(whole).adapter), float(factor), folder))
        return own.replace(adapter=str(folder))
    if name in options.adapters:
        return own.replace(adapter=options.adapters[name])
    if name not in ARMS:
        raise SystemExit(f"The winner in {options.output} was trained elsewhere. Give --adapters {name}=FOLDER.")
    steadyrag.train(own := own.replace(**ARMS[name]))
    return own


def measure(arm: str, side: dict[str, Any], file: Path, recipe: Recipe) -> None:
    """Evaluate an arm on the questions of `file`, and add it to their `side` of the results."""
    recipe = recipe.replace(test_dataset_name=str(file))
    metrics: Any = steadyrag.eval(recipe)
    questions, rows = list(read_jsonl(file)), list(read_jsonl(Eval(recipe).folder / "predictions.jsonl"))
    names = [question["id"] for question in questions]
    before, after = (answered([row for row in rows if row["model"] == model], names) for model in ("base", "tuned"))
    sources = [str(question.get("metadata", {}).get("source", "")) for question in questions]
    trained = read_json(path) if (path := Run.of(recipe).train_results).is_file() else {}
    side[UNTUNED] = before
    side["arms"][arm] = {
        **{key: metrics[key] for key in ("decision", "reason", "floor", "ceiling")},
        **{key: trained.get(key) for key in ("examples", "tokens_computed", "train_runtime")},
        "measures": compared(before["outcomes"], after["outcomes"], sources),
        **after,
    }


def table(side: Mapping[str, Any], best: str | None) -> str:
    """As everywhere, `retention` is compared with the untuned model's when it is asked again in other words."""
    arms = side["arms"]
    shown = [
        arm["measures"] | {"retention": {UNTUNED: arm["floor"]["retention"], "change": arm["floor"]["difference"]}}
        for arm in arms.values()
    ]
    lines = [["", "n", UNTUNED, *arms], ["---", "--:", "--:", *["--:"] * len(arms)]]
    for name, found in shown[0].items():
        changes = (points(own[name]["change"], True, 1) for own in shown)
        lines.append([name, str(found["change"]["n"]), points(found[UNTUNED], decimals=1), *changes])
    if best in arms and len(arms) > 1:
        listed = {name: scores(arm["outcomes"], RETRIEVED) for name, arm in arms.items()}
        gaps = (points(difference(listed[best], own), True, 1) * (name != best) for name, own in listed.items())
        lines.append([f"{RETRIEVED}, minus {best}", str(len(listed[best])), "", *gaps])
    lines.append(["words in an answer", "", *(f"{each['words']:.1f}" for each in (side[UNTUNED], *arms.values()))])
    lines.append(["decision", "", "", *(arm["decision"] for arm in arms.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def with_remedies(name: str, results: dict[str, Any], recipe: Recipe, options: argparse.Namespace) -> None:
    """Add a side's table of remedies to the results, unless they hold it. `recipe` measured the winner on that side."""
    found, adapter = results.setdefault("remedies", {}), results["winner"]
    same = {"adapter": adapter, "lists": getattr(options, f"remedy_{name}_lists")}
    same |= {"remedies": options.remedies, "reranker": public_name(options.reranker)}
    if found.get(name, {}).get("settings") != same:
        if name == "dev" and "test" in found:
            raise SystemExit(f"{options.output} has tested the remedies of other settings. Give another --output.")
        sample = study_remedies.Sample(recipe, results[name], adapter, same["lists"])
        if name == "dev":
            asked = recipe.replace(remedies=options.remedies or None).remedies
            own = study_remedies.on_dev(sample, adapter, asked, options.reranker or None)
        else:
            best = found["dev"]["best"]
            keys = found["dev"]["arms"][best]["keys"]
            own = study_remedies.on_test(sample, adapter, best, keys, options.reranker)
        found[name] = {"settings": same, **own}
        study.save(options.output, results)
    print(f"\nremedies on {name}\n\n{study_remedies.table(found[name])}")


def planned(recipe: Recipe, options: argparse.Namespace, files: dict[str, Path]) -> str:
    """The memory is for the longest example that the recipe allows, and the hours are for a typical one."""
    gpus, memory = options.plan
    words = recipe.passages_per_example * options.passage_words + _PROMPT_WORDS
    typical = min(recipe.max_length, round(words * _TOKENS_A_WORD) + recipe.max_new_tokens)

    sizes = {side: sum(1 for _ in read_jsonl(file)) for side, file in files.items()}

    def hours(side: str, **changes: Any) -> dict[str, float]:
        caps = {"max_length": typical, "max_train_examples": recipe.max_train_examples or sizes["train"]}
        caps["max_test_questions"] = min(sizes[side], recipe.max_test_questions or sizes[side])
        return steadyrag.plan(recipe.replace(**caps | changes), gpus=gpus, gpu_memory=memory)["hours"]

    steps: dict[str, float] = {}
    for arm in sorted({arm.partition("@")[0] for arm in options.arms} - {*options.adapters}):
        steps |= {f"{stage} {arm}": n for stage, n in hours("dev", **ARMS[arm]).items() if stage != "eval"}
    steps["evaluate on dev"] = len({*options.arms, *options.adapters}) * hours("dev")["eval"]
    if options.final:
        steps["evaluate on test"] = (1 + len(options.adapters)) * hours("test")["eval"]
    rows = [["", "hours"], *([step, f"{n:.2f}"] for step, n in (steps | {"all": sum(steps.values())}).items())]
    fitting = describe(steadyrag.plan(recipe, gpus=gpus, gpu_memory=memory), gpus, memory).rpartition("\n\n")[2]
    basis = f"That is for examples of {typical} tokens, at an H100's rates for an 8B model scaled by the model's size."
    return f"{aligned(rows)}\n\n{basis}\n{fitting}"


def arguments() -> tuple[argparse.Namespace, Recipe]:
    parser = study.parser(__doc__, "real_lists", dataset=False, model=False)
    parser.add_argument("--train", required=True, help="questions with really retrieved lists, the best passage first")
    parser.add_argument("--gold", help="further training questions, each with a passage that holds its answer")
    parser.add_argument("--dev", required=True, help="lists to pick an arm on")
    parser.add_argument("--test", help="lists that nothing is picked on. They are kept out of training")
    parser.add_argument("--final", action="store_true", help="measure the winner and the --adapters on --test")
    parser.add_argument("--arms", nargs="*", default=["default", "default@0.5", "sft"])
    parser.add_argument("--adapters", nargs="*", default=[], metavar="NAME=FOLDER", help="arms trained elsewhere")
    parser.add_argument("--remedies", nargs="*", metavar="NAME", help="measure these remedies, or with no name, all")
    parser.add_argument("--reranker", default=RERANKER, help="the remedy's cross-encoder, or '' for none")
    for side in ("dev", "test"):
        parser.add_argument(f"--remedy_{side}_lists", type=int, help=f"try the remedies on a sample of --{side}")
    parser.add_argument("--passage_words", type=int, default=50)
    parser.add_argument("--held_out_lists", type=int, default=280, help="lists of --train that join --dev")
    parser.add_argument("--plan", nargs=2, type=int, metavar=("GPUS", "GB"), help="only estimate the hours")
    options, recipe = study.with_recipe(parser, SETTINGS | {"dataset_name": "train.jsonl"})
    options.adapters = dict(given.split("=", 1) for given in options.adapters)
    if unknown := {arm.partition("@")[0] for arm in options.arms} - {*ARMS, *options.adapters}:
        parser.error(f"There is no arm {min(unknown)}. Choose among {', '.join(ARMS)}, or give --adapters.")
    if options.final and not options.test:
        parser.error("--final needs --test.")
    return options, recipe


def main() -> None:
    options, recipe = arguments()
    folder = options.work_dir / "questions"
    processes.on_first(lambda: study_data.write(options, recipe.passages_per_example, folder))
    files = {name: folder / f"{name}.jsonl" for name in ("train", "dev", "test")}
    recipe = recipe.replace(dataset_name=str(files["train"]), test_dataset_name=str(files["dev"]))
    if options.plan:
        processes.on_first(lambda: print(planned(recipe, options, files)))
        return
    results = read_json(options.output) if options.output.is_file() else {}
    stated = {
        key: value for key, value in recipe.to_dict().items() if key in ("model_name_or_path", "dtype", *SETTINGS)
    }
    stated |= {"model_name_or_path": Path(recipe.model_name_or_path).name, "grader": GRADER_VERSION}

    def compare(name: str, arms: list[str]) -> None:
        same = stated | {"questions": digest([*read_jsonl(files[name])])}
        side = results.setdefault(name, {"settings": same, "arms": {}})
        if side["settings"] != same:
            raise SystemExit(f"{options.output} is of other questions or settings. Give another --output.")
        for arm in (arm for arm in arms if arm not in side["arms"]):
            measure(arm, side, files[name], tuned(arm, recipe, options))
            results["winner"] = winner(results["dev"]["arms"])
            processes.on_first(lambda: study.save(options.output, results))
        processes.on_first(lambda: print(f"\n{name}\n\n{table(side, results['winner'])}"))
        if options.remedies is not None and results["winner"]:
            own = tuned(results["winner"], recipe, options).replace(test_dataset_name=str(files[name]))
            own = resolve(own, Eval).recipe
            processes.on_first(lambda: with_remedies(name, results, own, options))

    compare("dev", [*options.arms, *options.adapters])
    if not results["winner"]:
        processes.on_first(lambda: print("\nEvery arm is harmful, so none goes on to the remedies or the test lists."))
    elif options.final:
        compare("test", [results["winner"], *options.adapters])


if __name__ == "__main__":
    main()
