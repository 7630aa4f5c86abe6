"""Dense retrieval: a sentence-transformers encoder over an exact faiss index of inner products."""

import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from steadyrag.errors import InputError
from steadyrag.files import digest_path
from steadyrag.progress import progress
from steadyrag.records import Passage
from steadyrag.retrieval import Hits, Mask
from steadyrag.retrieval.store import kept

try:
    import faiss
    from sentence_transformers import SentenceTransformer
except ImportError as error:
    raise InputError(
        f"Dense retrieval needs {error.name}. Install it with: pip install sentence-transformers faiss-cpu"
    ) from error

_CHUNK = 1024


@dataclass(frozen=True)
class Convention:
    """How an encoder was trained to be used, where its repository does not say. None leaves a prefix to the encoder.

    Pooling needs no entry: sentence-transformers reads it from the repository, and takes the mean where there is
    none, which is Contriever's.
    """

    query_prefix: str | None = None
    passage_prefix: str | None = None
    normalise: bool | None = None


_CONVENTIONS = {
    r"(^|[-_])e5[-_](small|base|large)(?!.*instruct)": Convention("query: ", "passage: ", normalise=True),
    r"bge-(small|base|large)-en": Convention("Represent this sentence for searching relevant passages: ", "", True),
    r"contriever": Convention(normalise=False),
}


def convention_of(model: str) -> Convention:
    name = Path(model).name.lower()
    return next((found for pattern, found in _CONVENTIONS.items() if re.search(pattern, name)), Convention())


class Dense:
    def __init__(self, passages: Sequence[Passage], model: str, use_cpu: bool = False) -> None:
        own_gpu = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else None
        try:
            self._encoder = SentenceTransformer(model, device="cpu" if use_cpu else own_gpu)
        except (OSError, ValueError) as error:
            cause = (str(error).strip().splitlines() or [""])[0]
            raise InputError(f"The encoder {model} cannot be loaded. Check `dense_model`. {cause}") from error
        self._convention = convention_of(model)
        weights = digest_path(Path(model)) if Path(model).is_dir() else model
        # A probe's embedding stands for the weights of a Hub model, which may change under the same name.
        probe = self._embed(["probe"], queries=False)[0, :8].astype(float).round(3).tolist()
        self._index = kept(
            passages,
            ["dense", weights, probe, asdict(self._convention)],
            build=lambda: self._build(passages),
            save=lambda index, folder: faiss.write_index(index, str(folder / "index.faiss")),
            load=lambda folder: faiss.read_index(str(folder / "index.faiss")),
        )

    def _embed(self, texts: Sequence[str], queries: bool) -> Any:
        convention, encoder = self._convention, self._encoder
        normalise = encoder.similarity_fn_name == "cosine" if convention.normalise is None else convention.normalise
        encode = encoder.encode_query if queries else encoder.encode_document
        prefix = convention.query_prefix if queries else convention.passage_prefix
        vectors = encode(list(texts), prompt=prefix, normalize_embeddings=normalise, show_progress_bar=False)
        return np.asarray(vectors, np.float32)

    def _build(self, passages: Sequence[Passage]) -> Any:
        index = faiss.IndexFlatIP(self._embed([""], queries=False).shape[1])
        with progress(None, "Embedding passages", total=len(passages), unit="passage") as bar:
            for start in range(0, len(passages), _CHUNK):
                chunk = [passage.content for passage in passages[start : start + _CHUNK]]
                index.add(self._embed(chunk, queries=False))
                bar.update(len(chunk))
        return index

    def search(self, queries: Sequence[str], k: int, allowed: Mask | None = None) -> list[Hits]:
        bits = np.packbits(np.ones(self._index.ntotal, bool) if allowed is None else allowed, bitorder="little")
        # faiss holds no reference to the selector or its bits, so these names keep them alive.
        parameters = faiss.SearchParameters()
        parameters.sel = selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))  # noqa: F841
        hits: list[Hits] = []
        for start in progress(range(0, len(queries), _CHUNK), "Searching by embedding", unit="batch"):
            vectors = self._embed(queries[start : start + _CHUNK], queries=True)
            scores, found = self._index.search(vectors, k, params=parameters)
            for row, values in zip(found.tolist(), scores.tolist(), strict=True):
                hits.append([(index, score) for index, score in zip(row, values, strict=True) if index >= 0])
        return hits
