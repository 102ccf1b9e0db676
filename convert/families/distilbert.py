"""DistilBERT: BERT under other names, with no token types."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.metadata import Metadata
from ..family import Family
from ..mapping import classifier, decoder, encoder
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, Group, Rule, Weight
from ..mapping.steps import Scale
from . import bert

CLASSIFIER = "DistilBertForSequenceClassification"
EPSILON = 1e-12
# llama.cpp has no ReLU for a classifier. GELU(kx) / k is within 0.17 / k of it, and the same away from zero.
# A larger k would push the scales of the quantized output matrix out of F16's range.
SHARPNESS = 64


@dataclass(frozen=True, kw_only=True)
class DistilBertConfig(classifier.ClassifierConfig):
    ALIASES = {"dim": ("hidden_size",), "n_heads": ("num_attention_heads",), "n_layers": ("num_hidden_layers",)}
    FIXED = {"activation": bert.GELUS}
    HARMLESS = ("sinusoidal_pos_embds", "tie_weights_", "tie_word_embeddings")  # sinusoids are stored too
    ASSUMED = {"is_causal": False, "hidden_act": "gelu"}

    vocab_size: int = 30522
    dim: int = 768
    hidden_dim: int = 3072
    n_layers: int = 6
    n_heads: int = 12
    max_position_embeddings: int = 512
    activation: str = "gelu"

    @property
    def layer_norm_eps(self) -> float:
        return EPSILON

    @property
    def tokenizer_settings(self) -> Settings:
        """llama.cpp wants a count of token types, even with no embeddings for them."""
        return {"type_vocab_size": 1}


KEYS = encoder.KEYS | {
    "block_count": "n_layers",
    "embedding_length": "dim",
    "feed_forward_length": "hidden_dim",
    "attention.head_count": "n_heads",
}


def metadata(c: DistilBertConfig) -> Metadata:
    if not c.is_classifier:
        return encoder.BIDIRECTIONAL
    classifier.warn_of_older_build(CLASSIFIER)
    return encoder.BIDIRECTIONAL | {"classifier.activation": "gelu"}


def body(c: DistilBertConfig) -> Iterator[Rule]:
    yield decoder.linear("embeddings.word_embeddings", "token_embd", (c.vocab_size, c.dim))
    yield decoder.linear("embeddings.position_embeddings", "position_embd", (c.max_position_embeddings, c.dim))
    yield decoder.layer_norm("embeddings.LayerNorm", "token_embd_norm", c.dim)
    layer = (
        *(decoder.linear(f"attention.{name}_lin", f"attn_{name}", (c.dim, c.dim), bias=True) for name in "qkv"),
        decoder.linear("attention.out_lin", "attn_output", (c.dim, c.dim), bias=True),
        decoder.layer_norm("sa_layer_norm", "attn_output_norm", c.dim),
        decoder.linear("ffn.lin1", "ffn_up", (c.hidden_dim, c.dim), bias=True),
        decoder.linear("ffn.lin2", "ffn_down", (c.dim, c.hidden_dim), bias=True),
        decoder.layer_norm("output_layer_norm", "layer_output_norm", c.dim),
    )
    for number in range(c.n_layers):
        yield Group(f"transformer.layer.{number}.", f"blk.{number}.", layer)


def rules(c: DistilBertConfig) -> Iterator[Rule]:
    c.require_multiple("dim", c.n_heads)
    yield from bert.older_forms()
    yield Drop(r"^vocab_(transform|layer_norm|projector)\.", encoder.PRETRAINING)
    yield from encoder.backbone("distilbert", body(c), modules="embeddings|transformer", has_head=c.is_classifier)
    if c.is_classifier:
        yield decoder.linear("pre_classifier", "cls", (c.dim, c.dim), bias=True, steps=[Scale(SHARPNESS)])
        yield Weight("classifier.weight", "cls.output.weight", (len(c.labels), c.dim), [Scale(1 / SHARPNESS)])
        yield Weight("classifier.bias", "cls.output.bias", (len(c.labels),))


def recognises(file: Header) -> bool:
    has_relu = "cls.weight" not in file.tensors or file.get("classifier.activation", str, "tanh") == "gelu"
    is_usual = file.real("attention.layer_norm_epsilon") == EPSILON and not file.get("attention.causal", bool, False)
    return not bert.has_token_types(file) and has_relu and is_usual


FAMILIES = [
    Family(
        name="DistilBERT",
        architectures=("distilbert", "DistilBertModel", "DistilBertForMaskedLM", CLASSIFIER),
        target="bert",
        config=DistilBertConfig,
        keys=KEYS,
        metadata=metadata,
        rules=rules,
        head=classifier.encoder_head,
        restore=lambda file: classifier.restore(file, CLASSIFIER),
        recognises=recognises,
    )
]
