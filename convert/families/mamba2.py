"""Mamba-2, as transformers saves it: state-space layers and nothing else."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family, classes
from ..mapping import decoder, ssm
from ..mapping.config import TextConfig
from ..mapping.header import Header, Settings
from ..mapping.rules import Group, Rename, Rule, Weight

# A recurrent model has no limit, but llama.cpp needs the key.
CONTEXT = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Mamba2Config(TextConfig):
    FIXED = {"hidden_act": "silu", "expand": 2, "use_bias": False, "use_conv_bias": True}
    HARMLESS = (
        "time_step_(min|max|floor|rank|scale|init_scheme)|rescale_prenorm_residual",  # how training starts
        "chunk_size|residual_in_fp32|intermediate_size|layer_types",
        "norm_before_gate",  # published as true, of models that gate first
    )
    ASSUMED = {"rms_norm": True}

    vocab_size: int = 32768
    hidden_size: int = 4096
    num_hidden_layers: int = 64
    num_heads: int = 128
    head_dim: int = 64
    state_size: int = 128
    n_groups: int = 8
    conv_kernel: int = 4
    expand: int = 2
    hidden_act: str = "silu"
    layer_norm_epsilon: float = 1e-5
    use_bias: bool = False
    use_conv_bias: bool = True
    time_step_limit: list[Any] | None = None
    tie_word_embeddings: bool = False

    @property
    def inner_size(self) -> int:
        return self.expand * self.hidden_size


KEYS = {
    "vocab_size": "vocab_size",
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "attention.layer_norm_rms_epsilon": "layer_norm_epsilon",
    "ssm.conv_kernel": "conv_kernel",
    "ssm.inner_size": "inner_size",
    "ssm.state_size": "state_size",
    "ssm.time_step_rank": "num_heads",
    "ssm.group_count": "n_groups",
}
UNUSED_KEYS = {"context_length": CONTEXT, "feed_forward_length": 0, "attention.head_count_kv": 0}


def metadata(c: Mamba2Config) -> Metadata:
    """Some releases of llama.cpp size the layers by the count of attention heads, and others ignore it."""
    return {**UNUSED_KEYS, "attention.head_count": c.num_heads}


def rules(c: Mamba2Config) -> Iterator[Rule]:
    c.require(time_step_limit=ssm.NO_LIMIT, inner_size=c.num_heads * c.head_dim)
    c.require_multiple("num_heads", c.n_groups)
    c.require_multiple("inner_size", c.state_size)
    shape = (c.vocab_size, c.hidden_size)
    yield Rename(r"^model\.", "")
    yield Rename(r"^(?=(embeddings|layers|norm_f)\.)", "backbone.")
    yield Rename(r"\.embedding\.", ".embeddings.")
    yield Weight("backbone.embeddings.weight", "token_embd.weight", shape)
    yield decoder.norm("backbone.norm_f", "output_norm", c.hidden_size)
    yield Weight("lm_head.weight", "output.weight", shape, optional=c.tie_word_embeddings)
    mixer = ssm.Mixer(c.hidden_size, c.num_heads, c.head_dim, c.n_groups, c.state_size, c.conv_kernel)
    layer = decoder.norm("norm", "attn_norm", c.hidden_size), Group("mixer.", "", mixer.rules())
    for number in range(c.num_hidden_layers):
        yield Group(f"backbone.layers.{number}.", f"blk.{number}.", layer)


def restore(file: Header) -> Settings:
    file.unread -= {*UNUSED_KEYS, "attention.head_count"}
    head_size = file.count("ssm.inner_size") // file.count("ssm.time_step_rank")
    return {"head_dim": head_size, "tie_word_embeddings": "output.weight" not in file.tensors}


FAMILIES = [
    Family(
        name="Mamba-2",
        architectures=classes("mamba2", "Mamba2"),
        target="mamba2",
        config=Mamba2Config,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        restore=restore,
    )
]
