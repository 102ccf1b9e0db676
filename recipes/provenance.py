"""The keys that say what a file was made from, if that was quantized already."""

from pathlib import PurePath

from ..formats.metadata import Metadata
from ..formats.model import Model
from .mixes import mix_of

QUANTIZED_BY = "general.quantized_by"
TARGET = "quantize.target"
_OWN, _SOURCE = "quantize.", "quantize.source."
FILE = _SOURCE + "file"
TYPES = _SOURCE + "types"
"""Of each file on the way, the oldest first."""
REQUANTIZED = _SOURCE + "requantized_count"
# llama-quantize writes these with the folders of its machine.
_PATHS = "quantize.imatrix.file", "quantize.imatrix.dataset"


def filename_of(model: Model) -> str:
    """With no folder, since files get published."""
    return PurePath(model.sources[0].name).name


def has_history(model: Model) -> bool:
    """Whether a GGUF's weights were rounded before, even if they have been decoded since."""
    is_quantized = any(tensor.type.is_quantized for tensor in model.tensors.values())
    return model.format == "gguf" and (is_quantized or any(key.startswith(_OWN) for key in model.metadata))


def restated(metadata: Metadata, original: Model, requantized: int) -> Metadata:
    """The metadata for a file that is made from `original`. What told how that was rounded now tells of the source."""
    earlier = metadata.get(TYPES)
    keys: Metadata = {
        FILE: filename_of(original),
        TYPES: [*(earlier if isinstance(earlier, list) else ()), mix_of(original).name],
        REQUANTIZED: requantized,
    }
    kept: Metadata = {}
    for key, value in metadata.items():
        if key == QUANTIZED_BY or (key.startswith(_OWN) and not key.startswith(_SOURCE)):
            own = PurePath(value).name if key in _PATHS and isinstance(value, str) else value
            keys.setdefault(_SOURCE + key.partition(".")[2], own)
        elif not key.startswith(_SOURCE):
            kept[key] = value
    return kept | keys
