"""Whether a fine-tune can have come from a base model. Parts of any other would give a file that loads, and babbles."""

from dataclasses import dataclass
from typing import Any, Self

from ...formats.checkpoint import Checkpoint
from ...formats.gguf import keys
from ...quant.errors import FormatError, GGUFSmithError, ignoring_warnings
from ..families import families_named, families_of, find_family, stated_classes
from ..family import Converter, Family, text_config
from ..mapping.config import stated_in
from ..vocabulary import read_vocabulary
from ..vocabulary.places import Places
from ..vocabulary.stored import GgufTokenizer

# On text alone M-RoPE is RoPE, so people save the text models of Qwen-VL under the classes of plain Qwen.
_WITHOUT_MROPE = {"qwen2vl": "qwen2", "qwen3vl": "qwen3", "qwen3vlmoe": "qwen3moe"}
# Each size's GGUF key; and its settings in Whisper's and RWKV's configs, whose converters have no table of keys.
_SIZES = {
    "width": ("embedding_length", ("d_model", "hidden_size")),
    "number of layers": ("block_count", ("decoder_layers", "num_hidden_layers")),
}


@dataclass(frozen=True)
class TextModel:
    """A checkpoint's language model, as far as its config tells."""

    checkpoint: Checkpoint
    family: Converter
    config: Any
    """As its family reads it. None if that is no `Family`."""

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        raw = text_config(checkpoint.config)
        # The class of a text model that was saved out of its wrapper, such as Qwen3VLTextModel, may be no family's.
        is_known = families_named(stated_classes(checkpoint))
        by_type = [] if is_known else families_of([raw.get("model_type")], checkpoint.config)
        family = by_type[0] if by_type else find_family(checkpoint, None)
        with stated_in(str(checkpoint.folder / "config.json")):
            return cls(checkpoint, family, family.config.read(raw) if isinstance(family, Family) else None)

    @property
    def kinds(self) -> set[str]:
        """Its architecture in llama.cpp and in transformers. Mistral 3's text model shares only the latter with it."""
        target = self.family.target if isinstance(self.family, Family) else self.family.name
        return {_WITHOUT_MROPE.get(target, target), str(text_config(self.checkpoint.config).get("model_type", target))}

    @property
    def vocabulary_size(self) -> Any:
        return self.config.vocab_size if self.config else self.checkpoint.config.get("vocab_size")

    def size(self, name: str) -> Any:
        key, settings = _SIZES[name]
        if isinstance(self.family, Family):
            return getattr(self.config, self.family.keys.get(key, ""), None)
        return next(filter(None, map(self.checkpoint.config.get, settings)), None)

    def tokenizer(self, places: Places) -> GgufTokenizer:
        with ignoring_warnings():
            fallbacks = [places.settings]
            return GgufTokenizer(
                read_vocabulary(places.main, size=self.vocabulary_size, config={}, fallbacks=fallbacks)
            )


def require_fit(own: TextModel, base: TextModel, tokenizer: Places | None) -> None:
    """`tokenizer` is the one that the fine-tune will be written with."""

    def misfit(cause: str, remedy: str = "give the model that it was tuned from") -> FormatError:
        cause = f"{own.checkpoint.repository.name} cannot take parts of this model, as {cause}"
        return FormatError.of("wrong-base", base.checkpoint.repository.name, cause, remedy)

    if own.kinds.isdisjoint(base.kinds):
        raise misfit(f"its family is {own.family.name}, and this one's {base.family.name}")
    for name in _SIZES:
        if own.size(name) != base.size(name):
            raise misfit(f"its {name} is {own.size(name)}, and this one's {base.size(name)}")
    if own.vocabulary_size != base.vocabulary_size and not (tokenizer and _was_resized(own, base, tokenizer)):
        cause = f"its vocabulary has {own.vocabulary_size} rows, and this one's {base.vocabulary_size}"
        raise misfit(cause, "give the model that it was tuned from, and if tokens were added, their --tokenizer")


def _was_resized(own: TextModel, base: TextModel, places: Places) -> bool:
    """Whether the base's tokens keep their ids, and those that training added are known."""
    try:
        ours, theirs = own.tokenizer(places), base.tokenizer(original := Places.find(base.checkpoint.folder))
    except GGUFSmithError:
        return False
    if places.main == original.main and len(ours.tokens) != own.vocabulary_size:
        return False
    # Special tokens may be renamed.
    ordinary = [index for index, type in enumerate(theirs.types) if type == keys.NORMAL]
    return len(ours.tokens) >= len(theirs.tokens) and all(ours.tokens[i] == theirs.tokens[i] for i in ordinary)
