"""A diagnosis in plain words: what was found, and what to do next. Every sentence follows from the metrics."""

from collections.abc import Mapping
from typing import Any, Literal

from steadyrag.evaluation.decision import ENOUGH
from steadyrag.evaluation.verdict import about_grading
from steadyrag.remedies.lists import in_words

Metrics = Mapping[str, Any]

WORTH_A_RUN = 0.02
"""A headroom under this is not worth training for, however sure it is."""
SMALL = 0.05
"""Tuning wins only a part of the headroom, so one that is surely under this leaves little."""
MOST_DOUBTFUL = 0.2
"""Noise cannot be removed from a list in which it cannot be told. With a larger share of those, headroom is too low."""


def _is_blind(metrics: Metrics) -> bool:
    return bool(metrics["questions"]["doubtful_lists"] > MOST_DOUBTFUL * metrics["headroom"]["n"])


def _count(estimate: Mapping[str, Any]) -> int:
    return round((estimate["value"] or 0) * estimate["n"])


def _change(estimate: Mapping[str, Any]) -> str:
    value, low, high = (100 * estimate[part] for part in ("value", "low", "high"))
    return f"{value:+z.1f} points (95% interval {low:+z.1f} to {high:+z.1f})"


def _room(metrics: Metrics) -> Any:
    """The headroom that is left for tuning, once the remedy that is advised has had its part."""
    best = metrics["best_remedy"]
    return metrics["remedies"][best]["headroom_left"] if best else metrics["headroom"]


def outlook(metrics: Metrics) -> Literal["may_help", "unlikely_to_help", "unclear"]:
    """Whether tuning against noise can pay, going by what the base model gains when the noise is taken away."""
    room = _room(metrics)
    if room["n"] < ENOUGH:
        return "unclear"
    if room["low"] > 0 and room["value"] >= WORTH_A_RUN:
        return "may_help"
    return "unlikely_to_help" if room["high"] < SMALL and not _is_blind(metrics) else "unclear"


def finding(metrics: Metrics) -> str:
    base = metrics["models"]["base"]
    if not base["as_retrieved"]["n"]:
        cause = "could be graded" if metrics["questions"]["with_answers"] else "has a gold answer"
        found = [f"No question {cause}, so accuracy cannot be measured."]
        said = {
            "changed": "The retrieved passages change {:.0%} of the model's answers.",
            "memory_agreement": "Under irrelevant passages, {:.0%} of its answers stay what they are without passages.",
            "grounded": "The retrieved passages support {:.0%} of what it claims over them.",
        }
        return " ".join(found + [text.format(base[m]["value"]) for m, text in said.items() if base.get(m, {}).get("n")])
    fixed, broken = base["fixed"], base["broken"]
    if not base["closed_book"]["n"]:  # The judge may have graded none of those.
        return f"The model is right {base['as_retrieved']['value']:.0%} of the time with the retrieved passages."
    return (
        f"The model is right {base['closed_book']['value']:.0%} of the time alone, and "
        f"{base['as_retrieved']['value']:.0%} with the retrieved passages. They fix {_count(fixed)} of the "
        f"{fixed['n']} answers that it gets wrong alone, and break {_count(broken)} of the {broken['n']} that it gets "
        "right."
    )


def advice(metrics: Metrics) -> list[str]:
    """First whatever limits the figures, then what they say to do."""
    if not metrics["headroom"]["n"]:
        mend = "To learn whether retrieval helps or harms, give `answers` to a few hundred questions, drawn at random."
        return [
            *_cautions(metrics),
            *([] if metrics["questions"]["with_answers"] else [mend]),
            *_on_the_adapter(metrics),
        ]
    fixes = *_on_remedies(metrics), _on_tuning(metrics), *_on_the_adapter(metrics)
    return [*_cautions(metrics), *_on_the_loss(metrics), *_on_the_scores(metrics), *fixes]


def _cautions(metrics: Metrics) -> list[str]:
    counts, run, found = metrics["questions"], metrics["run"], []
    if remedy := run.get("remedy"):
        found.append(f"The {'tuned ' * bool(run['adapter'])}model was measured behind the recipe's remedy: {remedy}.")
    if searched := counts["lists"].get("own_passages"):
        found.append(
            f"The file has no retrieved lists, so those of its {searched} questions were searched for among its own "
            "passages. A real retriever does worse: give its lists as `passages`, or give a `corpus`."
        )
    if empty := counts["empty_lists"]:
        found.append(f"{empty} questions have an empty list, and are counted as the retriever's misses.")
    if shortened := counts["contexts"].get("retrieval_lists_shortened"):
        found.append(f"{shortened} lists were shortened to fit `max_length`, {run['max_length']}. Raise it if you can.")
    if too_long := counts["left_out"].get("as_retrieved", {}).get("too_long"):
        found.append(f"{too_long} questions are left out, since they do not fit `max_length` however they are cut.")
    if told := counts["left_out"].get("as_retrieved", {}).get("answer_in_history"):
        found.append(f"{told} questions are left out, since an earlier turn gives their answer.")
    if talks := counts["contexts"].get("conversations_shortened"):
        found.append(f"{talks} conversations lost their oldest turns to `max_length`, {run['max_length']}.")
    if failed := sum(counts["failed_replies"].values()):
        found.append(f"{failed} replies failed and are left out; the same command asks for them again.")
    if (cut := metrics["breakdowns"]["base"]["style"]["truncated_rate"]) > 0.2:
        found.append(
            f"{cut:.0%} of the answers over passages were cut off at `max_new_tokens`, {run['max_new_tokens']}. "
            "Raise it if the model needs more room to get to its answer."
        )
    return found + about_grading(counts)


