"""The parts of a GPT-like decoder: LayerNorm, an MLP with no gate, and queries, keys and values in one matrix."""

from collections.abc import Iterator, Mapping, Sequence

from . import decoder
from .header import Header, Settings
from .rules import Alias, Either, Group, Rename, Rule, Weight
from .steps import GroupedToTiled, Step

GELU = ("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh")
"""llama.cpp has the tanh form for all of them. The exact one is as near to it as its 16-bit table is."""
PRE_NORMS = {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm"}
EPSILON = "attention.layer_norm_epsilon"
CLAMP = "attention.clamp_kqv"


def keys(epsilon: str, *, head_size: bool = False) -> dict[str, str]:
    """`decoder.KEYS` for LayerNorm. The size of a head is stated only where it need not follow from the width."""
    left_out = ("rms_norm_eps",) if head_size else ("rms_norm_eps", "head_size")
    return {key: name for key, name in decoder.KEYS.items() if name not in left_out} | {EPSILON: epsilon}


def tied(file: Header) -> Settings:
    return {"tie_word_embeddings": "output.weight" not in file.tensors}


def restore_partial(file: Header) -> Settings:
    """`decoder.restore`, where a config that is silent rotates only part of each head."""
    return {"partial_rotary_factor": 1.0} | decoder.restore(file)


def embeddings_and_head(
    source: str, shape: tuple[int, int], *, tied: bool, heads: Sequence[str] = ("lm_head",), always_head: bool = False
) -> Iterator[Rule]:
    """As in `decoder`, for embeddings that are named `source`. `heads` are the names that the head goes by."""
    if tied:
        yield from (Rename(rf"^{head}\.weight$", f"{source}.weight") for head in heads)
        if always_head:
            yield from (Alias(f"{source}.weight", f"{head}.weight") for head in heads[:1])
    yield Weight(f"{source}.weight", "token_embd.weight", shape)
    yield Either(*(Weight(f"{head}.weight", "output.weight", shape, optional=tied) for head in heads))


def layers(prefix: str, count: int, *rules: Rule) -> Iterator[Rule]:
    return (Group(f"{prefix}.{number}.", f"blk.{number}.", rules) for number in range(count))


def layer_norms(names: Mapping[str, str], size: int, steps: Sequence[Step] = ()) -> Iterator[Rule]:
    """`steps` are for the weights alone."""
    for source, target in names.items():
        yield decoder.norm(source, target, size, steps)
        yield Weight(f"{source}.bias", f"{target}.bias", (size,))


def mlp(up: str, down: str, hidden: int, width: int, *, bias: bool) -> Iterator[Rule]:
    yield decoder.linear(up, "ffn_up", (width, hidden), bias=bias)
    yield decoder.linear(down, "ffn_down", (hidden, width), bias=bias)


def qkv_by_head(source: str, hidden: int, heads: int) -> Rule:
    """Megatron keeps each head's query, key and value together. llama.cpp wants all the queries first."""
    steps = [GroupedToTiled(heads, 3, hidden // heads)]
    return decoder.linear(source, "attn_qkv", (3 * hidden, hidden), bias=True, steps=steps)


def megatron_layer(attention: str, hidden: int, heads: int, width: int) -> Iterator[Rule]:
    yield from layer_norms(PRE_NORMS, hidden)
    yield qkv_by_head(f"{attention}.query_key_value", hidden, heads)
    yield decoder.linear(f"{attention}.dense", "attn_output", (hidden, hidden), bias=True)
    yield from mlp("mlp.dense_h_to_4h", "mlp.dense_4h_to_h", hidden, width, bias=True)
