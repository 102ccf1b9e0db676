"""What `convert` makes of an adapter: a model with it merged, or an adapter file."""

from dataclasses import replace

from ...formats.checkpoint import Checkpoint
from ...formats.locations import StrPath
from ...formats.model import Model
from ...quant.errors import FormatError, TransferError, warn
from ..card import adapted_name, describe
from ..decoding.checkpoint import DecodedCheckpoint
from ..family import Converter, Family
from ..provenance import tuned
from ..restoring import Restored
from ..source import Source, TokenizerChoice
from . import standalone
from .adapter import Adapter
from .merging import Merged
from .outline import Outline
from .tokenizer import TEMPLATE, differences, has_tokenizer, is_template, warn_of_taken, with_templates


def merged_model(merged: Merged, family: Converter, tokenizer: TokenizerChoice) -> Model:
    """The tokenizer and the chat template are each the adapter's if it has one, unless the user chose others."""
    adapter, is_chosen = merged.adapter, tokenizer.path is not None
    if not is_chosen and has_tokenizer(adapter.folder):
        tokenizer = replace(tokenizer, path=adapter.folder)
    model = family.convert(merged, tokenizer)
    merged.check_carried(model)
    metadata, taken = dict(model.metadata), []
    if model.format == "gguf" and not is_chosen:
        taken = differences(merged, merged.base, tokenizer.pre, metadata)
        # So far the model has the templates that lie beside its tokenizer.
        if tokenizer.path is None and TEMPLATE in taken:
            metadata = with_templates(metadata, adapter, replacing=merged.base)
        elif tokenizer.path and not any(map(is_template, metadata)):
            metadata = with_templates(metadata, merged.base, replacing=adapter)
    warn_of_taken(merged, taken)
    described = tuned(describe(merged, model), merged)
    return replace(model, metadata=described | metadata | adapted_name(described | metadata, adapter.title))


def open_base(adapter: Adapter, base: StrPath | None) -> Checkpoint:
    """At most the headers of its weights are needed, so they are not downloaded."""
    if base is not None:
        source = Source(base)
        return Restored.of(source.read_file()) if source.is_model_file() else DecodedCheckpoint.open(base, stream=True)
    if (named := adapter.settings.base) is None:
        raise FormatError.of(
            "bad-adapter", adapter.repository.name, "its config names no base model", "give one with --base"
        )
    try:
        return DecodedCheckpoint.open(named, stream=True)
    except (OSError, ValueError, TransferError):
        raise FormatError.of(
            "not-found",
            adapter.repository.name,
            f"its base model {named!r:.200} cannot be opened",
            "give it with --base, where a folder with its config.json is enough",
        ) from None


def onto_base(base: Checkpoint, family: Converter, adapter: Adapter) -> Merged:
    """The config is enough. Only for the embeddings and the head can the weights, if there are any, say more."""
    has_embeddings_or_head = adapter.full_weights or any(pair.module.endswith("lm_head") for pair in adapter.pairs)
    if isinstance(family, Family) and not (has_embeddings_or_head and _has_weights(base)):
        return Merged.of(Outline.of(base, family, adapter), adapter)
    return Merged.of(base, adapter)


def adapter_file(merged: Merged, family: Converter, tokenizer: TokenizerChoice) -> Model:
    adapter = merged.adapter
    standalone.refuse_unless_low_rank(merged)
    if isinstance(base := merged.base, Outline):
        adapted, plain, base = base.convert(merged.tensors), base.convert(base.tensors), base.base
    else:
        adapted, plain = family.convert(merged, tokenizer), family.convert(base, tokenizer)
    merged.check_carried(adapted)
    model = standalone.adapter_model(adapter, adapted, plain)
    if lost := differences(merged, base, tokenizer.pre):
        other = ", or give llama.cpp the template with --chat-template-file" if lost == [TEMPLATE] else ""
        warn(
            "left-out",
            adapter.repository.name,
            f"an adapter file cannot hold its own {', '.join(lost)}, so llama.cpp will use the base model's",
            f"merge it with `convert BASE --lora ADAPTER`{other}",
        )
    return replace(model, metadata=tuned(describe(adapter, model), merged) | model.metadata)


def _has_weights(base: Checkpoint) -> bool:
    if isinstance(base, Restored):  # whose weights may be rounded, and so equal no copy
        return False
    try:
        return bool(base.filenames)
    except FormatError:
        return False
