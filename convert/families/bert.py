"""BERT and the RoBERTas, as embedders, rerankers and classifiers. Their heads for other tasks are not converted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ...formats.gguf.keys import TOKEN_IDS
from ...formats.metadata import whole_number
from ..family import Family
from ..mapping import classifier, decoder, encoder
from ..mapping.header import Header, Settings
from ..mapping.rules import Drop, Group, Rename, Rule
from ..mapping.steps import DropRows

GELUS = ("gelu", "gelu_new", "gelu_pytorch_tanh")


@dataclass(frozen=True, kw_only=True)
class BertConfig(classifier.ClassifierConfig):
    FIXED = {
        "hidden_act": GELUS,
        "position_embedding_type": "absolute",
        "is_decoder": False,
    }
    # Google's first configs describe the pooler, which has only one form.
    HARMLESS = ("pooler_.*", "embedding_size", "tie_word_embeddings")
    ASSUMED = {"directionality": "bidi", "is_causal": False}
    PREFIX: ClassVar[str] = "bert"
    HEAD: ClassVar[tuple[str, str]] = "bert.pooler.dense", "classifier"
    """A classifier's two layers, with tanh between them."""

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
    PREFIX = "roberta"
    HEAD = "classifier.dense", "classifier.out_proj"

    pad_token_id: int = 1

    @property
    def first_position(self) -> int:
        """RoBERTa counts from just after the id of its padding token, and llama.cpp from zero."""
        return self.pad_token_id + 1


KEYS = encoder.KEYS | {"context_length": "context"}


def layer(c: BertConfig) -> Iterator[Rule]:
    hidden, width = c.hidden_size, c.intermediate_size
    for name in ("query", "key", "value"):
        yield decoder.linear(f"attention.self.{name}", f"attn_{name[0]}", (hidden, hidden), bias=True)
    yield decoder.linear("attention.output.dense", "attn_output", (hidden, hidden), bias=True)
    yield decoder.layer_norm("attention.output.LayerNorm", "attn_output_norm", hidden)
    yield decoder.linear("intermediate.dense", "ffn_up", (width, hidden), bias=True)
    yield decoder.linear("output.dense", "ffn_down", (hidden, width), bias=True)
    yield decoder.layer_norm("output.LayerNorm", "layer_output_norm", hidden)


def older_forms() -> Iterator[Rule]:
    yield Rename(r"\.gamma$", ".weight")
    yield Rename(r"\.beta$", ".bias")
    yield Drop(r"embeddings\.(position|token_type)_ids$", "follows from the config")


def body(c: BertConfig) -> Iterator[Rule]:
    hidden = c.hidden_size
    positions = (c.max_position_embeddings, hidden)
    yield decoder.linear("embeddings.word_embeddings", "token_embd", (c.vocab_size, hidden))
    yield decoder.linear(
        "embeddings.position_embeddings", "position_embd", positions, steps=[DropRows(c.first_position)]
    )
    yield decoder.linear("embeddings.token_type_embeddings", "token_types", (c.type_vocab_size, hidden))
    yield decoder.layer_norm("embeddings.LayerNorm", "token_embd_norm", hidden)
    for number in range(c.num_hidden_layers):
        yield Group(f"encoder.layer.{number}.", f"blk.{number}.", layer(c))


def rules(c: BertConfig) -> Iterator[Rule]:
    c.require_positive("type_vocab_size")
    c.require_multiple("hidden_size", c.num_attention_heads)
    yield Rename(r"^(bert|roberta)\.", "")
    yield from older_forms()
    yield from encoder.backbone(c.PREFIX, body(c), modules="embeddings|encoder|pooler", has_head=c.is_classifier)
    if c.is_classifier:
        pooler, output = c.HEAD
        yield decoder.linear(pooler, "cls", (c.hidden_size, c.hidden_size), bias=True)
        yield decoder.linear(output, "cls.output", (len(c.labels), c.hidden_size), bias=True)
    yield Drop(r"^((roberta\.)?pooler|cls|lm_head)\.", encoder.PRETRAINING)


def has_token_types(file: Header) -> bool:
    return "token_types.weight" in file.tensors


def is_roberta(file: Header) -> bool:
    """Only its lack of a second token type tells it from BERT. Taken for BERT, it computes the same."""
    return file.height("token_types.weight") == 1 and whole_number(file.metadata, TOKEN_IDS["pad"]) == 1


def restore(file: Header) -> Settings:
    return classifier.restore(file, f"{'XLMRoberta' if is_roberta(file) else 'Bert'}ForSequenceClassification") | {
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
        metadata=lambda _: encoder.BIDIRECTIONAL,
        rules=rules,
        head=classifier.encoder_head,
        restore=restore,
        recognises=lambda file: has_token_types(file) and is_roberta(file) == (config is RobertaConfig),
    )


def classes(model_type: str, stem: str) -> tuple[str, ...]:
    return model_type, f"{stem}Model", f"{stem}ForMaskedLM", f"{stem}ForSequenceClassification"


ROBERTAS = *classes("xlm-roberta", "XLMRoberta"), *classes("roberta", "Roberta"), *classes("camembert", "Camembert")
FAMILIES = [
    family("BERT", BertConfig, *classes("bert", "Bert"), "BertForPreTraining"),
    family("XLM-RoBERTa", RobertaConfig, *ROBERTAS),
]
