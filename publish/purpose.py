"""What a model is for, which decides how it is run."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from ..convert.mapping.reranking import LABELS, RANK_POOLING
from ..formats.gguf import keys
from ..formats.metadata import Value, whole_number

Purpose: TypeAlias = Literal["chat", "completion", "encoder-decoder", "embedding", "reranking"]
NOT_IN_OLLAMA = "reranking", "encoder-decoder"


def purpose(metadata: Mapping[str, Value]) -> Purpose:
    architecture = str(metadata.get("general.architecture"))
    pooling = whole_number(metadata, f"{architecture}.pooling_type")
    if pooling == RANK_POOLING or f"{architecture}.{LABELS}" in metadata:
        return "reranking"
    if pooling or architecture == "t5encoder" or metadata.get(f"{architecture}.attention.causal") is False:
        return "embedding"
    if f"{architecture}.decoder_start_token_id" in metadata:
        return "encoder-decoder"
    return "chat" if metadata.get(keys.TEMPLATE) else "completion"
