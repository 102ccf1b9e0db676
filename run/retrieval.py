"""Compares an embedder or a reranker with its base model, on queries and documents that are cut from a text."""

import re
from collections.abc import Sequence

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


def compare_retrieval(model: Model, base: Loaded, request: Request, progress: Progress) -> Retrieval:
    if request.device not in (None, "cpu"):
        note("option-ignored", "--device", "embeddings and a reranker's scores are computed on the CPU")
    network, tokenizer = PooledNetwork(base), ModelTokenizer(base.model.metadata)
    queries, documents = queries_and_documents(request.text.tokens(base.model), tokenizer)

    def run(inputs: Sequence[list[int]]) -> NDArray[np.float64]:
        """The file's outputs and the base's, as (2, inputs, values)."""
        outputs = []
        for each in (model, base.model):
            for output in network.outputs(each.tensors, inputs):
                outputs.append(output.double().numpy())
                progress("Ranking", len(outputs), 2 * len(inputs))
        return np.reshape(outputs, (2, len(inputs), -1))

    if not network.is_reranker:
        own, expected = run(list(map(tokenizer.whole, queries + documents)))
        return summarise_embeddings(own, expected, len(queries))
    prompt = base.model.metadata.get(f"{keys.TEMPLATE}.rerank")
    pairs = [
        _pair(tokenizer, prompt, query, documents[(number * _DOCUMENTS_IN_CHUNK + offset) % len(documents)])
        for number, query in enumerate(queries)
        for offset in range(min(_CANDIDATES, len(documents)))
    ]
    return summarise_rankings(*run(pairs).reshape(2, len(queries), -1))


def queries_and_documents(chunks: NDArray[np.int64], tokenizer: ModelTokenizer) -> tuple[list[str], list[str]]:
    """The start of each chunk is a query, and the rest is cut into documents, which thus bear on it more or less."""
    length = max(2, int(chunks.shape[1] * _QUERY_SHARE))
    chunks = chunks[:, 1:]  # less any BOS
    documents = (piece for chunk in chunks for piece in np.array_split(chunk[length:], _DOCUMENTS_IN_CHUNK))
    queries = [tokenizer.decode(chunk[:length].tolist()) for chunk in chunks]
    return queries, [tokenizer.decode(document.tolist()) for document in documents]


def _pair(tokenizer: ModelTokenizer, prompt: object, query: str, document: str) -> list[int]:
    if not isinstance(prompt, str):
        return tokenizer.pair(query, document)
    slots = {"query": query, "document": document}
    return tokenizer.prompt(re.sub(r"\{(query|document)\}", lambda slot: slots[slot[1]], prompt))
