"""Compares an embedder or a reranker with its base model, on queries and documents that are cut from a text."""

import re

import numpy as np
from numpy.typing import NDArray

from ..convert.loading import Loaded
from ..formats.gguf import keys
from ..formats.model import Model
from ..quant.errors import note
from ..quant.threads import Progress
from .pooled import PooledNetwork
from .request import Request
from .scores import Retrieval, summarise_embeddings, summarise_rankings
from .tokenizing import ModelTokenizer

_DOCUMENTS_IN_CHUNK = 4
_QUERY_SHARE = 1 / 32
_CANDIDATES = 8
"""A reranker runs once for each pair, so a query gets only the documents of its own chunk and of the next."""


class Rankings:
    """The base's embeddings or scores, against which any number of files are compared."""

    def __init__(self, base: Loaded, request: Request, progress: Progress) -> None:
        if request.device not in (None, "cpu"):
            note("option-ignored", "--device", "embeddings and a reranker's scores are computed on the CPU")
        self._network, self._progress = PooledNetwork(base), progress
        tokenizer = ModelTokenizer(base.model.metadata)
        queries, documents = queries_and_documents(request.text.tokens(base.model), tokenizer)
        self._queries = len(queries)
        if self._network.is_reranker:
            self._inputs = _pairs(tokenizer, base.model.metadata.get(f"{keys.TEMPLATE}.rerank"), queries, documents)
        else:
            self._inputs = list(map(tokenizer.whole, queries + documents))
        self._base = self._outputs(base.model, "Ranking with the base")

    def compare(self, model: Model, label: str) -> Retrieval:
        own = self._outputs(model, label)
        if self._network.is_reranker:
            return summarise_rankings(*(scores.reshape(self._queries, -1) for scores in (own, self._base)))
        return summarise_embeddings(own, self._base, self._queries)

    def _outputs(self, model: Model, label: str) -> NDArray[np.float64]:
        """As (inputs, values)."""
        outputs = []
        for output in self._network.outputs(model.tensors, self._inputs):
            outputs.append(output.double().numpy())
            self._progress(label, len(outputs), len(self._inputs))
        return np.stack(outputs)


def queries_and_documents(chunks: NDArray[np.int64], tokenizer: ModelTokenizer) -> tuple[list[str], list[str]]:
    """The start of each chunk is a query, and the rest is cut into documents, which thus bear on it more or less."""
    length = max(2, int(chunks.shape[1] * _QUERY_SHARE))
    chunks = chunks[:, 1:]  # less any BOS
    documents = (piece for chunk in chunks for piece in np.array_split(chunk[length:], _DOCUMENTS_IN_CHUNK))
    queries = [tokenizer.decode(chunk[:length].tolist()) for chunk in chunks]
    return queries, [tokenizer.decode(document.tolist()) for document in documents]


def _pairs(tokenizer: ModelTokenizer, prompt: object, queries: list[str], documents: list[str]) -> list[list[int]]:
    return [
        _pair(tokenizer, prompt, query, documents[(number * _DOCUMENTS_IN_CHUNK + offset) % len(documents)])
        for number, query in enumerate(queries)
        for offset in range(min(_CANDIDATES, len(documents)))
    ]


def _pair(tokenizer: ModelTokenizer, prompt: object, query: str, document: str) -> list[int]:
    if not isinstance(prompt, str):
        return tokenizer.pair(query, document)
    slots = {"query": query, "document": document}
    return tokenizer.prompt(re.sub(r"\{(query|document)\}", lambda slot: slots[slot[1]], prompt))