def _on_the_loss(metrics: Metrics) -> list[str]:
    loss, gain = metrics["loss"]["base"], metrics["retrieval_gain"]["base"]
    if gain["n"] < ENOUGH:
        return []
    found = []
    if gain["high"] < 0:
        best = metrics["best_remedy"]
        is_mended = best and metrics["remedies"][best]["change"]["value"] > -gain["value"]
        mend = "" if is_mended else " Answer without passages, or let `steadyrag route` learn when to retrieve."
        found.append(f"Retrieval does more harm than good here, by {_change(gain)}.{mend}")
    counts = {cause: _count(each) for cause, each in loss.items()}
    largest = max(counts, key=counts.__getitem__)
    lead = f"The largest loss, {counts[largest]} of the {sum(counts.values())} wrong answers, is"
    mended = metrics["mended_by_clean_view"].get(largest, 0)
    said = {
        "missed": f"{lead} that the list holds no evidence. Only a better retriever or corpus can win those.",
        "misread": (
            f"{lead} that the model misreads evidence that is in the list. It gets {mended} of those right once the "
            "noise is removed; the others need a better prompt or a stronger model."
        ),
        "talked_out": f"{lead} that the passages talk the model out of what it knows.",
        "cut_off": f"{lead} that the evidence was cut off. Raise `max_length`, or retrieve fewer passages.",
        "unclear": f"{lead} on lists that may or may not hold evidence. Label the passages `relevant` to find out.",
    }
    return [*found, said[largest]] if counts[largest] else found


def _on_the_scores(metrics: Metrics) -> list[str]:
    if not metrics["remedies"]:
        return []
    lists = metrics["lists"]
    if not (kind := lists["score_kind"]):
        mend = "To try one, give each passage its `score`, or name a `reranker`."
        is_reranked = any(own["keys"].get("reranker") for own in metrics["remedies"].values())
        return [] if is_reranked else [f"No passage has a score, so there is nothing to set a threshold on. {mend}"]
    found = f"A passage's score is read as a {kind}: {'lower' if kind == 'distance' else 'higher'} is better."
    if lists["scores_tell_evidence"] is False:
        found += " But the scores do not clearly tell evidence from noise."
    if lacking := lists["partly_scored"] + lists["unscored"]:
        found += f" {lacking} lists lack some or all of their scores, and keep every passage that has none."
    return [found]


def _on_remedies(metrics: Metrics) -> list[str]:
    remedies, best = metrics["remedies"], metrics["best_remedy"]
    if not best:
        is_said = remedies and metrics["headroom"]["n"] >= ENOUGH
        return ["None of the remedies that were tried clearly helps."] if is_said else []
    own = remedies[best]
    step, saved = in_words(own["keys"]), own["tokens_saved"]
    cost = f", and {abs(saved):.0%} {'fewer' if saved > 0 else 'more'} prompt tokens" if abs(saved) >= 0.005 else ""
    others = ", ".join(f"`{name}`" for name, each in remedies.items() if each["helps"] and name != best)
    also = f" These help too, but gain less or cost more: {others}." if others else ""
    return [f"{step[0].upper()}{step[1:]}: {_change(own['change'])}{cost}. That needs no training.{also}"]


def _on_tuning(metrics: Metrics) -> str:
    room = _room(metrics)
    lead = "After that, removing all the noise" if metrics["best_remedy"] else "Removing all the noise from the lists"
    measured = f"{lead} changes accuracy by {_change(room)}"
    if room["n"] < ENOUGH:
        return f"{room['n']} graded questions are too few to say whether tuning would help. Give a few hundred."
    if _is_blind(metrics) and outlook(metrics) == "unclear":
        doubtful, lists = metrics["questions"]["doubtful_lists"], metrics["headroom"]["n"]
        return (
            f"In {doubtful} of the {lists} lists, evidence cannot be told from "
            "noise, so the figures do not say whether tuning would help. Label the passages `relevant`."
        )
    return {
        "may_help": (
            f"{measured}, and that is the most that denoising can gain. Tuning is worth a try, but it may win only "
            "a small part of that. Let `steadyrag run` measure it on a few thousand examples before a long job."
        ),
        "unlikely_to_help": f"{measured}, so noise costs this model little, and tuning is unlikely to help you.",
        "unclear": f"{measured}, which does not settle whether tuning would help. Diagnose more questions first.",
    }[outlook(metrics)]


def _on_the_adapter(metrics: Metrics) -> list[str]:
    found = []
    for name, subject in (("as_retrieved", "With the retrieved passages"), ("closed_book", "Alone")):
        if (change := metrics["differences"].get(name)) and change["n"]:
            way = "better" if change["low"] > 0 else "worse" if change["high"] < 0 else "not clearly different"
            said = f"the model with the adapter is {way}"
            if change["n"] < ENOUGH:
                said = "there are too few questions to judge the adapter"
            found.append(f"{subject}, {said}: {_change(change)}.")
    if seen := metrics["questions"]["trained_on"]:
        found.append(
            f"The adapter was trained on the text, subject or evidence of {seen} of these questions, so its figures "
            "flatter it. `steadyrag eval` measures it on held-out questions."
        )
    return found
