"""What the commands need beside the public functions: the choices of options, and the types inside results.

These names are not public, and may change.
"""

from typing import TYPE_CHECKING

from .quant import lazy

_HOMES = {
    "analyze.difference": "KeyChange KeyDifference TensorDifference",
    "analyze.origin": "Guidance Origin Requantized Rounding",
    "analyze.summary": "Attention Experts Share Tokenizer",
    "architectures.names": "Place place_of",
    "arguments": "size_in_bytes",
    "calibrate.effort": "EFFORTS",
    "formats.containers": "FORMATS",
    "formats.gguf.values": "Argument",
    "formats.output": "check_destination write_whole",
    "formats.sources": "shown_name",
    "publish.manifest": "describe_files",
    "quant.codec": "SEARCHES",
    "quant.errors": "collecting_warnings warn",
    "quant.threads": "Progress",
    "quant.types": "TensorType",
    "recipes.mixes": "MIXES is_mix",
    "recipes.type_patterns": "split_rule",
    "write.pipeline": "EXECUTORS",
}

if TYPE_CHECKING:
    from .analyze.difference import KeyChange, KeyDifference, TensorDifference
    from .analyze.origin import Guidance, Origin, Requantized, Rounding
    from .analyze.summary import Attention, Experts, Share, Tokenizer
    from .architectures.names import Place, place_of
    from .arguments import size_in_bytes
    from .calibrate.effort import EFFORTS
    from .formats.containers import FORMATS
    from .formats.gguf.values import Argument
    from .formats.output import check_destination, write_whole
    from .formats.sources import shown_name
    from .publish.manifest import describe_files
    from .quant.codec import SEARCHES
    from .quant.errors import collecting_warnings, warn
    from .quant.threads import Progress
    from .quant.types import TensorType
    from .recipes.mixes import MIXES, is_mix
    from .recipes.type_patterns import split_rule
    from .write.pipeline import EXECUTORS
else:

    def __getattr__(name: str) -> object:
        return lazy.attribute(name, _HOMES, __package__)


__all__ = [
    "EFFORTS",
    "EXECUTORS",
    "FORMATS",
    "MIXES",
    "SEARCHES",
    "Argument",
    "Attention",
    "Experts",
    "Guidance",
    "KeyChange",
    "KeyDifference",
    "Origin",
    "Place",
    "Progress",
    "Requantized",
    "Rounding",
    "Share",
    "TensorDifference",
    "TensorType",
    "Tokenizer",
    "check_destination",
    "collecting_warnings",
    "describe_files",
    "is_mix",
    "place_of",
    "shown_name",
    "size_in_bytes",
    "split_rule",
    "warn",
    "write_whole",
]
