"""Causal models as rerankers. A pair's score comes from the last token: a logit, or a classifier's output."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...formats import views
from ...formats.checkpoint import Checkpoint
from ...formats.gguf.keys import TEMPLATE, TEMPLATE_NAMES, TOKENS
from ...formats.metadata import Metadata
from ...formats.tensors import Tensor, constant
from ...formats.text import read_json
from ...quant.errors import FormatError, warn
from .pooling import read_modules
from .rerank_prompt import rerank_prompt

HEAD = "cls.output.weight"
LABELS = "classifier.output_labels"

RANK_POOLING = 4
_PROMPT = f"{TEMPLATE}.rerank"
_SETTINGS = "config_sentence_transformers.json"


@dataclass(frozen=True)
class Reranker:
    """llama.cpp takes a softmax over the rows of a small head, and the first of its results as the score."""

    labels: list[str]
    answers: list[int]
    """The tokens whose rows of the output head make that head. A classifier has one of its own, and none."""
    prompt_keys: Metadata

    @property
    def keys(self) -> Metadata:
        labels = self.labels if len(self.labels) > 1 else [*self.labels, f"not {self.labels[0]}"]
        return {"pooling_type": RANK_POOLING, LABELS: labels}

    def attach(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors = dict(given)
        whole = tensors.pop("output.weight", tensors["token_embd.weight"])
        rows = [views.narrow(whole, 0, index, index + 1) for index in self.answers] or [tensors[HEAD]]
        if len(self.labels) == 1:  # beside a row of zeros, the softmax is a sigmoid
            rows.append(constant(np.zeros((1, whole.columns))))
        return tensors | {HEAD: views.concatenate(rows)}


def is_reranker(checkpoint: Checkpoint, keys: Metadata) -> bool:
    """From the small files alone. `keys` are the architecture's, among which a classifier has its labels."""
    modules, settings = read_modules(checkpoint.folder), _optional_json(checkpoint.folder / _SETTINGS)
    if "Pooling" in modules:
        return False
    if LABELS in keys or "LogitScore" in modules or settings.get("model_type") == "CrossEncoder":
        return True
    if "rerank" in checkpoint.title.lower():
        warn(
            "runtime-differs",
            checkpoint.repository.name,
            "named as a reranker, but no modules.json says how it scores, so the file is an ordinary model",
            "download a revision that has sentence-transformers' files",
        )
    return False


def read_reranker(folder: Path, keys: Metadata, vocabulary: Metadata) -> Reranker:
    modules, settings, labels = read_modules(folder), _optional_json(folder / _SETTINGS), _strings(keys, LABELS)
    if not str(activation := settings.get("activation_fn") or "Sigmoid").endswith("Sigmoid"):
        cause = f"llama.cpp gives the sigmoid of each score, where sentence-transformers applies {activation!r:.80}"
        warn("runtime-differs", _SETTINGS, cause)
    tokens = _strings(vocabulary, TOKENS)
    answers = [] if labels else _answers(folder, modules.get("LogitScore"), tokens)
    prompt_keys = {} if _PROMPT in vocabulary else _prompt_keys(vocabulary, folder, settings)
    return Reranker(labels or [tokens[index] for index in answers], answers, prompt_keys)


def _answers(folder: Path, scorer: Path | None, tokens: list[str]) -> list[int]:
    """The token whose logit is the score, and any whose logit is subtracted from it."""
    if scorer is None:
        if "yes" not in tokens or "no" not in tokens:  # sentence-transformers' default
            cause = f"{_SETTINGS} marks a reranker, but modules.json is missing"
            raise FormatError.of("not-found", folder, cause, "download it too")
        return [tokens.index("yes"), tokens.index("no")]
    stated = read_json(scorer)
    ids: list[Any] = [stated.get("true_token_id")]
    if stated.get("false_token_id") is not None:
        ids.append(stated["false_token_id"])
    if not all(type(index) is int and 0 <= index < len(tokens) for index in ids):
        cause = f"true_token_id and false_token_id must be ids below {len(tokens)}, and are {ids!r:.60}"
        raise FormatError.of("bad-config", scorer, cause)
    return ids


def _prompt_keys(metadata: Metadata, folder: Path, settings: Mapping[str, Any]) -> Metadata:
    instruction = _section(settings, "prompts").get(str(settings.get("default_prompt_name")))
    processing = _section(_optional_json(folder / "sentence_bert_config.json"), "processing_kwargs")
    if prompt := rerank_prompt(str(metadata.get(TEMPLATE, "")), instruction, _section(processing, "chat_template")):
        return {TEMPLATE_NAMES: [*_strings(metadata, TEMPLATE_NAMES), "rerank"], _PROMPT: prompt}
    warn(
        "chat-template",
        folder,
        "no chat template gives this reranker a fixed prompt, so llama.cpp will just join query and document",
        f"to add one, with {{query}} and {{document}} in it, run `ggufsmith edit --set-file {_PROMPT}=FILE`",
    )
    return {}


def _strings(metadata: Metadata, key: str) -> list[str]:
    return list(map(str, value)) if isinstance(value := metadata.get(key), list) else []


def _optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def _section(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    return section if isinstance(section := settings.get(name), dict) else {}
