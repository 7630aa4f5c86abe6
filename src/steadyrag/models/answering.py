"""Gets a model's greedy answers, from the cache where it can. Every stage that needs an answer asks here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from peft import PeftModel

from steadyrag.files import digest, digest_path
from steadyrag.models import hub, loading, processes
from steadyrag.models.cache import Cache
from steadyrag.models.chat import Chat, Encoded
from steadyrag.models.decoding import decode
from steadyrag.models.likelihood import log_likelihoods
from steadyrag.progress import progress
from steadyrag.prompts import Message
from steadyrag.recipe import Recipe

Prompts = Sequence[Sequence[Message]]


@dataclass(frozen=True)
class Answer:
    text: str
    truncated: bool
    """Whether it was cut off by `max_new_tokens`."""


class Generator(Protocol):
    @property
    def identity(self) -> Any:
        """All that decides the answers but the prompt, as JSON. None turns caching off."""

    def generate(self, prompts: Prompts) -> Iterator[dict[int, Answer]]:
        """Answers by the index of their prompt, in any order, as they are finished."""


class LocalModel:
    """The base model, or the base model with an adapter. Weights are loaded only if an answer is not in the cache."""

    def __init__(self, recipe: Recipe, chat: Chat, adapter: Path | None = None, *, loaded: Any = None) -> None:
        """`loaded` is a model in the middle of training: it is used as it is, and nothing is cached."""
        self.recipe, self.chat, self.adapter = recipe, chat, adapter
        self._loaded = loaded

    @cached_property
    def model(self) -> Any:
        if self._loaded is not None:
            return self._loaded
        model = loading.load_for_answering(self.recipe)
        return PeftModel.from_pretrained(model, str(self.adapter)).eval() if self.adapter else model

    def unload(self) -> None:
        if self.__dict__.pop("model", None) is not None:
            loading.release_memory()

    @cached_property
    def identity(self) -> Any:
        if self._loaded is not None:
            return None
        recipe = self.recipe
        adapter = self.adapter and [digest_path(file) for file in sorted(self.adapter.glob("adapter_*"))]
        precision = str(loading.pick_dtype(recipe)), recipe.load_in_4bit
        template = self.chat.tokenizer.chat_template
        return [hub.weights_identity(recipe), adapter, precision, template, recipe.max_new_tokens]

    def generate(self, prompts: Prompts) -> Iterator[dict[int, Answer]]:
        recipe, tokenizer = self.recipe, self.chat.tokenizer
        configured = self.model.generation_config.eos_token_id
        stops = {self.chat.end_of_turn, tokenizer.eos_token_id}
        stops |= {configured} if isinstance(configured, int) else set(configured or ())
        ids = self.chat.encode_prompts(prompts)
        mend = "Lower `max_cache_tokens` or `max_batch_tokens`; the answers so far are kept."
        with loading.explaining_full_memory("answering", mend):
            for batch in decode(self.model, ids, stops, recipe):
                yield {index: self._read(tokens, stops) for index, tokens in batch.items()}

    def _read(self, tokens: list[int], stops: set[int]) -> Answer:
        ended = tokens[-1] in stops
        text = self.chat.tokenizer.decode(tokens[:-1] if ended else tokens, skip_special_tokens=True)
        return Answer(text.strip(), not ended)

    def log_likelihoods(self, examples: Sequence[Encoded]) -> list[float]:
        """log P(completion | prompt) of each example, cached like answers."""
        cache = self._likelihoods
        keys = [digest([list(example.ids), example.prompt_length]) for example in examples]
        if missing := {key: example for key, example in zip(keys, examples, strict=True) if key not in cache.values}:
            scores = log_likelihoods(self.model, list(missing.values()), self.recipe.max_batch_tokens)
            cache.add(dict(zip(missing, scores, strict=True)))
        return [cache.values[key] for key in keys]

    @cached_property
    def _likelihoods(self) -> Cache:
        return Cache("likelihoods", self.identity)


def base_generator(recipe: Recipe, chat: Chat) -> Generator:
    """The base model: at the recipe's `endpoint` if it has one, and else local."""
    if recipe.endpoint is None:
        return LocalModel(recipe, chat)
    from steadyrag.models.endpoint import Endpoint

    return Endpoint(recipe, recipe.endpoint, recipe.endpoint_model or recipe.model_name_or_path)


def answer(generator: Generator, prompts: Prompts, description: str, *, split: bool = False) -> list[Answer]:
    """Answer every prompt. With `split`, every launched process must call this, and each does a share."""
    keys = [digest(messages) for messages in prompts]
    # In the order of their text, so that prompts with the same context fall in the same share.
    unique = sorted(dict(zip(keys, prompts, strict=True)).items(), key=lambda item: [m["content"] for m in item[1]])
    mine = dict(processes.share(unique) if split else unique)
    cache = Cache("answers", generator.identity) if generator.identity is not None else None
    found = {key: cache.values[key] for key in mine if key in cache.values} if cache else {}
    if missing := [key for key in mine if key not in found]:
        with progress(None, description, total=len(missing), unit="answer") as bar:
            for batch in generator.generate([mine[key] for key in missing]):
                fresh = {missing[index]: [each.text, each.truncated] for index, each in batch.items()}
                found |= fresh
                if cache:
                    cache.add(fresh)
                bar.update(len(fresh))
    if split:
        found = {key: value for part in processes.gather(found) for key, value in part.items()}
    return [Answer(*found[key]) for key in keys]
