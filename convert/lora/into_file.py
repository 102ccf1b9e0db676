"""Merges an adapter into a GGUF, whose tensors go back to transformers' names for it, and then forward again."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from ...formats.gguf.keys import TOKENS
from ...formats.metadata import Metadata
from ...formats.model import Model
from ...formats.tensors import Stored, Tensor
from ...quant.errors import FormatError, ignoring_warnings, warn
from ..card import adapted_name
from ..family import in_working_precision
from ..mapping import decoder, mtp
from ..mapping.joined import rejoined
from ..mapping.rules import apply_rules
from ..provenance import tuned
from ..restoring import Restored
from ..source import TokenizerChoice
from ..vocabulary.replace import with_vocabulary
from .adapter import Adapter
from .factors import input_tensors
from .merging import Merged
from .tokenizer import TEMPLATE, differences, warn_of_taken, with_templates


@dataclass(frozen=True)
class TextAdapter(Adapter):
    """Without the updates of a vision or audio tower, which is in a GGUF of its own."""

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        is_of_tower = re.compile(decoder.PROJECTOR_WEIGHTS).match
        kept = {name: t for name, t in self.stored.items() if not is_of_tower(name.removeprefix("base_model.model."))}
        if left := len(self.stored) - len(kept):
            cause = f"{left} of its tensors are for the vision or audio tower, and are left out"
            warn("left-out", self.repository.name, cause, "to have them, merge it into the checkpoint with --mmproj")
        return kept


def merged_file(merged: Merged, base: Restored, tokenizer: TokenizerChoice) -> Model:
    """The tensors that the adapter leaves alone are the file's own, in their types. The others are F32."""
    config = base.family.read_config(merged.config)
    adapted, own = merged.tensors, base.model.tensors
    with ignoring_warnings():  # of weights that are left out, which `check_carried` counts
        mapped = rejoined(apply_rules(mtp.requested(base.family.rules(config)), adapted), like=own)
    merged.check_carried(replace(base.model, tensors=mapped))
    changed = {name: t for name, t in mapped.items() if _is_made_from(t, merged.adapter) or _is_untied(name, base)}

    metadata = _with_tokenizer(merged, base, tokenizer, config.vocab_size)
    if (key := f"{base.model.architecture}.vocab_size") in metadata:
        metadata[key] = config.vocab_size
    metadata |= adapted_name({"general.name": base.title} | metadata, merged.adapter.title)
    return Model("gguf", tuned(metadata, merged), {**own, **in_working_precision(changed)}, merged.sources)


def _is_made_from(tensor: Tensor, adapter: Adapter) -> bool:
    return any(isinstance(part, Stored) and part.source in adapter.sources for part in input_tensors(tensor))


def _is_untied(name: str, base: Restored) -> bool:
    """Where only the embeddings are adapted, the head becomes a tensor of its own, with their old values."""
    return name == "output.weight" and name not in base.model.tensors


def _with_tokenizer(merged: Merged, base: Restored, choice: TokenizerChoice, size: int) -> Metadata:
    """The file keeps its tokenizer and its template, unless the adapter has others, or the user chose."""
    taken = [] if choice.path else differences(merged, base, choice.pre)
    path = merged.adapter.folder if set(taken) - {TEMPLATE} else choice.path
    metadata = with_vocabulary(dict(base.model.metadata), path, choice.pre, size)
    if taken == [TEMPLATE]:
        metadata = with_templates(metadata, merged.adapter, replacing=base)
    if isinstance(tokens := metadata.get(TOKENS), list) and len(tokens) != size:
        cause = f"its embeddings have {size} rows, and the GGUF's tokenizer has {len(tokens)} tokens"
        remedy = "give the tokenizer that it was trained with as --tokenizer"
        raise FormatError.of("bad-adapter", merged.adapter.repository.name, cause, remedy)
    warn_of_taken(merged, taken)
    return metadata
