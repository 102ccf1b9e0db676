"""RWKV 4 to 7, to GGUF and to rwkv.cpp. The evaluator in run/rwkv reads the same `Weights`."""

from dataclasses import dataclass
from pathlib import PurePath

from ....formats import rwkv_cpp
from ....formats.checkpoint import Checkpoint
from ....formats.metadata import Metadata
from ....formats.model import Model
from ....quant.errors import warn
from ...family import in_working_precision
from ...source import TokenizerChoice
from . import for_llama_cpp, for_rwkv_cpp, loading, vocabulary


@dataclass(frozen=True)
class ToGguf:
    name: str = "RWKV"
    architectures: tuple[str, ...] = loading.ARCHITECTURES
    format: str = "gguf"

    def convert(self, checkpoint: Checkpoint, tokenizer: TokenizerChoice) -> Model:
        weights = loading.from_checkpoint(checkpoint)
        model = for_llama_cpp.write(weights, checkpoint.sources[0].name)
        keys = vocabulary.read(tokenizer, checkpoint.folder, weights.sizes.vocabulary, loading.settings_of(checkpoint))
        return Model(
            "gguf", model.metadata | _names(checkpoint) | keys, in_working_precision(model.tensors), checkpoint.sources
        )


@dataclass(frozen=True)
class ToRwkvCpp(ToGguf):
    format: str = "rwkv.cpp"

    def convert(self, checkpoint: Checkpoint, tokenizer: TokenizerChoice) -> Model:
        if tokenizer != TokenizerChoice():
            warn(
                "option-ignored",
                "--tokenizer" if tokenizer.path else "--pre-tokenizer",
                "a rwkv.cpp file holds no vocabulary, so the tokenizer is not used",
                "leave the option out",
            )
        if loading.container_of(checkpoint) == self.format:
            model = rwkv_cpp.read(checkpoint.sources[0])
        else:
            model = for_rwkv_cpp.write(loading.from_checkpoint(checkpoint))
        return Model(self.format, model.metadata | _names(checkpoint), model.tensors, checkpoint.sources)


def _names(checkpoint: Checkpoint) -> Metadata:
    """A lone file is named after itself, and not after its folder."""
    if checkpoint.weights_file is None or loading.settings_of(checkpoint):
        return {}
    return dict.fromkeys(("general.name", "general.basename"), PurePath(checkpoint.weights_file).stem)


FAMILIES = [ToGguf(), ToRwkvCpp()]
