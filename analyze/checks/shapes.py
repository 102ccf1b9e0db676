"""Tensors whose shapes disagree with the metadata, or with the same tensor in other blocks."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ...formats.model import Model
from ...formats.tensors import Shape
from ..structure import Block, Structure
from .architectures import ARCHITECTURES
from .findings import Finding, error, warning
from .tensors import peer_groups, stacks_of

_REMEDY = "correct the sizes in the metadata with `ggufsmith edit`, or convert the model again"

# These have a gate for each query, in the same matrix.
_GATED_QUERIES = ("qwen35", "qwen35moe", "qwen3next")
# These keep the width of their attention or feed-forward layers elsewhere, so only their blocks are compared.
_OWN_ATTENTION = ("deepseek2", "glm-dsa", "kimi-linear", "minicpm3", "mistral4", "plm")
_OWN_FEED_FORWARD = ("arctic", "qwen")
_OWN_WIDTH = ("wavtokenizer-dec",)
# These size their experts by feed_forward_length, whatever else the file states.
_FULL_EXPERTS = (
    "arctic", "dbrx", "granite", "granitehybrid", "granitemoe", "hunyuan-moe", "jamba", "llama", "llama-embed",
    "minicpm", "minimax-m2", "mistral3", "nomic-bert-moe", "olmoe", "phimoe", "refact",
)  # fmt: skip


def check(model: Model) -> Iterator[Finding]:
    structure = Structure(model)
    is_known = structure.architecture in ARCHITECTURES
    stack = stacks_of(model)["blk"]
    groups = peer_groups(stack, structure)
    expected: dict[str, list[Shape]] = {}
    if is_known and structure.width and structure.architecture not in _OWN_WIDTH:
        expected = _outer_shapes(model, structure.width)
        for group in groups:
            parts = _block_shapes(structure.blocks[group[0]], structure)
            expected |= {f"blk.{number}.{part}": shapes for number in group for part, shapes in parts.items()}
        expected |= _first_value_residual(structure)
    for name, shapes in expected.items():
        if (tensor := model.tensors.get(name)) and _trimmed(tensor.shape) not in map(_trimmed, shapes):
            yield error(name, f"its shape is {tensor.shape}, and the metadata implies {shapes[0]}", _REMEDY)

    for group in groups:
        peers: dict[str, dict[str, Shape]] = defaultdict(dict)
        for number in group:
            for part, shape in stack[number].items():
                if (name := f"blk.{number}.{part}") not in expected:
                    peers[part][name] = _trimmed(shape)
        for alike in peers.values():
            yield from _odd_ones(alike, is_known)


def _odd_ones(shapes: dict[str, Shape], is_known: bool) -> Iterator[Finding]:
    ((usual, _),) = Counter(shapes.values()).most_common(1)
    example = next(name for name, shape in shapes.items() if shape == usual)
    for name, shape in shapes.items():
        if shape != usual:
            yield (error if is_known else warning)(name, f"its shape is {shape}, and that of {example} is {usual}")


def _trimmed(shape: Shape) -> Shape:
    """Without leading ones, which ggml ignores."""
    return _trimmed(shape[1:]) if shape[:1] == (1,) else shape


def _outer_shapes(model: Model, width: int) -> dict[str, list[Shape]]:
    shapes: dict[str, list[Shape]] = {"output_norm.weight": [(width,)], "output_norm.bias": [(width,)]}
    # The number of rows is checked against the vocabulary.
    for name in model.tensors.keys() & {"token_embd.weight", "output.weight"}:
        shapes[name] = [(model.tensors[name].row_count, width)]
    return dict(sorted(shapes.items()))


def _first_value_residual(structure: Structure) -> dict[str, list[Shape]]:
    """RWKV 7 never applies it, and llama.cpp loads it with another rank than the other blocks have."""
    if not (rank := structure.number("attention.iclr_lora_rank")):
        return {}
    width = structure.width
    return {"blk.0.time_mix_v1.weight": [(rank, width)], "blk.0.time_mix_v2.weight": [(width, rank)]}


def _block_shapes(block: Block, structure: Structure) -> dict[str, list[Shape]]:
    """The shapes that each part may have."""
    architecture, width = structure.architecture, structure.width
    matrices: dict[str, list[Shape]] = {}
    if block.attends and architecture not in _OWN_ATTENTION:
        queries = block.heads * block.key_length * (2 if architecture in _GATED_QUERIES else 1)
        keys, values = block.kv_heads * block.key_length, block.kv_heads * block.value_length
        matrices |= {
            "attn_q": [(queries, width)],
            "attn_k": [(keys, width)],
            "attn_v": [(values, width)],
            "attn_qkv": [(queries + keys + values, width)],
            "attn_output": [(width, block.heads * block.value_length)],
        }
    if architecture not in _OWN_FEED_FORWARD:
        length = block.feed_forward
        # The gate may be in the same matrix as the up projection.
        matrices |= {"ffn_gate": [(length, width)], "ffn_up": [(length, width), (2 * length, width)]}
        matrices |= {"ffn_down": [(width, length)]}
    if experts := structure.expert_count:
        length = block.feed_forward if architecture in _FULL_EXPERTS else structure.expert_length
        inner = structure.number("moe_latent_size") or width
        matrices |= {"ffn_gate_inp": [(experts, width)], "ffn_down_exps": [(experts, inner, length)]}
        matrices |= {"ffn_gate_exps": [(experts, length, inner)], "ffn_up_exps": [(experts, length, inner)]}
    shapes = {f"{part}.weight": allowed for part, allowed in matrices.items()}
    shapes |= {f"{part}.bias": [shape[:-1] for shape in allowed] for part, allowed in matrices.items()}
    return shapes | {f"{norm}.{end}": [(width,)] for norm in ("attn_norm", "ffn_norm") for end in ("weight", "bias")}
