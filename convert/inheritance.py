"""What a fine-tune lost of its base model: the vision tower, the MTP layers or the tokenizer."""

from pathlib import Path

from ..formats.checkpoint import Checkpoint
from ..quant.errors import OptionError
from .source import Source


def inherit(checkpoint: Checkpoint, source: Source) -> tuple[Checkpoint, Source, Path]:
    """The fine-tune with what it lacks taken from `source.base`, the source to convert it by, and the base's folder."""
    cause = f"it is for a source that is an adapter, and {source.location} is not one"
    raise OptionError.of("option-not-applicable", "--base", cause)
