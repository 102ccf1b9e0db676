"""The tokenizer and chat template that a trainer saves beside an adapter, and how they differ from the base model's."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...formats.checkpoint import Checkpoint
from ...formats.gguf import keys
from ...formats.metadata import Metadata, Value
from ...quant.errors import GGUFSmithError, ignoring_warnings
from ..family import text_config
from ..generation import end_tokens
from ..vocabulary import read_vocabulary
from ..vocabulary.settings import read_settings
from ..vocabulary.templates import report_templates, template_keys

TEMPLATE = "chat template"

_FILES = (
    *("tokenizer.json", "tokenizer.model", "sentencepiece.bpe.model", "spiece.model"),
    *("vocab.json", "vocab.txt", "tekken.json", "tiktoken.model"),
)
# Trainers often set the padding token, which changes nothing at run time.
_PARTS = {
    "tokens": (keys.TOKENS, keys.MERGES),
    "special tokens": (*(keys.TOKEN_IDS[role] for role in ("bos", "eos", "eot", "eom")), keys.ADD_BOS, keys.ADD_EOS),
    "pre-tokenizer": (keys.MODEL, keys.PRE, keys.ADD_SPACE_PREFIX),
}


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).exists() for name in _FILES)


def _templates(folder: Path) -> Metadata:
    with ignoring_warnings():
        return template_keys(read_settings(folder, {}))


def with_templates(metadata: Metadata, folder: Path, *, replacing: Path) -> Metadata:
    """A template that neither folder holds, such as a reranker's prompt, stays."""
    old, new = _templates(replacing), _templates(folder)
    metadata = {key: value for key, value in metadata.items() if key not in old and key != keys.TEMPLATE_NAMES} | new
    if names := [key.rpartition(".")[2] for key, _ in keys.templates(metadata) if key != keys.TEMPLATE]:
        metadata[keys.TEMPLATE_NAMES] = names
    if new:
        report_templates(metadata, folder)
    return metadata


def is_template(key: str) -> bool:
    return key.startswith(keys.TEMPLATE)


def differences(folder: Path, base: Checkpoint, pre: str | None, own: Mapping[str, Value] | None = None) -> list[str]:
    """The parts of the tokenizer in `folder` that the base does not share. `own` are its keys, if they are read."""
    found = []
    if has_tokenizer(folder):
        tokens = (own or {}).get(keys.TOKENS)
        size = len(tokens) if isinstance(tokens, list) else text_config(base.config).get("vocab_size")
        own, other = own or _vocabulary(folder, base, size, pre), _vocabulary(base.folder, base, size, pre)
        if own and other:
            found = [part for part, names in _PARTS.items() if not all(_same(own.get(n), other.get(n)) for n in names)]
            # transformers can change it just by saving a tokenizer again, so the names are worth showing.
            if (ours := own.get(keys.PRE)) != (theirs := other.get(keys.PRE)) and ours and theirs:
                found[found.index("pre-tokenizer")] += f" ({ours}, where the base has {theirs})"
        else:
            found = ["tokenizer"]
    is_new = _templates(folder) not in ({}, _templates(base.folder))
    return [*found, TEMPLATE] if is_new else found


def _vocabulary(folder: Path, base: Checkpoint, size: object, pre: str | None) -> Metadata:
    """No keys if there is no tokenizer that can be converted. It is only compared, so its faults are not reported."""
    if not isinstance(size, int):
        return {}
    config = text_config(base.config) | end_tokens(base.folder)
    try:
        with ignoring_warnings():
            return read_vocabulary(folder, size=size, config=config, pre=pre)
    except GGUFSmithError:
        return {}


def _same(one: object, other: object) -> bool:
    return np.array_equal(one, other) if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) else one == other
