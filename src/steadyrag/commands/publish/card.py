"""The model card: metadata for the Hub, the decision and the results, the prompt, and code that uses the model."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from huggingface_hub import EvalResult, ModelCardData

from steadyrag.commands.publish import servers
from steadyrag.commands.publish.licences import Licence
from steadyrag.commands.publish.privacy import LOCAL_DATA
from steadyrag.conditions import all_measures
from steadyrag.evaluation.measures import FOUR
from steadyrag.prompts import LOGGED_SYSTEM_PROMPT, Prompt
from steadyrag.remedies.lists import in_words, list_keys
from steadyrag.report.table import bound_of, headline_measures, note, points, shown, standing


def _fenced(text: str) -> str:
    """A code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


@dataclass(frozen=True)
class Card:
    location: str
    """The repository's id, or the name of the exported folder."""
    recipe: Mapping[str, Any]
    """Its public keys only."""
    base_is_on_hub: bool
    merged: bool
    licence: Licence
    results: Mapping[str, Any] | None
    harm: str | None
    """For an adapter that is published by force, why it is harmful."""
    holds_prompt: bool
    """Whether the chat template renders `documents`."""
    ends_on_eos: bool
    is_logged: bool = False
    """Whether it was trained on logged requests, of which nothing is published."""
    has_tools: bool = False
    on_hub: bool = False
    gguf: bool = False
    size: int | None = None
    """The bytes of the whole model's weights."""

    @property
    def name(self) -> str:
        return re.sub(r"[^\w.-]+", "-", self.location.rpartition("/")[2])

    @property
    def folder(self) -> str:
        return self.name if self.on_hub else self.location

    @property
    def takes_requests(self) -> bool:
        """Whether only the assistant's own requests give the trained prompt."""
        return self.is_logged and not self.holds_prompt

    @property
    def takes_system(self) -> bool:
        """Whether the prompt shows the system message that a request brings."""
        return Prompt(self.recipe["system_prompt"], self.recipe["prompt_template"]).shows("system_message")

    def text(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters |= {"fenced": _fenced, "points": points, "literal": repr, "quoted": shlex.quote}
        environment.filters |= {"standing": standing, "bound_of": bound_of, "note": note}
        headline = headline_measures(self.results) if self.results else []
        over_logged = Prompt(self.recipe["system_prompt"]).over_logged
        return environment.get_template("card.md.jinja").render(
            card=self,
            recipe=self.recipe,
            results=self.results and shown(self.results),
            metadata=self._metadata().to_yaml(),
            measures={name: all_measures()[name].meaning for name in headline},
            remedy=(own := list_keys(self.recipe).remedy) and in_words(own),
            local_data=LOCAL_DATA,
            own_system=None if over_logged == LOGGED_SYSTEM_PROMPT else over_logged,
            vllm=servers.vllm(self.recipe, self.folder, self.merged, self.size, self.ends_on_eos),
            llama_server=servers.llama_server(self.recipe, self.folder, self.merged),
        )

    def _metadata(self) -> ModelCardData:
        dataset = self.recipe["dataset_name"]
        declared: dict[str, Any] = dict(self.licence.metadata)
        if self.base_is_on_hub:
            declared["base_model"] = self.recipe["model_name_or_path"]
            declared["base_model_relation"] = "finetune" if self.merged else "adapter"
        return ModelCardData(
            model_name=self.name,
            library_name="transformers" if self.merged else "peft",
            pipeline_tag="text-generation",
            tags=["steadyrag", "rag", "lora"],
            datasets=[dataset] if "/" in dataset else None,
            eval_results=self._measured() or None,
            **declared,
        )

    def _measured(self) -> list[EvalResult]:
        if self.results is None:
            return []
        tuned = self.results["models"]["tuned"]
        dataset = self.recipe["test_dataset_name"] or self.recipe["dataset_name"]
        return [
            EvalResult(
                task_type="question-answering",
                dataset_type=dataset,
                dataset_name=f"{dataset}, held out by steadyrag",
                dataset_config=self.recipe["dataset_config"],
                metric_type=name,
                metric_name=name,
                metric_value=round(tuned[name]["value"], 4),
                metric_args={"n": tuned[name]["n"]},
            )
            for name in dict.fromkeys([*FOUR, *headline_measures(self.results)])
            if tuned[name]["value"] is not None  # A measure over no questions has no number.
        ]
