"""Nemotron-H and Nemotron 3: each layer is one of Mamba-2, attention without positions, an MLP, or routed experts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ...formats.metadata import Metadata
from ...formats.tensors import Tensor
from ..family import Family, classes
from ..mapping import decoder, experts, mtp, patterns, ssm
from ..mapping.config import invalid, unsupported
from ..mapping.header import Header, Settings
from ..mapping.patterns import FULL, LINEAR
from ..mapping.rules import Drop, Either, Group, Rename, Rule, Stack, Weight

MLP, MOE = "mlp", "moe"
KINDS = {"M": LINEAR, "*": FULL, "-": MLP, "E": MOE}
MTP_NORMS = {
    "0.enorm": "nextn.enorm",
    "0.hnorm": "nextn.hnorm",
    "0.norm": "attn_norm",
    "1.norm": "post_attention_norm",
    "1.final_layernorm": "nextn.shared_head_norm",
}


@dataclass(frozen=True, kw_only=True)
class NemotronHConfig(experts.GroupedConfig):
    ALIASES = {
        **experts.GroupedConfig.ALIASES,
        "layers_block_type": ("layer_types",),
        "head_dim": ("attention_head_dim",),
        "n_groups": ("mamba_n_groups",),
        "conv_kernel": ("mamba_d_conv",),
        "use_conv_bias": ("mamba_conv_bias",),
        "time_step_limit": ("mamba_dt_limit",),
    }
    FIXED = {
        "mlp_hidden_act": "relu2",
        "mamba_hidden_act": "silu",
        "use_conv_bias": True,
        "time_step_limit": ssm.NO_LIMIT,
        **dict.fromkeys(("attention_bias", "mlp_bias", "use_bias"), False),
    }
    HARMLESS = (
        "(time_step|mamba_dt)_(min|max|floor|init_floor|rank)|rescale_prenorm_residual",  # how training starts
        "(mamba_)?(chunk_size|expand)|use_mamba_kernels|num_logits_to_keep|residual_in_fp32|moe_shared_expert_overlap",
        "mamba_proj_bias|norm_eps",  # published beside `use_bias` and `layer_norm_epsilon`, which count
    )

    vocab_size: int = 131072
    intermediate_size: int = 21504
    num_key_value_heads: int | None = 8
    head_dim: int | None = 128
    max_position_embeddings: int = 4096
    layer_norm_epsilon: float = 1e-5
    layers_block_type: list[str] | None = None
    hybrid_override_pattern: str = "ME*-"
    mlp_hidden_act: str = "relu2"
    mlp_bias: bool = False
    mamba_hidden_act: str = "silu"
    mamba_num_heads: int = 128
    mamba_head_dim: int = 64
    ssm_state_size: int = 128
    n_groups: int = 8
    conv_kernel: int = 4
    use_bias: bool = False
    use_conv_bias: bool = True
    time_step_limit: list[Any] | None = None
    n_routed_experts: int = 8
    num_experts_per_tok: int = 2
    moe_intermediate_size: int = 7688
    moe_shared_expert_intermediate_size: int = 7688
    moe_latent_size: int | None = None
    first_k_dense_replace: int = 0

    @classmethod
    def read(cls, raw: Mapping[str, Any]) -> Self:
        """The kinds of the layers decide their number."""
        config = super().read(raw)
        return replace(config, num_hidden_layers=len(config.kinds))

    @property
    def kinds(self) -> list[str]:
        kinds = ssm.current_kinds(self.layers_block_type or [KINDS.get(x, x) for x in self.hybrid_override_pattern])
        if unknown := set(kinds) - set(KINDS.values()):
            raise invalid(f"{min(unknown)!r:.40} is no kind of layer in this architecture")
        return kinds

    @property
    def mixer(self) -> ssm.Mixer:
        sizes = self.mamba_num_heads, self.mamba_head_dim, self.n_groups, self.ssm_state_size, self.conv_kernel
        return ssm.Mixer(self.hidden_size, *sizes)


KEYS = decoder.KEYS | dict.fromkeys(
    ("attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon"), "layer_norm_epsilon"
)


def by_layer(c: NemotronHConfig, kinds: Sequence[str], *, mtp_layers: int = 0) -> Metadata:
    """llama.cpp tells the kinds apart by which of these is zero. An MTP layer has both attention and experts."""
    widths = {MLP: c.intermediate_size, MOE: c.moe_intermediate_size}
    return ssm.kv_heads_by_layer(c, [*kinds, *[FULL] * mtp_layers]) | {
        "feed_forward_length": patterns.by_layer([widths.get(kind, 0) for kind in (*kinds, *[MOE] * mtp_layers)])
    }


def metadata(c: NemotronHConfig) -> Metadata:
    keys = c.mixer.metadata() | by_layer(c, c.kinds)
    if MOE not in c.kinds:
        return keys
    if MLP in c.kinds:
        raise unsupported("some layers are MLPs and some have experts", "llama.cpp has only one kind in a model")
    c.require_positive("routed_scaling_factor", "moe_intermediate_size", "moe_shared_expert_intermediate_size")
    return {
        **keys,
        **experts.counts(c, "n_routed_experts"),
        **experts.group_metadata(c),
        **({"moe_latent_size": c.moe_latent_size} if c.moe_latent_size else {}),
        "expert_feed_forward_length": c.moe_intermediate_size,
        "expert_shared_feed_forward_length": c.moe_shared_expert_intermediate_size,
        "expert_weights_norm": c.norm_topk_prob,
        "expert_weights_scale": c.routed_scaling_factor,
    }


def tensor_metadata(c: NemotronHConfig, tensors: Mapping[str, Tensor]) -> Metadata:
    counts = mtp.layer_counts(c, tensors)
    return counts and counts | by_layer(c, c.kinds, mtp_layers=1)


def attention(c: NemotronHConfig) -> Iterator[Rule]:
    queries, keys = c.num_attention_heads * c.head_size, c.kv_heads * c.head_size
    for part, height in {"q": queries, "k": keys, "v": keys}.items():
        yield decoder.linear(f"{part}_proj", f"attn_{part}", (height, c.hidden_size))
    yield decoder.linear("o_proj", "attn_output", (c.hidden_size, queries))


def mlp(source: str, hidden: int, width: int, suffix: str = "") -> Iterator[Rule]:
    yield decoder.linear(f"{source}up_proj", f"ffn_up{suffix}", (width, hidden))
    yield decoder.linear(f"{source}down_proj", f"ffn_down{suffix}", (hidden, width))


def routed(c: NemotronHConfig) -> Iterator[Rule]:
    count, hidden, width = c.n_routed_experts, c.hidden_size, c.moe_intermediate_size
    latent = c.moe_latent_size or hidden
    yield experts.router("gate", count, hidden)
    yield Weight("gate.e_score_correction_bias", "exp_probs_b.bias", (count,))
    for part, shape in {"up": (count, width, latent), "down": (count, latent, width)}.items():
        target = f"ffn_{part}_exps.weight"
        yield Either(
            Stack(f"experts.{{}}.{part}_proj.weight", target, shape), Weight(f"experts.{part}_proj", target, shape)
        )
    yield from mlp("shared_experts.", hidden, c.moe_shared_expert_intermediate_size, "_shexp")
    if c.moe_latent_size:
        yield decoder.linear("fc1_latent_proj", "ffn_latent_down", (latent, hidden))
        yield decoder.linear("fc2_latent_proj", "ffn_latent_up", (hidden, latent))


def rules(c: NemotronHConfig) -> Iterator[Rule]:
    hidden, shape = c.hidden_size, (c.vocab_size, c.hidden_size)
    mixers = {
        LINEAR: Group("mixer.", "", c.mixer.rules()),
        FULL: Group("mixer.", "", attention(c)),
        MLP: Group("mixer.", "", mlp("", hidden, c.intermediate_size)),
        MOE: Group("mixer.", "", routed(c)),
    }
    yield Rename(r"^backbone\.|^(?=embeddings\.|layers\.|norm_f\.)", "model.")
    yield Rename(r"\.embedding\.", ".embeddings.")
    yield Weight("model.embeddings.weight", "token_embd.weight", shape)
    yield decoder.norm("model.norm_f", "output_norm", hidden)
    yield Weight("lm_head.weight", "output.weight", shape, optional=not c.has_own_head)
    for number, kind in enumerate(c.kinds):
        yield decoder.layer(number, decoder.norm("norm", "attn_norm", hidden), mixers[kind])
    if MOE in c.kinds:
        joining = decoder.linear("0.eh_proj", "nextn.eh_proj", (hidden, 2 * hidden))
        parts = Group("0.", "", [mixers[FULL]]), Group("1.", "", [mixers[MOE]]), *decoder.norms(MTP_NORMS, hidden)
        yield mtp.OnRequest(Group("mtp.layers.", f"blk.{c.num_hidden_layers}.", (joining, *parts)))
    yield Drop(r"^mtp\.", mtp.NOT_REQUESTED if MOE in c.kinds else "llama.cpp's MTP layer needs experts", warns=True)


def restore(file: Header) -> Settings:
    widths, routes = file.by_layer("feed_forward_length"), file.count("expert_count", 0) > 0
    feed_forward = MOE if routes else MLP
    heads = file.count("ssm.time_step_rank")
    epsilon = file.real("attention.layer_norm_epsilon", NemotronHConfig.layer_norm_epsilon)
    file.unread -= {key for key in file.unread if key.startswith("rope.")}  # llama.cpp has no RoPE here either
    settings = {
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "layers_block_type": [
            feed_forward if width else kind for width, kind in zip(widths, ssm.restore_kinds(file), strict=True)
        ],
        "num_key_value_heads": max(file.by_layer("attention.head_count_kv")) or None,
        "intermediate_size": max(widths) or 1,
        "layer_norm_epsilon": file.real("attention.layer_norm_rms_epsilon", epsilon),
        "mamba_num_heads": heads,
        "mamba_head_dim": file.count("ssm.inner_size") // heads,
        "n_groups": file.count("ssm.group_count"),
        "ssm_state_size": file.count("ssm.state_size"),
        "conv_kernel": file.count("ssm.conv_kernel"),
    }
    return settings | restore_experts(file) if routes else settings


def restore_experts(file: Header) -> Settings:
    file.unread.discard("expert_shared_count")  # their whole width is stated too
    return {
        **experts.restore_groups(file),
        "n_routed_experts": file.count("expert_count"),
        "num_experts_per_tok": file.count("expert_used_count"),
        "moe_intermediate_size": file.height("ffn_up_exps.weight"),
        "moe_shared_expert_intermediate_size": file.count("expert_shared_feed_forward_length"),
        "moe_latent_size": file.count("moe_latent_size", 0) or None,
        "norm_topk_prob": file.get("expert_weights_norm", bool),
        "routed_scaling_factor": file.real("expert_weights_scale"),
    }


FAMILIES = [
    Family(
        name="Nemotron-H",
        architectures=classes("nemotron_h", "NemotronH"),
        target="nemotron_h",
        other_targets={"nemotron_h_moe": lambda c: MOE in c.kinds},
        config=NemotronHConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        tensor_metadata=tensor_metadata,
        restore=restore,
    )
]
