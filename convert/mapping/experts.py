"""Mixtures of experts: the ways in which checkpoints store them, and the ways in which they are chosen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ...formats.metadata import Metadata
from . import decoder
from .config import MAX_EXPERTS, Config, unsupported
from .header import Header, Settings
from .rules import Either, Group, Pool, Rule, Split, Stack, Weight
from .steps import Transpose

SOFTMAX, SIGMOID, SQRT_SOFTPLUS = 1, 2, 4
W1_W3_W2 = ("w1", "w3", "w2")
"""Gate, up and down, as Mixtral names them."""

KEYS = {"expert_count": "num_experts", "expert_used_count": "num_experts_per_tok"}
LOCAL_KEYS = KEYS | {"expert_count": "num_local_experts", "expert_feed_forward_length": "intermediate_size"}
"""As Mixtral names them."""
WIDTH = {"expert_feed_forward_length": "moe_intermediate_size"}
SHARED_WIDTH = {"expert_shared_feed_forward_length": "shared_expert_intermediate_size"}
IN_EVERY_LAYER = {"decoder_sparse_step": 1, "mlp_only_layers": (None, [])}


def counts(c: Config, total: str) -> Metadata:
    """`KEYS`, for a family that has experts only in some of its models. `total` is the setting that counts them."""
    used = KEYS["expert_used_count"]
    c.require_positive(total, used)
    c.require_at_most(total, MAX_EXPERTS)
    c.require_at_most(used, getattr(c, total))
    return {"expert_count": getattr(c, total), "expert_used_count": getattr(c, used)}


def router(source: str, count: int, hidden: int, *, bias: bool = False) -> Rule:
    return decoder.linear(source, "ffn_gate_inp", (count, hidden), bias=bias)


def fused_mlp(gate_up: str, down: str, hidden: int, width: int, *, suffix: str = "", stack: int = 0) -> Rule:
    """Gate and up in one tensor; with `stack`, that many experts in each tensor."""
    lead = (stack,) if stack else ()
    halves = {f"ffn_gate{suffix}.weight": width, f"ffn_up{suffix}.weight": width}
    rules = (
        Split(gate_up, halves, (*lead, 2 * width, hidden)),
        Weight(down, f"ffn_down{suffix}.weight", (*lead, hidden, width)),
    )
    return Group("", "", rules)


def stacked(source: str, count: int, hidden: int, width: int) -> Rule:
    """Experts that are stacked, with gate and up fused, which are parted."""
    return fused_mlp(f"{source}.gate_up_proj", f"{source}.down_proj", hidden, width, suffix="_exps", stack=count)


def kept_fused(source: str, count: int, hidden: int, width: int) -> Rule:
    """The same with gate and up left together, as some GGUF files have them."""
    rules = (
        Weight("gate_up_proj", "ffn_gate_up_exps.weight", (count, 2 * width, hidden)),
        Weight("down_proj", "ffn_down_exps.weight", (count, hidden, width)),
    )
    return Group(f"{source}.", "", rules)


class InputFirst(Group):
    """Stacked experts whose matrices are transposed. They have the usual names, so their shapes tell them apart."""

    def __init__(self, source: str, count: int, hidden: int, width: int) -> None:
        self.shapes = {"gate_up_proj": (count, hidden, 2 * width), "down_proj": (count, width, hidden)}
        halves = {"ffn_gate_exps.weight": width, "ffn_up_exps.weight": width}
        gate_up = Split("gate_up_proj", halves, self.shapes["gate_up_proj"], steps=[Transpose()])
        down = Weight("down_proj", "ffn_down_exps.weight", self.shapes["down_proj"], [Transpose()])
        super().__init__(f"{source}.", "", (gate_up, down))

    def applies(self, source: Pool) -> bool:
        own = source.under(self.source)
        return all(name in own and own.left[own.prefix + name].shape == shape for name, shape in self.shapes.items())


def weights(source: str, count: int, hidden: int, width: int, names: Sequence[str] = decoder.PROJECTIONS) -> Rule:
    """Routed experts, stored one by one under `names`, or stacked."""
    shapes = {"gate": (count, width, hidden), "up": (count, width, hidden), "down": (count, hidden, width)}
    separate = [
        Stack(f"{{}}.{name}.weight", f"ffn_{part}_exps.weight", shape)
        for name, (part, shape) in zip(names, shapes.items(), strict=True)
    ]
    sizes = count, hidden, width
    return Either(Group(f"{source}.", "", separate), stacked(source, *sizes), kept_fused(source, *sizes))


def routed(count: int, hidden: int, width: int) -> Iterator[Rule]:
    """A router and its experts, under their usual names."""
    yield router("mlp.gate", count, hidden)
    yield weights("mlp.experts", count, hidden, width)


def gated_shared(hidden: int, width: int) -> Iterator[Rule]:
    """Qwen's shared expert, which has a gate of its own."""
    yield decoder.linear("mlp.shared_expert_gate", "ffn_gate_inp_shexp", (1, hidden))
    yield from decoder.mlp("mlp.shared_expert", hidden, width, suffix="_shexp")


