"""The memory that llama.cpp allocates for a model and one sequence, with the defaults of its programs."""

from dataclasses import dataclass

from ..formats.model import Model
from .structure import Block, Structure

_CELL_MULTIPLE = 256
_MICRO_BATCH = 512
_CACHE_BYTES, _STATE_BYTES = 2, 4  # F16 and F32


@dataclass(frozen=True)
class Memory:
    """In bytes. Compute buffers, which depend on the backend, are not included."""

    context: int
    weights: int
    kv_cache: int
    recurrent_state: int
    total: int


def estimate(model: Model, context: int) -> Memory:
    structure = Structure(model)
    blocks = [block for block in structure.blocks if block.cached]
    weights = sum(tensor.nbytes for tensor in model.tensors.values())
    cache = _CACHE_BYTES * sum(_cells(b, context) * _cell_values(b, structure) for b in blocks if b.attends)
    state = _STATE_BYTES * sum(_state_values(block, structure) for block in blocks if block.recurs)
    return Memory(context, weights, cache, state, weights + cache + state)


def _cells(block: Block, context: int) -> int:
    tokens = min(context, block.window + _MICRO_BATCH) if block.window else context
    return tokens + -tokens % _CELL_MULTIPLE


def _cell_values(block: Block, structure: Structure) -> int:
    # Latent attention reads its values out of the cached keys.
    return block.kv_heads * (block.key_length + (0 if structure.is_latent else block.value_length))


def _state_values(block: Block, structure: Structure) -> int:
    """The last inputs, for a token shift or a convolution, and the state itself."""
    number = structure.number
    remembered = max(number("ssm.conv_kernel") - 1, 0)
    if head := number("wkv.head_size"):
        return structure.width * (number("token_shift_count", 2) + head)
    if kernel := number("shortconv.l_cache"):
        return structure.width * (kernel - 1)
    if head := number("kda.head_dim"):
        return block.heads * head * (3 * remembered + head)
    inner, state = number("ssm.inner_size"), number("ssm.state_size")
    return remembered * (inner + 2 * number("ssm.group_count") * state) + state * inner
