"""The memory that llama.cpp allocates for a model and one sequence, with the defaults of its programs."""

from dataclasses import dataclass

from ..architectures.records import ARCHITECTURES
from ..architectures.structure import Block, Structure
from ..formats.model import Model

_CELL_MULTIPLE = 256
_MICRO_BATCH = 512
_CACHE_BYTES, _STATE_BYTES = 2, 4  # F16 and F32
# Sparse attention caches an indexer's keys too: so many vectors of the indexer's length for each token.
_INDEXER_VECTORS = {
    "deepseek32": 1, "dots3note": 1, "glm-dsa": 1, "glm5-next": 3, "hy_v4": 1, "kimi-k31": 1, "minimax-m3": 1,
    "mistral-large4": 1,
}  # fmt: skip
# DeepSeek V4's blocks that compress by this ratio have an indexer, and windows that overlap.
_INDEXED_RATIO = 4


@dataclass(frozen=True)
class Memory:
    """In bytes. Compute buffers, which depend on the backend, are not included."""

    context: int
    weights: int
    kv_cache: int
    recurrent_state: int
    total: int
    guessed: bool = False
    """True if ggufsmith has no record of the architecture, whose cache and state may then be of another size."""


def estimate(model: Model, context: int) -> Memory:
    structure = Structure(model)
    blocks = {number: block for number, block in enumerate(structure.blocks) if block.cached}
    weights = sum(tensor.nbytes for tensor in model.tensors.values())
    cache = _CACHE_BYTES * sum(_cache_values(n, b, structure, context) for n, b in blocks.items() if b.attends)
    state = _STATE_BYTES * sum(_state_values(n, b, structure) for n, b in blocks.items())
    guessed = structure.architecture not in ARCHITECTURES
    return Memory(context, weights, cache, state, weights + cache + state, guessed)


def _padded(tokens: int) -> int:
    return tokens + -tokens % _CELL_MULTIPLE


def _cache_values(number: int, block: Block, structure: Structure, context: int) -> int:
    cells = _padded(min(context, block.window + _MICRO_BATCH) if block.window else context)
    if structure.architecture == "deepseek4":
        ratio, length = _compression(number, block, structure)
        return cells * block.key_length + (_padded(-(-_padded(context) // ratio)) * length if ratio else 0)
    # Latent attention reads its values out of the cached keys.
    own = block.kv_heads * (block.key_length + (0 if structure.is_latent else block.value_length))
    if structure.borrows_cache(number):
        own = 0
    return cells * (own + _indexer_values(number, block, structure))


def _indexer_values(number: int, block: Block, structure: Structure) -> int:
    architecture = structure.architecture
    if architecture not in _INDEXER_VECTORS or not structure.number("attention.indexer.top_k"):
        return 0
    by_default = architecture != "minimax-m3" or number >= structure.number("leading_dense_block_count")
    if architecture != "deepseek32" and not structure.number("attention.indexer.types", by_default, number):
        return 0
    keys = _INDEXER_VECTORS[architecture] * structure.number("attention.indexer.key_length")
    # Without latent attention, llama.cpp also allocates values for the indexer, which it never uses.
    return keys + (0 if structure.is_latent else block.value_length)


def _compression(number: int, block: Block, structure: Structure) -> tuple[int, int]:
    """How many tokens DeepSeek V4 compresses into one cell, and the values of that cell."""
    ratio = structure.number("attention.compress_ratios", block=number)
    return ratio, block.key_length + structure.number("attention.indexer.key_length") * (ratio == _INDEXED_RATIO)


def _state_values(block_number: int, block: Block, structure: Structure) -> int:
    """The last inputs, for a token shift, a convolution or a compression, and the state itself."""
    number = structure.number
    if structure.architecture == "deepseek4":
        ratio, length = _compression(block_number, block, structure)
        return 2 * ratio * length * (4 if ratio == _INDEXED_RATIO else 1)
    if not block.recurs:
        return 0
    remembered = max(number("ssm.conv_kernel") - 1, 0)
    if head := number("wkv.head_size"):
        return structure.width * (number("token_shift_count", 2) + head)
    if kernel := number("shortconv.l_cache"):
        return structure.width * (kernel - 1)
    if head := number("kda.head_dim"):
        return block.heads * head * (3 * remembered + head)
    if structure.architecture == "minimax-01":
        return block.heads * block.key_length**2
    inner, state = number("ssm.inner_size"), number("ssm.state_size")
    return remembered * (inner + 2 * number("ssm.group_count") * state) + state * inner
