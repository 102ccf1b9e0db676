"""What the commands need beside the public functions: the choices of options, and the types inside results.

These names are not public, and may change.
"""

from pathlib import Path

from .analyze.difference import KeyDifference, TensorDifference
from .analyze.summary import Attention, Experts, Share, Tokenizer
from .architectures.names import Place, place_of
from .arguments import size_in_bytes
from .formats.containers import CONTAINERS
from .formats.gguf.values import Argument
from .formats.model import Layout
from .formats.output import PendingFile, check_destination
from .quant.codec import SEARCHES
from .quant.errors import collecting_warnings, warn
from .quant.threads import Progress
from .quant.types import TensorType
from .recipes.mixes import MIXES, is_mix
from .recipes.type_patterns import split_rule
from .write.pipeline import EXECUTORS

__all__ = [
    "EXECUTORS",
    "FORMATS",
    "MIXES",
    "SEARCHES",
    "Argument",
    "Attention",
    "Experts",
    "KeyDifference",
    "Place",
    "Progress",
    "Share",
    "TensorDifference",
    "TensorType",
    "Tokenizer",
    "check_destination",
    "collecting_warnings",
    "is_mix",
    "place_of",
    "size_in_bytes",
    "split_rule",
    "warn",
    "write_whole",
]

FORMATS = tuple(CONTAINERS)


def write_whole(path: Path, content: bytes) -> None:
    """Writes a small file, which appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pending = PendingFile(path)
    try:
        pending.start(Layout(len(content), {0: content}, {}))
        pending.sync()
        pending.publish()
    finally:
        pending.discard()
