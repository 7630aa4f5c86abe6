"""The four methods under equal terms, with two controls, and how far the result carries over.

    python eval/methods.py trex.jsonl --larger_model HuggingFaceTB/SmolLM2-360M-Instruct \\
        --other_sets sciq-validation.csv popqa-retrieved-500.jsonl

Every method gets the same examples count, answer style, LoRA and choice of learning rates. Its rate is the one with
the best mean of the four measures on the development questions, with the first seed. The same command resumes.
With --tables, it only prints the tables and draws the plot, from the results in --output.
"""

import argparse
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import studies

import steadyrag
from steadyrag import Recipe
from steadyrag.evaluation import drift, measures
from steadyrag.evaluation.intervals import RESAMPLES, Estimate, Scores, mean
from steadyrag.evaluation.measures import FOUR
from steadyrag.files import read_json
from steadyrag.models.answering import LocalModel
from steadyrag.models.chat import Chat
from steadyrag.report import plots
from steadyrag.report.table import points
from steadyrag.runs import Run, public_name

METHODS = ("plain", "raft", "zero_rag", "steady")
_ON_DEV = 150  # known development questions at most, and as many others
CARRIED = ("zero_rag", "steady")
ABLATIONS: dict[str, dict[str, Any]] = {
    "no_known_share": {"known_share": 0.0},
    "no_counterfactual": {"mix": {"relevant": 0.5, "noise": 0.3, "none": 0.2}},
    "more_relevant": {"mix": {"relevant": 0.42, "noise": 0.25, "none": 0.08, "counterfactual": 0.25}},
    "random_distractors": {"distractors": "random"},
    "short_answers": {"answer_style": "short"},
    "all_linear": {"lora_target_modules": "all-linear", "lora_r": 16, "lora_alpha": 32, "learning_rate": 5e-4},
}
"""Changes to `steady`, each measured on the development questions with the first seed."""
PLOT = Path(__file__).parents[1] / "docs" / "methods.png"

Shares = dict[str, dict[str, float]]
"""By measure and question, the share of the seeds that got it right."""


def recipe_of(options: argparse.Namespace, method: str, rate: float, seed: int, model: str | None = None) -> Recipe:
    model = model or options.model
    return Recipe(
        output_dir=str(options.work_dir / f"{Path(model).name}-{method}-{rate:g}-{seed}"),
        model_name_or_path=model,
        dtype=options.dtype,
        dataset_name=options.dataset,
        test_fraction=0.42,
        dev_fraction=0.2,
        max_new_tokens=24,
        max_train_examples=options.examples if model == options.model else options.larger_examples,
        method=method,
        answer_style="own",
        lora_target_modules=options.modules,
        lora_r=32,
        lora_alpha=64,
        learning_rate=rate,
        per_device_train_batch_size=24,
        max_batch_tokens=1024,
        seed=seed,
    )


def ask_base(recipe: Recipe) -> None:
    studies.Exam.of(recipe, 1, 1)


def trained(recipe: Recipe, questions: int) -> dict[str, Scores]:
    steadyrag.train(recipe)
    return studies.Exam.of(recipe, questions, questions).scores(recipe)


def controls(recipe: Recipe, questions: int) -> dict[str, dict[str, Scores]]:
    exam = studies.Exam.of(recipe, questions, questions)
    commonest = measures.scores(exam.examiner.commonest_answer(exam.known))
    told = recipe.prompt.told_to_ignore_noise()
    return {
        "base": exam.scores(recipe, tuned=False),
        "base, told to ignore noise": exam.scores(recipe.replace(system_prompt=told.system_prompt), tuned=False),
        "commonest answer": {name: commonest[name] for name in FOUR},
    }


def collateral(recipe: Recipe) -> dict[str, Any]:
    chat = Chat.load(recipe)
    before = drift.sample(LocalModel(recipe, chat))
    moved = drift.drift(before, drift.sample(LocalModel(recipe, chat, Run.of(recipe).adapter), before))
    return {name: moved[name] for name in ("added_loss", "same_reply")}


def carried(recipes: dict[str, Recipe], count: int, test_set: str | None) -> dict[str, Any]:
    """The base model and each adapter on the first `count` questions of a set."""
    for recipe in recipes.values():
        if not Run.of(recipe).adapter.is_dir():  # Other jobs may be reading a finished one.
            steadyrag.train(recipe)
    recipes = {
        name: recipe.replace(test_dataset_name=test_set, max_test_questions=count, max_length=512)
        for name, recipe in recipes.items()
    }
    exam = studies.Exam.of(recipes["steady"], count)
    # With a retriever's own lists, those are the test of reading.
    names = ("retention", "fallback", "as_retrieved") if exam.examiner.cases.examples["as_retrieved"] else FOUR
    scores = {"base": exam.scores(recipes["steady"], False, names)}
    scores |= {name: exam.scores(recipe, True, names) for name, recipe in recipes.items()}
    lead = measures.differences(scores["zero_rag"], scores["steady"])
    return {name: measures.estimates(found) for name, found in scores.items()} | {"steady − zero_rag": lead}


def pooled(seeds: Sequence[dict[str, Scores]]) -> Shares:
    return {name: {q: sum(each[name][q] for each in seeds) / len(seeds) for q in seeds[0][name]} for name in FOUR}


