"""The record of one architecture, which conversion, the mixes, pruning, `check` and the memory estimate all read."""
# ruff: noqa: RUF009 (the defaults are named tuples)

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from ..formats.metadata import Metadata
from .cache import Cache
from .experts import Experts
from .hparams import HParams
from .layers import Cycle, Mtp, Recurrence, Windows
from .requirements import Requirements, Scope
from .shapes import Shapes

LLAMA_CPP_BUILD = "f5e6915c2"
"""The llama.cpp that the records follow."""

Faults: TypeAlias = Iterable[tuple[str, str]]
"""Keys, without the architecture's prefix, each with what is wrong with it."""


class Runtime(Enum):
    """What loads files with an architecture's name."""

    LLAMA_CPP = auto()
    NEWER_LLAMA_CPP = auto()
    """Only builds after 9222, which many people still run."""
    OLLAMA = auto()
    """Ollama's own engine."""
    DIFFUSION = auto()
    """ComfyUI-GGUF and stable-diffusion.cpp."""
    OTHER = auto()


class Quantizing(NamedTuple):
    """Where llama-quantize treats an architecture unlike the rest. `roles` has what holds for all."""

    never: str = ""
    """A regular expression for the tensors that keep their type."""
    as_q8_0: str = ""
    """A regular expression for small tensors that get Q8_0 in every mix."""
    layers_of_70b: int | None = None
    """The number of layers by which it recognises a 70B model."""
    gqa_in_70b: bool = False
    """Without grouped queries, a model of that depth is a 65B."""
    falcon_rules: bool = False
    """Whether the rules that it has for Falcon apply."""


class Pruning(NamedTuple):
    """What llama.cpp infers from a layer's number or from the model's depth, and no key restates."""

    without_rope: Cycle | None = None
    """The layers that have no RoPE."""
    rope_unless_windowed: bool = False
    """In a model without a sliding window, all have RoPE after all."""
    by_depth: tuple[str, tuple[int, ...]] | None = None
    """A setting, and the depths that change it."""
    restate: Callable[[HParams, int], Metadata] = lambda *_: {}
    """Keys that keep a model what it was, given its new depth. It may refuse."""


@dataclass(frozen=True, eq=False)
class Architecture:
    """The defaults describe a model like Llama, so that a record states only where it differs."""

    name: str
    """Its general.architecture, which also prefixes its keys."""
    loads: Requirements = field(default=frozenset(), repr=False)
    """The keys that llama.cpp requires beside `parts.COMMON`, and every tensor that it loads: it refuses any other.

    A partial record leaves this empty. Its files are inspected and quantized, and never called sound.
    """
    _: KW_ONLY
    runtime: Runtime = Runtime.LLAMA_CPP
    kind: Literal["model", "projector", "control vector"] = "model"
    outputs_tokens: bool = True
    """Whether `output` has a row for each token."""
    key_faults: Callable[[HParams], Faults] = lambda _: ()
    """What llama.cpp asserts of the keys of this architecture alone."""

    windows: Windows | None = None
    """Without it, llama.cpp caches the whole context, even if a file states a window."""
    recurrence: Recurrence | None = None
    experts: Experts = Experts()
    mtp: Mtp = Mtp()
    uneven_blocks: bool = False
    """Whether blocks of the same sizes may have different tensors."""

    shapes: Shapes | None = Shapes()
    """None if they are not on record."""
    cache: Cache = Cache()
    quantizing: Quantizing = Quantizing()
    pruning: Pruning = Pruning()

    @property
    def is_partial(self) -> bool:
        return not self.loads

    @property
    def is_for_llama_cpp(self) -> bool:
        return self.runtime in (Runtime.LLAMA_CPP, Runtime.NEWER_LLAMA_CPP)

    @cached_property
    def scopes(self) -> frozenset[Scope]:
        return frozenset(requirement.scope for requirement in self.loads)

    def reads(self, key: str) -> bool:
        """Whether `loads` names this key. If the record is partial, it may."""
        return self.is_partial or any(requirement.name == key for requirement in self.loads)
