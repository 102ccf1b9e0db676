"""GPTBigCode, as in StarCoder and SantaCoder: GPT-2 with one head of keys and values, and untransposed matrices."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..family import Family, classes
from ..mapping import classic, decoder
from ..mapping.rules import Rename, Rule, Weight
from . import gpt2


@dataclass(frozen=True, kw_only=True)
class BigCodeConfig(gpt2.Gpt2Config):
    HARMLESS = (
        "(scale_)?attention_softmax_in_fp32|num_key_value_heads",  # the last follows from multi_query
        "inference_runner|validate_runner_input|max_(batch_size|sequence_length)|pad_key_length|pre_allocate_kv_cache",
    )

    activation_function: str = "gelu_pytorch_tanh"
    multi_query: bool = True

    @property
    def kv_heads(self) -> int:
        return 1 if self.multi_query else self.n_head


def rules(c: BigCodeConfig) -> Iterator[Rule]:
    c.require_multiple("n_embd", c.n_head)
    hidden = c.n_embd
    shared = decoder.linear("attn.c_attn", "attn_qkv", (hidden + 2 * hidden // c.n_head, hidden), bias=True)
    yield Rename(r"^(?=(wte|wpe|h|ln_f)\.)", "transformer.")
    yield from classic.embeddings_and_head("transformer.wte", (c.vocab_size, hidden), tied=c.tie_word_embeddings)
    yield Weight("transformer.wpe.weight", "position_embd.weight", (c.n_positions, hidden))
    yield decoder.layer_norm("transformer.ln_f", "output_norm", hidden)
    yield from classic.layers(
        "transformer.h",
        c.n_layer,
        *classic.layer_norms({"ln_1": "attn_norm", "ln_2": "ffn_norm"}, hidden),
        shared if c.multi_query else classic.qkv_by_head("attn.c_attn", hidden, c.n_head),
        decoder.linear("attn.c_proj", "attn_output", (hidden, hidden), bias=True),
        *classic.mlp("mlp.c_fc", "mlp.c_proj", hidden, c.width, bias=True),
    )


FAMILIES = [
    Family(
        name="GPTBigCode",
        architectures=classes("gpt_bigcode", "GPTBigCode"),
        target="starcoder",
        config=BigCodeConfig,
        keys=gpt2.KEYS | {"attention.head_count_kv": "kv_heads"},
        rules=rules,
        restore=lambda file: classic.tied(file) | {"multi_query": file.count("attention.head_count_kv") == 1},
    )
]
