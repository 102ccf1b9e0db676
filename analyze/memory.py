"""The memory that llama.cpp allocates for a model and one sequence, with the defaults of its programs."""

from dataclasses import dataclass

from ..architectures.records import hparams_of
from ..formats.model import Model

_CACHE_BYTES, _STATE_BYTES = 2, 4  # F16 and F32


@dataclass(frozen=True)
class Memory:
    """In bytes. Compute buffers, which depend on the backend, are not included."""

    context: int
    weights: int
    kv_cache: int
    recurrent_state: int
    total: int
    guessed: bool = False
    """True if ggufsmith has no full record of the architecture, whose cache and state may then be of another size."""


def estimate(model: Model, context: int) -> Memory:
    hparams = hparams_of(model)
    cache, blocks = hparams.architecture.cache, [block for block in hparams.blocks if block.cached]
    weights = sum(tensor.nbytes for tensor in model.tensors.values())
    kv_cache = _CACHE_BYTES * sum(cache.kv_values(hparams, block, context) for block in blocks if block.attends)
    state = _STATE_BYTES * sum(cache.state_values(hparams, block) for block in blocks)
    return Memory(context, weights, kv_cache, state, weights + kv_cache + state, hparams.architecture.is_partial)
