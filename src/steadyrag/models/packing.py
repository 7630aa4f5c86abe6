"""Lays token sequences out in one row, with every common prefix written once.

Sorted sequences are the leaves of a prefix tree in depth-first order, and the row is that tree's nodes in the same
order. Node k is then an ancestor of node q exactly when k <= q < ends[k], which is the whole attention mask.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

# Nodes that attend together. Small blocks waste less on masked pairs; on a GPU, a kernel launch costs more than those.
CPU_BLOCK, GPU_BLOCK = 256, 1024


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    length = min(len(first), len(second))
    differs = np.flatnonzero(np.not_equal(first[:length], second[:length]))
    return int(differs[0]) if differs.size else length


@dataclass(frozen=True)
class Tree:
    """Sequences merged by prefix. `paths[i][p]` is the node that holds position p of sequence i."""

    tokens: Indices
    positions: Indices
    ends: Indices
    paths: list[Indices]
    shared: list[int]
    """How many of each sequence's tokens were already there."""

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> "Tree":
        """Any order gives a right tree, and sorted order the smallest."""
        shared = [0, *map(common_prefix, sequences, sequences[1:])]
        size = sum(map(len, sequences)) - sum(shared)
        tokens, positions, ends = (np.empty(size, np.int64) for _ in range(3))
        paths: list[Indices] = []
        start = 0
        for sequence, known in zip(sequences, shared, strict=True):
            end = start + len(sequence) - known
            tokens[start:end] = sequence[known:]
            positions[start:end] = np.arange(known, len(sequence))
            fresh = np.arange(start, end)
            paths.append(np.concatenate([paths[-1][:known], fresh]) if known else fresh)
            ends[paths[-1]] = end
            start = end
        return cls(tokens, positions, ends, paths, shared)

    def visible(self, queries: Indices, keys: Indices) -> NDArray[np.bool_]:
        """[queries, keys]: whether each query node may attend to each key node."""
        return (keys <= queries[:, None]) & (queries[:, None] < self.ends[keys])


def families(sequences: Sequence[Sequence[int]], limit: int | None = None) -> list[list[int]]:
    """The sequences' indices, in runs of at most `limit` whose members mostly consist of what they share."""
    runs: list[list[int]] = []
    for index in sorted(range(len(sequences)), key=lambda i: list(sequences[i])):
        sequence = sequences[index]
        if runs and len(runs[-1]) != limit and 2 * common_prefix(sequences[runs[-1][-1]], sequence) >= len(sequence):
            runs[-1].append(index)
        else:
            runs.append([index])
    return runs


def tree_size(sequences: Sequence[Sequence[int]]) -> int:
    return sum(map(len, sequences)) - sum(map(common_prefix, sequences, sequences[1:]))


def split_to_budget(sequences: Sequence[Sequence[int]], budget: int) -> list[list[int]]:
    """The sequences' indices, in packs whose trees have at most `budget` nodes.

    A family is split only if it is over the budget by itself. A single sequence over the budget gets its own pack.
    """
    packs: list[list[int]] = []
    used = 0
    for family in _fitting_families(sequences, budget):
        members = [sequences[index] for index in family]
        size = tree_size(members)
        added = size - common_prefix(sequences[packs[-1][-1]], members[0]) if packs else size
        if packs and used + added <= budget:
            packs[-1] += family
            used += added
        else:
            packs.append(family)
            used = size
    return packs


def _fitting_families(sequences: Sequence[Sequence[int]], budget: int) -> Iterator[list[int]]:
    for family in families(sequences):
        part, used = [family[0]], len(sequences[family[0]])
        for index in family[1:]:
            used += len(sequences[index]) - common_prefix(sequences[part[-1]], sequences[index])
            if used > budget:
                yield part
                part, used = [], len(sequences[index])
            part.append(index)
        yield part
