"""Dense retrieval: a sentence-transformers encoder over an exact faiss index of inner products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from steadyrag.progress import progress
from steadyrag.records import Passage
from steadyrag.retrieval import Hits, Mask
from steadyrag.retrieval.encoder import Encoder, faiss
from steadyrag.retrieval.store import kept

_CHUNK = 1024


class Dense:
    def __init__(self, passages: Sequence[Passage], encoder: Encoder, keep: bool = True) -> None:
        """Without `keep` the index is neither looked for in the cache nor saved: the encoder is being trained."""
        self._embed = encoder.embed
        if not keep:
            self._index = self._build(passages)
            return
        self._index = kept(
            passages,
            ["dense", *encoder.identity()],
            build=lambda: self._build(passages),
            save=lambda index, folder: faiss.write_index(index, str(folder / "index.faiss")),
            load=lambda folder: faiss.read_index(str(folder / "index.faiss")),
        )

    @property
    def size(self) -> int:
        return int(self._index.ntotal * self._index.code_size)

    def vectors(self, numbers: Sequence[int]) -> Any:
        return self._index.reconstruct_batch(np.asarray(numbers, np.int64))

    def _build(self, passages: Sequence[Passage]) -> Any:
        index = faiss.IndexFlatIP(self._embed([""], queries=False).shape[1])
        with progress(None, "Embedding passages", total=len(passages), unit="passage") as bar:
            for start in range(0, len(passages), _CHUNK):
                chunk = [passage.content for passage in passages[start : start + _CHUNK]]
                index.add(self._embed(chunk, queries=False))
                bar.update(len(chunk))
        return index

    def search(self, queries: Sequence[str], k: int, allowed: Mask | None = None) -> list[Hits]:
        starts = progress(range(0, len(queries), _CHUNK), "Searching by embedding", unit="batch")
        batches = (self._embed(queries[start : start + _CHUNK], queries=True) for start in starts)
        return [hits for vectors in batches for hits in self.nearest(vectors, k, allowed)]

    def nearest(self, vectors: Any, k: int, allowed: Mask | None = None) -> list[Hits]:
        parameters = faiss.SearchParameters()
        if allowed is not None:
            # faiss holds no reference to the selector or its bits, so these names keep them alive.
            bits = np.packbits(allowed, bitorder="little")
            parameters.sel = selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))  # noqa: F841
        scores, found = self._index.search(vectors, k, params=parameters)
        rows = zip(found.tolist(), scores.tolist(), strict=True)
        return [[(index, score) for index, score in zip(*row, strict=True) if index >= 0] for row in rows]
