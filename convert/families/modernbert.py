"""ModernBERT: an encoder with RoPE and gated MLPs, in which most layers see only a window around each token."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...formats.metadata import Metadata
from ..family import Family
from ..mapping import classifier, decoder, encoder, patterns
from ..mapping.config import checked, unsupported
from ..mapping.header import Header, Settings
from ..mapping.patterns import FULL, SLIDING
from ..mapping.rope import Rope
from ..mapping.rules import Drop, Group, Rule

CLASSIFIER = "ModernBertForSequenceClassification"
POOLINGS = {"mean": 1, "cls": 2}


@dataclass(frozen=True, kw_only=True)
class ModernBertConfig(encoder.EncoderConfig, classifier.ClassifierConfig):
    FIXED = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias"), False) | {
        "hidden_activation": ("gelu", "gelu_new", "gelu_pytorch_tanh", "silu", "swish"),
        "rotary_fraction": 1,
    }
    HARMLESS = (
        *("decoder_bias", "sparse_pred.*", "initializer_cutoff_factor", "layer_norm_eps", "position_embedding_type"),
        *("deterministic_flash_attn", "reference_compile", "repad_logits_with_grad"),
    )
    ROPE_TYPES = ("default",)

    vocab_size: int = 50368
    hidden_size: int = 768
    intermediate_size: int = 1152
    num_hidden_layers: int = 22
    num_attention_heads: int = 12
    max_position_embeddings: int = 8192
    hidden_activation: str = "gelu"
    tie_word_embeddings: bool = True
    norm_eps: float = 1e-5
    norm_bias: bool = False
    mlp_bias: bool = False
    local_attention: int = 128
    global_attn_every_n_layers: int = 3
    layer_types: list[str] | None = None
    global_rope_theta: float = 160000.0
    local_rope_theta: float | None = 10000.0
    classifier_pooling: str = "cls"
    classifier_activation: str = "gelu"
    classifier_bias: bool = False

    @property
    def rope_sections(self) -> Mapping[str, Mapping[str, Any]]:
        stated = dict.fromkeys((FULL, SLIDING)) | (self.rope_parameters or {})
        return {kind: checked(f"rope_parameters.{kind}", section or {}, dict) for kind, section in stated.items()}

    @property
    def stated_rope(self) -> Mapping[str, Any]:
        return {"rope_theta": self.global_rope_theta, **self.rope_sections[FULL], **(self.rope_scaling or {})}

    @property
    def local_base(self) -> float:
        base = self.local_rope_theta or self.global_rope_theta
        outside = {"rope_theta": base, "max_position_embeddings": self.max_position_embeddings}
        local = Rope.merge(outside, self.rope_sections[SLIDING])
        local.require(rope_type="default", partial_rotary_factor=1)
        return local.rope_theta

    @property
    def period(self) -> int:
        """Each run of layers starts with the full one."""
        if self.layer_types is None:
            return self.global_attn_every_n_layers
        self.require_positive("global_attn_every_n_layers")
        first, *rest = patterns.checked_types(self.layer_types, self.num_hidden_layers, SLIDING)
        if first != FULL:
            raise unsupported("layer_types starts with a sliding layer", "llama.cpp needs a full one there")
        return patterns.period_of(rest, self.global_attn_every_n_layers, len(rest), SLIDING)


KEYS = encoder.KEYS | {
    "attention.layer_norm_epsilon": "norm_eps",
    "attention.sliding_window": "local_attention",
    "attention.sliding_window_pattern": "period",
    "rope.freq_base_swa": "local_base",
}


def metadata(c: ModernBertConfig) -> Metadata:
    keys = encoder.metadata(c) | {"hidden_activation": c.hidden_activation}
    if not c.hidden_activation.startswith("gelu"):
        classifier.warn_of_older_build("hidden_activation")
    if not c.is_classifier:
        return keys
    c.require(classifier_pooling=tuple(POOLINGS), classifier_activation=("gelu", "silu", "tanh"), classifier_bias=False)
    for setting, usual in {"classifier_pooling": "mean", "classifier_activation": "gelu"}.items():
        if getattr(c, setting) != usual:
            classifier.warn_of_older_build(setting)
    pooling = POOLINGS[c.classifier_pooling]
    return keys | {"classifier.pooling_type": pooling, "classifier.activation": c.classifier_activation}


def body(c: ModernBertConfig) -> Iterator[Rule]:
    hidden, width = c.hidden_size, c.intermediate_size
    yield decoder.linear("embeddings.tok_embeddings", "token_embd", (c.vocab_size, hidden))
    yield from decoder.norms({"embeddings.norm": "token_embd_norm", "final_norm": "output_norm"}, hidden)
    layer = (
        decoder.norm("attn_norm", "attn_norm", hidden),
        decoder.linear("attn.Wqkv", "attn_qkv", (3 * hidden, hidden)),
        decoder.linear("attn.Wo", "attn_output", (hidden, hidden)),
        decoder.norm("mlp_norm", "ffn_norm", hidden),
        decoder.linear("mlp.Wi", "ffn_up", (2 * width, hidden)),
        decoder.linear("mlp.Wo", "ffn_down", (hidden, width)),
    )
    for number in range(c.num_hidden_layers):  # the embeddings' norm serves the first layer
        yield Group(f"layers.{number}.", f"blk.{number}.", layer if number else layer[1:])


def rules(c: ModernBertConfig) -> Iterator[Rule]:
    c.require_heads_fill_width()
    yield from encoder.backbone("model", body(c), modules="embeddings|layers|final_norm", has_head=c.is_classifier)
    if c.is_classifier:
        yield decoder.linear("head.dense", "cls", (c.hidden_size, c.hidden_size))
        yield decoder.norm("head.norm", "cls.norm", c.hidden_size)
        yield decoder.linear("classifier", "cls.output", (len(c.labels), c.hidden_size), bias=True)
    else:
        yield Drop(r"^(head|decoder)\.", encoder.PRETRAINING)


def restore(file: Header) -> Settings:
    settings = encoder.restore(file) | classifier.restore(file, CLASSIFIER)
    settings["global_rope_theta"] = settings.pop("rope_theta")
    poolings = {number: name for name, number in POOLINGS.items()}
    return settings | {
        "local_rope_theta": file.real("rope.freq_base_swa", 10000.0),
        "global_attn_every_n_layers": file.count("attention.sliding_window_pattern", 3),
        "hidden_activation": file.get("hidden_activation", str, "gelu"),
        "classifier_pooling": poolings.get(file.count("classifier.pooling_type", POOLINGS["mean"]), "cls"),
        "classifier_activation": file.get("classifier.activation", str, "gelu"),
    }


FAMILIES = [
    Family(
        name="ModernBERT",
        architectures=("modernbert", "ModernBertModel", "ModernBertForMaskedLM", CLASSIFIER),
        target="modern-bert",
        config=ModernBertConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        head=classifier.encoder_head,
        restore=restore,
    )
]
