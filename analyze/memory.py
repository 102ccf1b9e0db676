"""The memory that llama.cpp allocates for a model and one sequence, with the defaults of its programs."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..architectures import buffers
from ..architectures.records import hparams_of
from ..formats.model import Model
from ..quant.types import TensorType

_CACHE_BYTES, _STATE_BYTES = 2, 4  # F16 and F32
USUAL_CONTEXT = 4096
"""Ollama's default, and the least to which llama.cpp shortens a context that does not fit."""


@dataclass(frozen=True)
class Memory:
    """In bytes."""

    context: int
    weights: int
    kv_cache: int
    recurrent_state: int
    total: int
    """Of the three above, which are the same on every backend."""
    guessed: bool = False
    """True if ggufsmith has no full record of the architecture, whose cache and state may then be of another size."""
    working: int = 0
    """An estimate for an x86 CPU: the compute and output buffers, and any second copy of a tied embedding."""

    @property
    def needed(self) -> int:
        return self.total + self.working


def estimate(model: Model, context: int, types: Mapping[str, TensorType] | None = None) -> Memory:
    """`types` are those that the tensors will have, if not their own."""
    hparams = hparams_of(model)
    architecture, blocks = hparams.architecture, [block for block in hparams.blocks if block.cached]
    cache = architecture.cache
    kv_cache = _CACHE_BYTES * sum(cache.kv_values(hparams, block, context) for block in blocks if block.attends)
    state = _STATE_BYTES * sum(cache.state_values(hparams, block) for block in blocks)
    is_projector = architecture.kind == "projector"
    weights, working = (
        0,
        buffers.of_projector(model) if is_projector else buffers.of_text_model(model, hparams, context),
    )
    for name, tensor in model.tensors.items():
        type = types[name] if types else tensor.type
        nbytes = type.nbytes(tensor.size) if types else tensor.nbytes
        weights += nbytes
        working += nbytes * (buffers.copies(model, name, type) - 1)
    return Memory(context, weights, kv_cache, state, weights + kv_cache + state, architecture.is_partial, working)


def usual_context(model: Model) -> int:
    return min(hparams_of(model).number("context_length") or USUAL_CONTEXT, USUAL_CONTEXT)
