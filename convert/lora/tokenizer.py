"""The tokenizer and chat template that a trainer saves beside an adapter, and how they differ from the base model's."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...formats.checkpoint import Checkpoint
from ...formats.gguf import keys
from ...formats.metadata import Metadata, Value
from ...quant.errors import GGUFSmithError, ignoring_warnings, warn
from ..family import text_config
from ..generation import end_tokens
from ..restoring import Restored
from ..vocabulary import read_vocabulary
from ..vocabulary.places import MAIN_FILES
from ..vocabulary.settings import read_settings
from ..vocabulary.templates import report_templates, template_keys
from .merging import Merged

TEMPLATE = "chat template"

_RERANK = f"{keys.TEMPLATE}.rerank"
# Trainers often set the padding token, which changes nothing at run time.
_PARTS = {
    "tokens": (keys.TOKENS, keys.MERGES),
    "special tokens": (*(keys.TOKEN_IDS[role] for role in ("bos", "eos", "eot", "eom")), keys.ADD_BOS, keys.ADD_EOS),
    "pre-tokenizer": (keys.MODEL, keys.PRE, keys.ADD_SPACE_PREFIX),
}


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).exists() for name in MAIN_FILES)


def _templates(folder: Path) -> Metadata:
    with ignoring_warnings():
        return template_keys(read_settings(folder, {}))


def _templates_of(model: Checkpoint) -> Metadata:
    if isinstance(model, Restored):
        return {key: value for key, value in model.model.metadata.items() if is_template(key) and key != _RERANK}
    return _templates(model.folder)


def with_templates(metadata: Metadata, owner: Checkpoint, *, replacing: Checkpoint) -> Metadata:
    """A template that neither has as its own, such as a reranker's prompt, stays."""
    old, new = _templates_of(replacing), _templates_of(owner)
    metadata = {key: value for key, value in metadata.items() if key not in old and key != keys.TEMPLATE_NAMES} | new
    if names := [key.rpartition(".")[2] for key, _ in keys.templates(metadata) if key != keys.TEMPLATE]:
        metadata[keys.TEMPLATE_NAMES] = names
    if new:
        report_templates(metadata, owner.folder)
    return metadata


def is_template(key: str) -> bool:
    return key.startswith(keys.TEMPLATE)


def differences(merged: Merged, base: Checkpoint, pre: str | None, own: Mapping[str, Value] | None = None) -> list[str]:
    """The parts of the adapter's tokenizer that the base does not share. `own` are its keys, if they are read."""
    found, folder = [], merged.adapter.folder
    if has_tokenizer(folder):
        tokens = (own or {}).get(keys.TOKENS)
        size = len(tokens) if isinstance(tokens, list) else text_config(merged.config).get("vocab_size")
        own = own or _vocabulary(folder, base, size, pre)
        if isinstance(base, Restored):  # other converters leave out the keys that llama.cpp can do without
            other = {**own, **base.model.metadata, **({keys.PRE: pre} if pre else {})}
        else:
            other = _vocabulary(base.folder, base, size, pre)
        if own and other:
            found = [part for part, names in _PARTS.items() if not all(_same(own.get(n), other.get(n)) for n in names)]
            # transformers can change it just by saving a tokenizer again, so the names are worth showing.
            if (ours := own.get(keys.PRE)) != (theirs := other.get(keys.PRE)) and ours and theirs:
                found[found.index("pre-tokenizer")] += f" ({ours}, where the base has {theirs})"
        else:
            found = ["tokenizer"]
    is_new = _templates(folder) not in ({}, _templates_of(base))
    return [*found, TEMPLATE] if is_new else found


def warn_of_taken(merged: Merged, taken: list[str]) -> None:
    """`taken` are the parts of the adapter's tokenizer that a merged model has in place of the base's."""
    remedy = "to keep the base model's tokenizer and template, name its folder with --tokenizer" if taken else ""
    if parts := taken + merged.replaced_embeddings_and_head:
        cause = f"taken from the adapter, in place of the base model's: {', '.join(parts)}"
        warn("ambiguous-input", merged.adapter.repository.name, cause, remedy)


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
