"""BERT and the RoBERTas, as models of embeddings. Their heads for other tasks are not converted."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...formats.gguf.keys import TOKEN_IDS
from ...formats.metadata import whole_number
from ..family import Family
from ..mapping import decoder
from ..mapping.config import TextConfig
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, Group, Rename, Rule
from ..mapping.steps import DropRows


@dataclass(frozen=True, kw_only=True)
class BertConfig(TextConfig):
    FIXED = {
        "hidden_act": ("gelu", "gelu_new", "gelu_pytorch_tanh"),
        "position_embedding_type": "absolute",
        "is_decoder": False,
    }
    # Google's first configs describe the pooler, which is dropped.
    HARMLESS = ("pooler_.*", "embedding_size", "tie_word_embeddings")
    ASSUMED = {"directionality": "bidi", "is_causal": False}

    vocab_size: int = 30522
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    position_embedding_type: str = "absolute"
    is_decoder: bool = False

    @property
    def first_position(self) -> int:
        return 0

    @property
    def context(self) -> int:
        return self.max_position_embeddings - self.first_position

    @property
    def tokenizer_settings(self) -> Settings:
        """llama.cpp keeps the number of token types among the tokenizer's keys."""
        return {"type_vocab_size": self.type_vocab_size}


@dataclass(frozen=True, kw_only=True)
class RobertaConfig(BertConfig):
    pad_token_id: int = 1

    @property
    def first_position(self) -> int:
        """RoBERTa counts from just after the id of its padding token, and llama.cpp from zero."""
        return self.pad_token_id + 1


KEYS = {
    "vocab_size": "vocab_size",
    "block_count": "num_hidden_layers",
    "context_length": "context",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_epsilon": "layer_norm_eps",
}


def layer(c: BertConfig) -> Iterator[Rule]:
    hidden, width = c.hidden_size, c.intermediate_size
    for name in ("query", "key", "value"):
        yield decoder.linear(f"attention.self.{name}", f"attn_{name[0]}", (hidden, hidden), bias=True)
    yield decoder.linear("attention.output.dense", "attn_output", (hidden, hidden), bias=True)
    yield decoder.layer_norm("attention.output.LayerNorm", "attn_output_norm", hidden)
    yield decoder.linear("intermediate.dense", "ffn_up", (width, hidden), bias=True)
    yield decoder.linear("output.dense", "ffn_down", (hidden, width), bias=True)
    yield decoder.layer_norm("output.LayerNorm", "layer_output_norm", hidden)


def rules(c: BertConfig) -> Iterator[Rule]:
    c.require_positive("type_vocab_size")
    c.require_multiple("hidden_size", c.num_attention_heads)
    hidden = c.hidden_size
    yield Rename(r"^(bert|roberta)\.", "")
    yield Rename(r"\.gamma$", ".weight")
    yield Rename(r"\.beta$", ".bias")
    yield Drop(r"^embeddings\.(position|token_type)_ids$", "follows from the config")
    yield Drop(r"^(pooler|cls|lm_head)\.", "serves pretraining, and has no part in the embeddings")
    positions = (c.max_position_embeddings, hidden)
    yield decoder.linear("embeddings.word_embeddings", "token_embd", (c.vocab_size, hidden))
    yield decoder.linear(
        "embeddings.position_embeddings", "position_embd", positions, steps=[DropRows(c.first_position)]
    )
    yield decoder.linear("embeddings.token_type_embeddings", "token_types", (c.type_vocab_size, hidden))
    yield decoder.layer_norm("embeddings.LayerNorm", "token_embd_norm", hidden)
    for number in range(c.num_hidden_layers):
        yield Group(f"encoder.layer.{number}.", f"blk.{number}.", layer(c))


def is_roberta(file: Header) -> bool:
    """Only its lack of a second token type tells it from BERT. Taken for BERT, it computes the same."""
    return file.height("token_types.weight") == 1 and whole_number(file.metadata, TOKEN_IDS["pad"]) == 1


def restore(file: Header) -> Settings:
    return {
        "max_position_embeddings": file.count("context_length") + (2 if is_roberta(file) else 0),
        "type_vocab_size": file.height("token_types.weight"),
        "is_decoder": file.get("attention.causal", bool, False),
    }


def family(name: str, config: type[BertConfig], *architectures: str) -> Family[BertConfig]:
    return Family(
        name=name,
        architectures=architectures,
        target="bert",
        config=config,
        keys=KEYS,
        metadata=lambda _: {"attention.causal": False},
        rules=rules,
        restore=restore,
        recognises=lambda file: is_roberta(file) == (config is RobertaConfig),
    )


FAMILIES = [
    family("BERT", BertConfig, "bert", "BertModel", "BertForMaskedLM", "BertForPreTraining"),
    family(
        "XLM-RoBERTa",
        RobertaConfig,
        "xlm-roberta",
        "XLMRobertaModel",
        "XLMRobertaForMaskedLM",
        "roberta",
        "RobertaModel",
        "RobertaForMaskedLM",
    ),
]
