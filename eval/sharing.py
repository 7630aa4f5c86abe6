"""Does sharing contexts cost quality? Trains on the same examples with and without it, and pairs the four measures.

    python eval/sharing.py trex.jsonl

The same command resumes. A group size of 1 is a context built for each question.
"""

import studies

import steadyrag
from steadyrag.evaluation import measures
from steadyrag.report.table import aligned, points


def main() -> None:
    parser = studies.parser(__doc__, "sharing")
    parser.add_argument("--examples", type=int, default=720)
    parser.add_argument("--group_sizes", type=int, nargs="+", default=[16])
    parser.add_argument("--seed", type=int, default=42)
    arguments = parser.parse_args()

    scores, tokens = {}, {}
    for size in [*arguments.group_sizes, 1]:
        recipe = steadyrag.Recipe(
            output_dir=str(arguments.work_dir / f"seed-{arguments.seed}-groups-of-{size}"),
            model_name_or_path=arguments.model,
            dataset_name=arguments.dataset,
            method="zero_rag",
            passages_per_example=5,
            share_contexts=size > 1,
            questions_per_context=size,
            seed=arguments.seed,
            max_train_examples=arguments.examples,
            test_fraction=0.45,
            max_new_tokens=24,
            learning_rate=5e-4,
            per_device_train_batch_size=24,
            max_batch_tokens=1024,
        )
        tokens[size] = steadyrag.train(recipe)["tokens_computed"]
        scores[size] = studies.Exam.of(recipe, 500, regroup=False).scores(recipe)

    results = {
        size: {
            "tokens_computed": tokens[size],
            "measures": measures.estimates(scores[size]),
            "against_unshared": measures.differences(scores[1], scores[size]) if size > 1 else {},
        }
        for size in sorted(scores)
    }
    studies.save(arguments.output, {"model": arguments.model, "examples": arguments.examples, "group_sizes": results})
    rows = [["group size", *measures.FOUR]]
    for size in sorted(scores):
        rows.append([str(size), *map(points, measures.estimates(scores[size]).values())])
        if size > 1:
            rows.append(
                ["  change", *(points(d, True) for d in measures.differences(scores[1], scores[size]).values())]
            )
    print(aligned(rows))


if __name__ == "__main__":
    main()