@dataclass(frozen=True, kw_only=True)
class GroupedConfig(decoder.DecoderConfig):
    """DeepSeek's scheme: dense layers first, then shared experts beside routed ones that are chosen by groups."""

    ALIASES: ClassVar[Mapping[str, tuple[str, ...]]] = {"n_routed_experts": ("num_experts", "num_local_experts")}
    HARMLESS: ClassVar[tuple[str, ...]] = ("num_(routed|shared)_experts", "qk_head_dim")  # shown by the weights

    n_routed_experts: int
    num_experts_per_tok: int
    moe_intermediate_size: int
    n_shared_experts: int = 1
    first_k_dense_replace: int
    routed_scaling_factor: float = 1.0
    norm_topk_prob: bool = True
    n_group: int | None = 1
    topk_group: int | None = 1


GROUPED_KEYS = {
    **decoder.KEYS,
    **KEYS,
    **WIDTH,
    "expert_count": "n_routed_experts",
    "expert_shared_count": "n_shared_experts",
    "leading_dense_block_count": "first_k_dense_replace",
    "expert_weights_scale": "routed_scaling_factor",
    "expert_weights_norm": "norm_topk_prob",
}


def group_metadata(c: GroupedConfig) -> Metadata:
    """No keys if every group is chosen, which llama.cpp would not load."""
    if not c.n_group or not c.topk_group or c.topk_group >= c.n_group:
        return {}
    c.require_multiple("n_routed_experts", c.n_group)
    c.require_at_most("n_group", c.n_routed_experts // 2)
    c.require_at_most("num_experts_per_tok", c.n_routed_experts // c.n_group * c.topk_group)
    return {"expert_group_count": c.n_group, "expert_group_used_count": c.topk_group}


def leading_dense(kinds: list[str], layers: int) -> int:
    """The count of dense layers, from a config's `mlp_layer_types`."""
    if len(kinds) != layers or kinds != sorted(kinds) or not {*kinds} <= {"dense", "sparse"}:
        raise unsupported("mlp_layer_types must list every layer", "llama.cpp needs the dense before the sparse")
    return kinds.count("dense")


def restore_groups(file: Header) -> Settings:
    groups = file.count("expert_group_count", 0) or 1
    return {"n_group": groups, "topk_group": file.count("expert_group_used_count", 0) or groups}


def require_gating(file: Header, function: int, unstated: int | None = None) -> None:
    """`unstated` is the function that llama.cpp takes where a file names none, if that may be another."""
    if (stated := file.count("expert_gating_func", 0) or unstated or function) != function:
        raise file.error("expert_gating_func", f"taken as {stated}, which transformers does not have for this model")


def grouped(c: GroupedConfig, number: int, *, biased: bool) -> Iterator[Rule]:
    """The feed-forward part of one layer."""
    if number < c.first_k_dense_replace:
        yield from decoder.mlp("mlp", c.hidden_size, c.intermediate_size)
        return
    yield from routed(c.n_routed_experts, c.hidden_size, c.moe_intermediate_size)
    shared_width = c.n_shared_experts * c.moe_intermediate_size
    yield from decoder.mlp("mlp.shared_experts", c.hidden_size, shared_width, suffix="_shexp")
    if biased:
        yield Weight("mlp.gate.e_score_correction_bias", "exp_probs_b.bias", (c.n_routed_experts,))
