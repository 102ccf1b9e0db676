"""Mamba, as transformers saves it, and FalconMamba, which also normalizes the time step, B and C."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ...quant.errors import warn
from ..family import Family, classes
from ..mapping import classic, decoder, ssm
from ..mapping.config import TextConfig
from ..mapping.header import Header, Settings
from ..mapping.rules import Group, Rename, Rule
from . import mamba2

NORMALIZES = "ssm.dt_b_c_rms"


@dataclass(frozen=True, kw_only=True)
class MambaConfig(TextConfig):
    FIXED = {"hidden_act": "silu", "use_bias": False, "use_conv_bias": True}
    STATED_AS = {"inner_size": "intermediate_size", "rank": "time_step_rank"}
    HARMLESS = (
        "time_step_(min|max|floor|scale|init_scheme)|rescale_prenorm_residual",  # how training starts
        "residual_in_fp32|fused_add_norm|use_(falcon_)?mambapy|use_associative_scan|layer_types",
        "d_model|d_inner|n_layer|pad_vocab_size_multiple",  # the original code's names, beside transformers'
    )
    ASSUMED = {"rms_norm": True}

    vocab_size: int = 50280
    hidden_size: int = 768
    intermediate_size: int | None = None
    num_hidden_layers: int = 32
    state_size: int = 16
    conv_kernel: int = 4
    expand: int = 2
    time_step_rank: int | str = "auto"
    hidden_act: str = "silu"
    layer_norm_epsilon: float = 1e-5
    use_bias: bool = False
    use_conv_bias: bool = True
    tie_word_embeddings: bool = True

    @property
    def inner_size(self) -> int:
        """FalconMamba is published with an `expand` of 16, which its `intermediate_size` overrides."""
        return self.intermediate_size or self.expand * self.hidden_size

    @property
    def rank(self) -> int:
        if isinstance(self.time_step_rank, int):
            return self.time_step_rank
        self.require(time_step_rank="auto")
        return math.ceil(self.hidden_size / 16)


@dataclass(frozen=True, kw_only=True)
class FalconMambaConfig(MambaConfig):
    mixer_rms_eps: float = 1e-6


KEYS = {key: name for key, name in mamba2.KEYS.items() if name != "n_groups"} | {"ssm.time_step_rank": "rank"}
UNUSED_KEYS: Metadata = {**mamba2.UNUSED_KEYS, "attention.head_count": 0}


def falcon_metadata(c: FalconMambaConfig) -> Metadata:
    if c.mixer_rms_eps != c.layer_norm_epsilon:
        cause = f"llama.cpp uses layer_norm_epsilon, {c.layer_norm_epsilon}, in place of its {c.mixer_rms_eps}"
        warn("runtime-differs", "mixer_rms_eps", cause)
    return UNUSED_KEYS | {NORMALIZES: True}


def rules(c: MambaConfig) -> Iterator[Rule]:
    c.require(inner_size=2 * c.hidden_size)
    mixer = ssm.first_mixer(c.hidden_size, c.inner_size, c.state_size, c.rank, c.conv_kernel)
    layer = decoder.norm("norm", "attn_norm", c.hidden_size), Group("mixer.", "", mixer)
    yield Rename(r"^(?=(embeddings|layers|norm_f)\.)", "backbone.")
    yield Rename(r"\.embedding\.", ".embeddings.")
    shape = (c.vocab_size, c.hidden_size)
    yield from classic.embeddings_and_head("backbone.embeddings", shape, tied=c.tie_word_embeddings)
    yield decoder.norm("backbone.norm_f", "output_norm", c.hidden_size)
    yield from classic.layers("backbone.layers", c.num_hidden_layers, *layer)


def restore(file: Header) -> Settings:
    file.unread -= UNUSED_KEYS.keys()
    return classic.tied(file)


FAMILIES: list[Family[Any]] = [
    Family(
        name="Mamba",
        architectures=classes("mamba", "Mamba"),
        target="mamba",
        config=MambaConfig,
        keys=KEYS,
        metadata=lambda _: UNUSED_KEYS,
        rules=rules,
        restore=restore,
        recognises=lambda file: not file.get(NORMALIZES, bool, False),
    ),
    Family(
        name="FalconMamba",
        architectures=classes("falcon_mamba", "FalconMamba"),
        target="mamba",
        config=FalconMambaConfig,
        keys=KEYS,
        metadata=falcon_metadata,
        rules=rules,
        restore=lambda file: restore(file) | {"mixer_rms_eps": file.real("attention.layer_norm_rms_epsilon")},
        recognises=lambda file: file.get(NORMALIZES, bool, False),
    ),
]