def lead_of_lowest(ours: Shares, theirs: Shares) -> Estimate:
    """Our lowest measure minus their lowest, with each found anew in every resample of the questions."""
    questions = sorted({question for name in FOUR for question in ours[name]})
    draws = np.random.default_rng(0).multinomial(len(questions), np.full(len(questions), 1 / len(questions)), RESAMPLES)
    weights = np.vstack([np.ones(len(questions)), draws])

    def lowest(shares: Shares) -> Any:
        table = np.array([[shares[name].get(question, np.nan) for name in FOUR] for question in questions])
        return (weights @ np.nan_to_num(table) / (weights @ ~np.isnan(table))).min(1)

    value, *resampled = lowest(ours) - lowest(theirs)
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return Estimate(value=float(value), low=low, high=high, n=len(questions))


def study(options: argparse.Namespace, pool: ProcessPoolExecutor) -> dict[str, Any]:
    first, results = options.seeds[0], {}
    # Once, before the jobs: two that asked the base model at the same time could break a tie differently.
    sides = [recipe_of(options, "steady", 1.0, first).replace(eval_split=side) for side in ("test", "dev")]
    asking = [pool.submit(ask_base, side) for side in sides]
    asking[1].result()
    tried = {
        (method, rate): pool.submit(trained, recipe_of(options, method, rate, first).replace(eval_split="dev"), _ON_DEV)
        for method in METHODS
        for rate in options.rates
    }
    asking[0].result()
    on_dev = {key: measures.estimates(job.result()) for key, job in tried.items()}
    rates = {m: max(options.rates, key=lambda r: sum(e["value"] or 0 for e in on_dev[m, r].values())) for m in METHODS}
    recipes = {m: [recipe_of(options, m, rates[m], seed) for seed in options.seeds] for m in METHODS}
    jobs = {m: [pool.submit(trained, recipe, options.questions) for recipe in recipes[m]] for m in METHODS}
    untuned = pool.submit(controls, recipes["steady"][0], options.questions)
    scores = {method: [job.result() for job in own] for method, own in jobs.items()}
    moved = {method: pool.submit(collateral, recipes[method][0]) for method in METHODS}
    sets = {name: ({m: recipes[m][0] for m in CARRIED}, name) for name in options.other_sets}
    if larger := options.larger_model:
        sets = {larger: ({m: recipe_of(options, m, rates[m], first, larger) for m in CARRIED}, None), **sets}
    carrying = {name: pool.submit(carried, own, options.carried, test) for name, (own, test) in sets.items()}
    steady = recipes["steady"][0].replace(eval_split="dev")
    changed = {
        name: steady.replace(output_dir=f"{steady.output_dir}-{name}", **ABLATIONS[name]) for name in options.ablations
    }
    ablated = {name: pool.submit(trained, recipe, _ON_DEV) for name, recipe in changed.items()}

    shares = {method: pooled(own) for method, own in scores.items()}
    for method, own in shares.items():
        behind = {name: mean([shares["steady"][name][q] - value for q, value in own[name].items()]) for name in FOUR}
        results[method] = {
            "learning_rate": rates[method],
            "development": {f"{rate:g}": on_dev[method, rate] for rate in options.rates},
            "measures": {name: mean(own[name].values()) for name in FOUR},
            "by_seed": {name: [mean(seed[name].values())["value"] for seed in scores[method]] for name in FOUR},
            "steady_minus_this": behind | {"lowest": lead_of_lowest(shares["steady"], own)},
            "drift": moved[method].result(),
        }
    return {
        "methods": results,
        "controls": {name: measures.estimates(found) for name, found in untuned.result().items()},
        "ablations": {
            name: measures.differences(tried["steady", rates["steady"]].result(), job.result())
            for name, job in ablated.items()
        },
        "carry_over": {public_name(name): job.result() for name, job in carrying.items()},
    }


def show(results: dict[str, Any]) -> None:
    def markdown(title: str, rows: dict[str, dict[str, Any]]) -> None:
        names = list(next(iter(rows.values())))
        lines = [[title, *(f"`{name}`" for name in names)], ["---", *["--:"] * len(names)]]
        lines += [[row, *(points(own[name], "−" in row) for name in names)] for row, own in rows.items()]
        lines.append(["n", *(str(each["n"]) for each in next(iter(rows.values())).values())])
        print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n")

    methods = results["methods"]
    markdown("", results["controls"] | {f"`{name}`": own["measures"] for name, own in methods.items()})
    markdown("paired", {f"`steady` − `{name}`": methods[name]["steady_minus_this"] for name in METHODS[:-1]})
    if results["ablations"]:
        markdown("paired", {f"{name} − `steady`": own for name, own in results["ablations"].items()})
    for name, rows in results["carry_over"].items():
        markdown(name, rows)
    series = {"base": results["controls"]["base"]} | {name: own["measures"] for name, own in methods.items()}
    plots.save(plots.bars(series, FOUR), PLOT)


def main() -> None:
    parser = studies.parser(__doc__, "methods")
    parser.add_argument("--examples", type=int, default=720)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--rates", type=float, nargs="+", default=[1.5e-3, 4e-3])
    parser.add_argument("--modules", nargs="+", default=["q_proj", "k_proj"])
    parser.add_argument("--questions", type=int, default=250, help="known test questions, and as many others")
    parser.add_argument("--larger_model")
    parser.add_argument("--larger_examples", type=int, default=360)
    parser.add_argument("--ablations", nargs="+", default=[], choices=ABLATIONS)
    parser.add_argument("--other_sets", nargs="+", default=[])
    parser.add_argument("--carried", type=int, default=200, help="questions for each test of carry-over")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; on a CPU, also set OMP_NUM_THREADS=1")
    parser.add_argument("--tables", action="store_true")
    options = parser.parse_args()
    if not options.tables:
        with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
            studies.save(options.output, study(options, pool))
    show(read_json(options.output))


if __name__ == "__main__":
    main()
