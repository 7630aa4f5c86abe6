"""The presets that `method` and `remedies` name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Distractors = Literal["random", "bm25", "dense", "retrieved", "model"]
TrainingDistractors = Literal[Distractors, "auto"]
Objective = Literal["sft", "distil"]
NoiseTarget = Literal["gold", "own", "abstain"]


@dataclass(frozen=True)
class Method:
    """What a training mix is made of. The shares in `mix` sum to one."""

    mix: Mapping[str, float]
    distractors: TrainingDistractors
    noise_target: NoiseTarget
    known_share: float = 0.0
    near_miss_share: float = 0.0
    objective: Objective = "distil"
    """Where a recipe has no teacher, its default is `sft`."""


METHODS = {
    "plain": Method({"relevant": 1.0}, "bm25", "gold"),
    "raft": Method({"relevant": 0.8, "noise": 0.2}, "random", "gold"),
    "zero_rag": Method({"relevant": 1 / 3, "noise": 1 / 3, "none": 1 / 3}, "random", "gold"),
    "steady": Method({"relevant": 0.25, "noise": 0.3, "none": 0.2, "counterfactual": 0.25}, "bm25", "own", 0.8),
    "denoise": Method({"relevant": 0.55, "noise": 0.2, "none": 0.08, "counterfactual": 0.17}, "auto", "own", 0.8, 0.5),
}
METHOD_KEYS = ("mix", "distractors", "noise_target", "known_share", "near_miss_share", "objective")

PROMPTED = "prompted"
REMEDIES = ("fewer", "threshold", "order", PROMPTED, "reranker")
