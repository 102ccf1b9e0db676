"""Encoders, and T5."""

from ..families import GELU_TABLE, GEMMA3, GEMMA3_ROPE, THIRDS, WINDOWS, Case

NO_NEWLINE = "missing newline token"
BASE = {"rope_parameters": {"rope_type": "default", "rope_theta": 300.0}}
BASES = {"full_attention": {"rope_theta": 5e4}, "sliding_attention": {"rope_theta": 300.0}}
BASES = {kind: {"rope_type": "default"} | base for kind, base in BASES.items()}
MODERNBERT = {"local_attention": 6, "num_hidden_layers": 3, "global_attn_every_n_layers": 2, "rope_parameters": BASES}
MODERNBERT |= {"cls_token_id": None, "sep_token_id": None}
EMBEDDING_GEMMA = GEMMA3 | {"use_bidirectional_attention": True, "rope_parameters": GEMMA3_ROPE}
EMBEDDING_GEMMA |= {"query_pre_attn_scalar": 50, "sliding_window": 6}
EMBEDDING_GEMMA2 = WINDOWS | THIRDS | {"global_head_dim": 64, "hidden_size_per_layer_input": 32, "embedding_dim": 96}
T5 = {"d_ff": 256, "d_kv": 8, "num_layers": 2, "num_decoder_layers": 2, "relative_attention_num_buckets": 16}


def t5(model_type, settings, **options):
    return Case(model_type, T5 | settings, load_warning=NO_NEWLINE, **options)


CASES = {
    "distilbert": Case("distilbert", {"hidden_dim": 512}, GELU_TABLE),
    "embeddinggemma": Case("gemma3_text", EMBEDDING_GEMMA, GELU_TABLE, exports=False),
    "embeddinggemma 2": Case(
        "embedding_gemma2_text", EMBEDDING_GEMMA2 | {"rope_parameters": BASES}, GELU_TABLE, older=False
    ),
    "eurobert": Case("eurobert", BASE | {"mask_token_id": 0}),
    "jina v3": Case("jina_embeddings_v3", BASE, GELU_TABLE, load_warning=NO_NEWLINE),
    "modernbert": Case("modernbert", MODERNBERT, GELU_TABLE),
    "nomicbert": Case("nomic_bert", BASE | {"pad_token_id": 0}),
    "t5": t5("t5", {"num_decoder_layers": 1}),
    "t5 encoder": t5("t5", {"architectures": ["T5EncoderModel"]}),
    "mt5": t5(
        "mt5", {"num_hidden_layers": 1, "num_layers": 1, "num_decoder_layers": 1}, tolerance=GELU_TABLE, exports=False
    ),
    "umt5": t5("umt5", {"feed_forward_proj": "relu"}),
    "umt5 encoder": t5("umt5", {"architectures": ["UMT5EncoderModel"]}, tolerance=GELU_TABLE),
}
