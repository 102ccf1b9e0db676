"""Projectors (`mmproj`): the keys that llama.cpp reads of every encoder, and types that it cannot compute with."""

from collections.abc import Iterator

import numpy as np

from ...architectures import projectors
from ...formats.gguf.values import text_of, type_of
from ...formats.metadata import Metadata
from ...formats.model import Model
from .findings import Finding, edit, error

_SIZES = ("embedding_length", "feed_forward_length", "block_count", "projection_dim", "attention.head_count")
_COMMON = dict.fromkeys(_SIZES, "uint32") | {"attention.layer_norm_epsilon": "float32"}
_IMAGES = {"image_size": "uint32", "patch_size": "uint32", "image_mean": "float32[]", "image_std": "float32[]"}
_KEYS = {"vision": _COMMON | _IMAGES, "audio": _COMMON | {"num_mel_bins": "uint32"}, "gen.audio": _COMMON}
_CHANNELS = 3


def check(model: Model) -> Iterator[Finding]:
    for modality in _KEYS:
        if model.metadata.get(f"clip.has_{modality.replace('.', '_')}_encoder") is True:
            for key, cause in _faults(model.metadata, modality):
                yield error("bad-metadata", key, cause, edit("set", f"{key}=VALUE"))
    kinds = projectors.kinds_of(model.metadata)
    for name, tensor in model.tensors.items():
        if projectors.unusable(name, tensor.shape, tensor.type, kinds):
            remedy = "quantize the 16-bit projector again with ggufsmith, which keeps such tensors as floats"
            cause = f"llama.cpp loads it, then crashes: it cannot compute with it in {tensor.type}"
            yield error("unsupported-type", name, cause, remedy)


def _faults(metadata: Metadata, modality: str) -> Iterator[tuple[str, str]]:
    if not (text_of(metadata, "clip.projector_type") or text_of(metadata, f"clip.{modality}.projector_type")):
        yield f"clip.{modality}.projector_type", "it is missing, and so is clip.projector_type"
    for name, wanted in _KEYS[modality].items():
        if (value := metadata.get(key := f"clip.{modality}.{name}")) is None:
            yield key, "it is missing"
        elif type_of(value) != wanted:
            yield key, f"it is {type_of(value)}, and llama.cpp wants {wanted}"
        elif isinstance(value, np.ndarray) and len(value) < _CHANNELS:
            yield key, f"it has {len(value)} values for {_CHANNELS} colours"
