"""What training minimises. To add an objective, write a class here and put it in `OBJECTIVES`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import torch
from peft.tuners.lora import LoraLayer

from steadyrag.commands.train.examples import Examples
from steadyrag.engine.flash import send
from steadyrag.engine.likelihood import BLANK, Pack

TOP_TOKENS = 32
_MOST_TOKENS_KEPT = 2**20  # About 260 MiB of CPU memory.

Packer = Callable[..., list[Pack]]
"""`likelihood.pack`, with the budget and the sharing of this run."""


class Objective(Protocol):
    def prepare(self, model: Any, batches: Sequence[Sequence[int]], accelerator: Any) -> int:
        """Called in every process before a step, with its examples' indices. Returns the tokens that it computed."""

    def losses(self, packed: Pack, logits: torch.Tensor, rows: slice) -> torch.Tensor:
        """The loss of those `rows` of the completion tokens. The pack's members are the examples' indices."""


def from_all(accelerator: Any, counts: list[int]) -> torch.Tensor:
    """[processes, counts], on the CPU. One process does not wait for its device."""
    own = torch.tensor([counts])
    return own if accelerator.num_processes == 1 else accelerator.gather(send(own, accelerator.device)).cpu()


class Sft:
    """The negative log probability of the completion's own tokens."""

    def __init__(self, examples: Examples, packer: Packer) -> None: ...

    def prepare(self, model: Any, batches: Sequence[Sequence[int]], accelerator: Any) -> int:
        return 0

    def losses(self, packed: Pack, logits: torch.Tensor, rows: slice) -> torch.Tensor:
        return packed.losses(logits, rows)


class Distribution(NamedTuple):
    """What should come next at each position of a completion."""

    tokens: torch.Tensor
    """[positions, TOP_TOKENS]"""
    probabilities: torch.Tensor
    """[positions, TOP_TOKENS + 1]. The last is that of all other tokens together."""


class Distil:
    """KL(teacher ‖ student) along the completion. The teacher is the model with its adapter off, on the clean view.

    The tokens of a gold answer are taught as certain, since the teacher's doubt about them is not worth learning.
    The teacher never changes, so what it made of a view is kept for other examples and for later epochs.
    """

    def __init__(self, examples: Examples, packer: Packer) -> None:
        self._examples, self._pack = examples, packer
        self._taught: dict[int, Distribution] = {}
        self._tokens_kept = 0

    def prepare(self, model: Any, batches: Sequence[Sequence[int]], accelerator: Any) -> int:
        while self._tokens_kept > _MOST_TOKENS_KEPT:  # The newest go: in shuffled epochs, all are as likely to return.
            self._tokens_kept -= len(self._taught.popitem()[1].tokens)
        view_of = self._examples.view_of
        packs: list[Pack] = []
        planned: set[int] = set()
        for batch in batches:  # A batch at a time, so that no pass of the teacher has more logits than the student's.
            views = {view_of[index] for index in batch if index in view_of and view_of[index] not in self._taught}
            packs += self._pack(self._examples.views, among=sorted(views - planned))
            planned |= views
        # A sharded model hangs unless every device makes the same number of passes, so the short ones add blanks.
        passes = int(from_all(accelerator, [len(packs)]).max())
        parts: list[Distribution] = []

        def note(logits: torch.Tensor, rows: slice) -> torch.Tensor:
            tokens = logits.topk(TOP_TOKENS).indices
            parts.append(Distribution(tokens.int(), _bucketed(logits, tokens).exp()))
            return logits.new_zeros(len(logits))  # FSDP would round whatever left through the model.

        if passes:
            with _as_teacher(model):
                for packed in packs:
                    packed.reduced(model, accelerator.device, note)
                for _ in range(passes - len(packs)):
                    self._pack(BLANK)[0].logits(model, accelerator.device)
        if packs:
            self._keep(packs, parts)
        return sum(len(packed.tree.tokens) for packed in packs)

    def _keep(self, packs: list[Pack], parts: list[Distribution]) -> None:
        views = [view for packed in packs for view in packed.members]
        lengths = [length for packed in packs for length in packed.lengths]
        whole = (torch.cat(pieces).cpu().split(lengths) for pieces in zip(*parts, strict=True))
        for view, *own in zip(views, *whole, strict=True):
            self._taught[view] = Distribution(*own)
        self._tokens_kept += sum(lengths)

    def losses(self, packed: Pack, logits: torch.Tensor, rows: slice) -> torch.Tensor:
        members = zip(packed.members, packed.targets.split(packed.lengths), strict=True)
        wanted = [self._wanted(index, targets, logits.shape[1]) for index, targets in members]
        tokens, probabilities = (send(torch.cat(parts)[rows], logits.device) for parts in zip(*wanted, strict=True))
        return torch.nn.functional.kl_div(_bucketed(logits, tokens.long()), probabilities, reduction="none").sum(1)

    def _wanted(self, index: int, targets: torch.Tensor, vocabulary: int) -> Distribution:
        certain = _certain(targets, vocabulary)
        if index not in self._examples.view_of:
            return certain
        is_answer = torch.zeros(len(targets), 1, dtype=torch.bool)
        is_answer[self._examples.answer_places.get(index, [])] = True
        taught = self._taught[self._examples.view_of[index]]
        return Distribution(*(torch.where(is_answer, *pair) for pair in zip(certain, taught, strict=True)))


def _bucketed(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """The log probabilities of the tokens, and last that of all the others together."""
    rows = torch.arange(len(tokens), device=tokens.device)[:, None]
    chosen = logits[rows, tokens]  # First, so that its gradient comes last, when the other's temporaries are gone.
    # One minus the tokens' probabilities would be simpler, but it rounds to zero wherever the model is sure.
    others = logits.scatter(1, tokens, -torch.inf).logsumexp(1, keepdim=True)
    return torch.cat([chosen, others], dim=1).log_softmax(1)


def _certain(targets: torch.Tensor, vocabulary: int) -> Distribution:
    """The divergence from a certain token is its negative log probability."""
    tokens = (targets[:, None] + torch.arange(TOP_TOKENS)) % vocabulary  # Any others do, if they are all different.
    return Distribution(tokens.int(), torch.eye(1, TOP_TOKENS + 1).expand(len(targets), -1))


@contextmanager
def _as_teacher(model: Any) -> Iterator[None]:
    """PEFT's `disable_adapter` would survey the whole model again in every step, while the device waits."""
    layers = [module for module in model.eval().modules() if isinstance(module, LoraLayer)]
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for layer in layers:
        layer.enable_adapters(False)
    # Switching the adapter off also freezes it, and FSDP notes in its first pass which parameters are trained.
    for parameter in trained:
        parameter.requires_grad_(True)
    with torch.no_grad():
        yield
    for layer in layers:
        layer.enable_adapters(True)
    model.train()


OBJECTIVES: dict[str, Callable[[Examples, Packer], Objective]] = {"sft": Sft, "distil": Distil}
