"""Tiny models of every family, with settings that bring out its features. The rows are in `cases/`."""

from typing import NamedTuple

from ggufsmith.convert.families import families_of

from . import llama, needs, tiny_models

PROMPT = "The quick brown fox jumps over the lazy dog, 1234 times."
EXACT = 1e-4
GELU_TABLE = 2e-3  # llama.cpp looks GELU up in a table of 16-bit floats
RUN_NOTICES = (
    "n_ctx_train",  # the runner's context is not the model's
    "FA is not enabled",  # by the runner, since it would round
    "MSA requires it",  # flash attention, in MiniMax-M3
    "setting new yarn_attn_factor",  # said of every DeepSeek with YaRN
)


class Case(NamedTuple):
    model_type: str
    settings: dict
    tolerance: float = EXACT
    warning: str | None = None
    """Part of the one warning that converting it gives."""
    load_warning: str | None = None
    """Part of the one warning that llama.cpp gives of any faithful file of this model."""
    older: bool = True
    """Whether llama.cpp build 9222 runs it."""
    exports: bool = True

    def build(self):
        return tiny_models.build(self.model_type, **self.settings)

    def save(self, folder):
        return tiny_models.save(self.build(), folder)

    @property
    def config(self):
        """Enough of a config.json to convert, made without transformers."""
        text = self.settings.get("text_config", self.settings)
        return {"model_type": self.model_type} | tiny_models.SIZES | text

    def evaluate(self, path, **options):
        """The prompt in llama.cpp. Its values should be those of `tiny_models.outputs`."""
        return llama.evaluate(
            path, PROMPT, embeddings=tiny_models.is_encoder(self.model_type, self.settings), **options
        )


def family_of(config):
    """By its classes, or else its model type."""
    # A search for no name would read every family's source.
    found = (families_of(names, config) for names in (config.get("architectures"), [config["model_type"]]) if names)
    return next((families[0] for families in found if families), None)


def worst_error(run, model):
    """Over the positions of a run in llama.cpp, against transformers' model."""
    return llama.row_errors(run.values, tiny_models.outputs(model, run.tokens)).max()


def outputs_by_layer(loaded, tokens):
    """As `tiny_models.outputs`, by layer streaming. The tokens are the second of two chunks."""
    torch = needs.module("torch")
    from ggufsmith.run.evaluation import final_states
    from ggufsmith.run.network import Network

    network = Network(loaded.checkpoint, loaded.model, "cpu")
    finish, _ = network.back(network.weights)
    return finish(
        final_states(network, network.weights, torch.tensor([tokens[::-1], tokens]), lambda _: None)[1]
    ).numpy()


def run_faults(run):
    """The warnings of a run, less those that say nothing against the file."""
    return [line for line in run.run_warnings if not any(notice in line for notice in RUN_NOTICES)]


def rope(rope_type, **settings):
    stretched = {"rope_theta": 5000.0, "factor": 4.0, "original_max_position_embeddings": 64}
    return {"rope_parameters": {"rope_type": rope_type} | stretched | settings}


def longrope(pairs, original):
    """Where the prompt and llama.cpp's context of 256 fall on the same side of `original`."""
    factors = {"long_factor": [2.0 + n for n in range(pairs)], "short_factor": [1 + n / 8 for n in range(pairs)]}
    sizes = {"original_max_position_embeddings": original}
    return sizes | rope("longrope", **factors, **sizes) | {"max_position_embeddings": 4 * original}


TIED = {"tie_word_embeddings": True}
LINEAR = {"rope_type": "linear", "factor": 2.0}
LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.1, "residual_multiplier": 0.5, "logits_scaling": 2.0}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 96}
GROUPED = {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64, "first_k_dense_replace": 1}
GROUPED |= {"n_shared_experts": 2, "routed_scaling_factor": 1.5, "num_hidden_layers": 3}
GROUPS = {"n_group": 4, "topk_group": 2}
LATENT = {
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 48,
    "num_key_value_heads": 4,
}
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 32, "linear_value_head_dim": 32}
DELTA |= {"head_dim": 64, "num_hidden_layers": 3, "full_attention_interval": 2}
WINDOWS = {"head_dim": 32, "sliding_window": 5}
THIRDS = {"num_hidden_layers": 3, "layer_types": ["sliding_attention", "sliding_attention", "full_attention"]}
GEMMA2 = WINDOWS | {"query_pre_attn_scalar": 32, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
GEMMA3 = WINDOWS | THIRDS | {"query_pre_attn_scalar": 32}
GEMMA3_ROPE = {"full_attention": LINEAR | {"rope_theta": 5e4}, "sliding_attention": {"rope_theta": 300.0}}
GEMMA4 = WINDOWS | {"global_head_dim": 64, "vocab_size_per_layer_input": 320, "hidden_size_per_layer_input": 32}
GEMMA4_SHARED = {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
GEMMA4_SHARED |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "final_logit_softcapping": 3.0}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64}
GEMMA4_EXPERTS |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0}
CONVOLUTIONS = {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]}
MINISTRAL3 = rope("yarn", mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3, original_max_position_embeddings=8)
GPT_OSS = WINDOWS | LOCAL_EXPERTS | {"intermediate_size": 96}
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 256}


def multimodal(model_type, text, vision=VISION, tolerance=EXACT):
    return Case(model_type, {"text_config": text, "vision_config": vision}, tolerance, "only the text model")
