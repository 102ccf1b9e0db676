"""Configs as people publish and damage them."""

import random
from dataclasses import MISSING, fields
from itertools import product

import pytest

import ggufsmith
from ggufsmith.convert.families import all_families
from ggufsmith.convert.family import Family, text_config
from ggufsmith.convert.mapping.decoder import DecoderConfig
from support import needs
from support.cases import CASES
from support.cli import refusal
from support.families import GEMMA3, GEMMA3_ROPE, LINEAR, Case, family_of, rope
from support.tokenizers import write_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

FAMILIES = {family.name: family for family in all_families() if isinstance(family, Family)}
TEXT_CASES = [name for name, case in CASES.items() if "text_config" not in case.settings]
ODD_VALUES = (
    0,
    1,
    3,
    -1,
    513,
    10**9,
    10**40,
    0.5,
    1e-30,
    1e30,
    float("nan"),
    True,
    None,
    "",
    [],
    [0],
    [[]],
    {},
    {"0": 0},
)


def keys_of(config, family=None):
    """All that a conversion does before it looks at the weights."""
    family = family or family_of(config)
    read = family.read_config(config)
    list(family.rules(read))
    keys = {key: getattr(read, attribute) for key, attribute in family.keys.items()} | family.metadata(read)
    return {key: str(value) for key, value in keys.items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_absent_keys_take_the_defaults_of_transformers(family):
    ours, model_type = FAMILIES[family].config, FAMILIES[family].architectures[0]
    auto_config = needs.module("transformers").AutoConfig
    if model_type.endswith("_assistant"):  # whose own defaults transformers refuses
        nested = dict.fromkeys(("hidden_size_per_layer_input", "vocab_size_per_layer_input"), 0)
        stated = text_config(auto_config.for_model(model_type, text_config=nested).to_dict())
        del stated["num_kv_shared_layers"]  # all of them
    else:
        stated = auto_config.for_model(model_type).to_dict()
    required = {field.name: 1 for field in fields(ours) if field.default is MISSING}
    bare, full = ours.read(required), ours.read(stated | required)
    # transformers spells out what these leave to be derived, so it is the derived values that are compared.
    derived = {"rope", "kv_heads", "head_size", "period", "kinds", "width", "indexes", "rotates", "kv_sources"}
    spelled_out = {"num_key_value_heads", "head_dim", "rope_parameters", "layer_types", "per_layer_config"}
    spelled_out |= {"no_rope_layers", "full_attn_idxs", "mlp_only_layers", "time_step_limit", "partial_rotary_factor"}
    spelled_out |= {"id2label"}
    spelled_out |= {"ple_embed_dim"}
    spelled_out |= {"num_decoder_layers", "dense_act_fn", "is_gated_act", "scale_decoder_outputs"}
    spelled_out |= {"mlp_layer_types", "indexer_types", "layers_block_type", "moe_layers", "moe_layer_end_index"}
    spelled_out |= {"compress_rates", "kv_source_layers", "qk_rope_head_dim"}
    spelled_out |= {"activation_sparsity_pattern", "mamba_dt_rank", "mlp_multipliers", "ssm_multipliers"}
    names = {field.name for field in fields(ours)} - spelled_out - {*ours.STATED_AS.values()} | derived
    names |= {*ours.STATED_AS}
    if not getattr(bare, "use_sliding_window", True):
        names.remove("sliding_window")
    for name in sorted(names):
        assert (getattr(bare, name, None) or None) == (getattr(full, name, None) or None), name


@pytest.mark.parametrize(
    ("case", "older", "newer"),
    [
        ("glm 4", {"partial_rotary_factor": 0.25}, {"rope_parameters": {"partial_rotary_factor": 0.25}}),
        (
            "gemma 3",
            {"rope_parameters": None, "rope_theta": 5e4, "rope_scaling": LINEAR, "rope_local_base_freq": 300},
            {"rope_parameters": GEMMA3_ROPE},
        ),
        ("gemma 3", {"layer_types": None, "sliding_window_pattern": 3}, GEMMA3),
        (
            "gemma 4, experts",
            {},
            {"global_head_dim": None, "num_global_key_value_heads": None}
            | {"per_layer_config": {"02": {"head_dim": 64, "num_key_value_heads": 1}}},
        ),
        (
            "hunyuan vl",
            {
                "rope_parameters": None,
                "rope_theta": 100.0,
                "rope_scaling": {"type": "xdrope", "alpha": 50.0, "factor": 1.0, "xdrope_section": [4, 4, 4, 4]},
            },
            {},
        ),
        ("lfm2", {"layer_types": None, "full_attn_idxs": [1], "block_ff_dim": 600, "intermediate_size": 1}, {}),
        ("llama, YaRN", rope("yarn", factor=None, max_position_embeddings=64), rope("yarn")),
        ("phi 3, long", {"rope_scaling": CASES["phi 3, long"].config["rope_parameters"] | {"rope_type": "su"}}, {}),
        ("qwen3 moe", {}, {"num_experts": None, "num_local_experts": 4}),
        (
            "qwen3 next",
            {},
            {
                "full_attention_interval": None,
                "layer_types": ["linear_attention", "full_attention", "linear_attention"],
            },
        ),
    ],
)
def test_older_and_newer_spellings_give_the_same_keys(case, older, newer):
    assert keys_of(CASES[case].config | older) == keys_of(CASES[case].config | newer)


@pytest.mark.parametrize(
    ("case", "changes", "named"),
    [
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("deepseek v2", rope("yarn", mscale=1.0, mscale_all_dim=0.7), "mscale_all_dim"),
        ("deepseek v3", {"num_hidden_layers": 27}, "q_lora_rank"),
        ("deepseek v3", {"rope_interleave": False}, "rope_interleave"),
        ("falcon 7b", {"alibi": True}, "alibi"),
        ("gemma 2", {"attn_logit_softcapping": None}, "logit_softcapping"),
        ("gemma 2", {"tie_word_embeddings": False}, "tie_word_embeddings"),
        ("gemma 3", {"layer_types": ["full_attention", "sliding_attention", "full_attention"]}, "irregular"),
        ("embeddinggemma", {"architectures": ["Gemma3ForCausalLM"]}, "use_bidirectional_attention"),
        ("gemma 4, shared keys", {"num_kv_shared_layers": 1}, "num_kv_shared_layers"),
        ("gemma 4, experts", {"rope_scaling": LINEAR}, "rope_scaling"),
        ("gpt-oss", {"swiglu_limit": 10}, "swiglu_limit"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("granite", {"attention_multiplier": 0}, "attention_multiplier"),
        ("lfm2 moe", {"routed_scaling_factor": 2}, "routed_scaling_factor"),
        ("llama", {"num_hidden_layers": 10**9}, "at most 512"),
        ("llama", {"hidden_size": -256}, "negative"),
        ("llama", {"num_key_value_heads": 3}, "multiple of 3"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "rotary_fraction"),
        ("mamba 2", {"time_step_limit": [0, 1]}, "time_step_limit"),
        ("mixtral", {"num_experts_per_tok": 5}, "at most 4"),
        ("mpt", {"attn_config": {"qk_ln": True}}, "in attn_config, qk_ln"),
        ("olmoe", {"clip_qkv": 8}, "clip_qkv"),
        ("qwen2", rope("llama3"), "rope_type"),
        ("qwen3", {"attention_bias": True}, "attention_bias"),
        ("qwen3 moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen3 next", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        ("qwen3.5", {"rope_parameters": {"mrope_section": [16, 24, 24]}}, "mrope_section"),
        ("smollm3", {"no_rope_layers": [1] * 5}, "no_rope_layers"),
    ],
)
def test_what_llama_cpp_cannot_follow_is_refused_before_any_weight_is_read(case, changes, named, tmp_path):
    write_json(tmp_path / "config.json", CASES[case].config | changes)
    assert named in refusal("convert", tmp_path, "-o", tmp_path / "out.gguf")


@pytest.mark.parametrize(
    ("case", "changes", "said"),
    [
        ("deepseek v2", {"topk_method": "group_limited_greedy", "n_group": 2, "topk_group": 1}, "best two"),
        ("deepseek v3", {"rms_norm_eps": 1e-5}, "latent norms"),
        ("gpt-oss", rope("yarn", truncate=False), "truncate"),
        ("llama", rope("dynamic"), "past 256 tokens"),
        ("llama", rope("yarn", beta_fast=8), "--yarn-beta-fast 8"),
        ("phi 3, long", {"sliding_window": 7}, "past 7 tokens"),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 7}, "past 7 tokens"),
        ("smollm3", {"layer_types": ["sliding_attention"] * 5, "sliding_window": 7}, "past 7 tokens"),
    ],
)
def test_what_llama_cpp_follows_only_in_part_is_warned_of(case, changes, said):
    with pytest.warns(ggufsmith.GGUFSmithWarning, match=said):
        keys_of(CASES[case].config | changes)


@pytest.mark.filterwarnings("error::ggufsmith.GGUFSmithWarning")
def test_mistral_3_needs_no_flags_for_the_betas_of_yarn():
    assert keys_of(CASES["mistral 3"].config | rope("yarn", beta_fast=8))["rope.scaling.yarn_beta_fast"] == "8.0"


def test_phi_3_with_a_window_wider_than_its_context_loads_without_a_warning(tmp_path):
    case = Case("phi3", {"sliding_window": 262144})
    path = ggufsmith.convert_model(case.save(tmp_path / "source"), tmp_path, "F16").path
    assert not case.evaluate(path).load_warnings


@pytest.mark.parametrize("stated", [{}, {"model_type": "mistral"}, {"model_type": "llama"}])
def test_only_ministral_gets_its_yarn_inside_the_multimodal_class(stated):
    wrapper = {"model_type": "mistral3", "text_config": {"rope_theta": 1e9} | stated}
    read = FAMILIES["Mistral 3"].read_config(text_config(wrapper))
    assert (read.rope.rope_type, read.rope.rope_theta) == ("default", 1e9)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", TEXT_CASES)
def test_no_value_of_any_setting_gives_a_traceback(case):
    config = CASES[case].config
    kind = (family := family_of(config)).config
    changes = [{field.name: value} for field, value in product(fields(kind), ODD_VALUES)]
    if issubclass(kind, DecoderConfig):
        nested = product(fields(kind.read(config).rope), ODD_VALUES)
        changes += ({"rope_parameters": config.get("rope_parameters", {}) | {f.name: value}} for f, value in nested)
    refused = 0
    for change in random.Random(case).sample(changes, 120):
        try:
            keys_of(config | change, family)
        except ggufsmith.GGUFSmithError:
            refused += 1
    assert 0 < refused < 120
