"""What a file says that it was made from, and how."""

from dataclasses import dataclass

from ..formats.gguf.values import text_of
from ..formats.metadata import Metadata, whole_number
from ..recipes import provenance


@dataclass(frozen=True)
class Guidance:
    """An importance matrix or a calibration, by the text that it ran."""

    text: str
    chunks: int


@dataclass(frozen=True)
class Rounding:
    """What one quantization took into account. Neither is on record for plain rounding."""

    imatrix: Guidance | None = None
    calibration: Guidance | None = None


@dataclass(frozen=True)
class Requantized:
    """The quantized GGUF that a file was made from."""

    file: str
    types: tuple[str, ...]
    """Of that file, after those of any that it was made from in turn."""
    tensors: int
    """How many were rounded a second time. The others were copied."""
    rounding: Rounding


@dataclass(frozen=True)
class Origin:
    """What a file does not state is empty or None."""

    source: str = ""
    """The checkpoint: its name on the Hub, or else its address."""
    revision: str = ""
    quantized_by: str = ""
    rounding: Rounding = Rounding()
    requantized: Requantized | None = None


def origin_of(metadata: Metadata) -> Origin:
    repository, *addresses, subfolder, revision = (
        text_of(metadata, f"general.source.{name}")
        for name in ("huggingface.repository", "repo_url", "url", "subfolder", "revision")
    )
    names = f"{repository}/{subfolder}" if repository and subfolder else repository, *addresses
    return Origin(
        source=next(filter(None, names), ""),
        revision=revision,
        quantized_by=text_of(metadata, "general.quantized_by"),
        rounding=_rounding(metadata, "quantize"),
        requantized=_requantized(metadata),
    )


def _requantized(metadata: Metadata) -> Requantized | None:
    if not isinstance(types := metadata.get(provenance.TYPES), list):
        return None
    file, count = text_of(metadata, provenance.FILE), whole_number(metadata, provenance.REQUANTIZED)
    return Requantized(file, tuple(types), count, _rounding(metadata, "quantize.source"))


def _rounding(metadata: Metadata, prefix: str) -> Rounding:
    return Rounding(
        _guidance(metadata, f"{prefix}.imatrix.", "dataset", "chunks_count"),
        _guidance(metadata, f"{prefix}.calibration.", "text", "chunks"),
    )


def _guidance(metadata: Metadata, prefix: str, text: str, chunks: str) -> Guidance | None:
    if not any(key.startswith(prefix) for key in metadata):
        return None
    return Guidance(text_of(metadata, prefix + text), whole_number(metadata, prefix + chunks))
