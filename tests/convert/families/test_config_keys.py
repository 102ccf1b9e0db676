"""No key that changes what a model computes goes unnoticed, and no ordinary one raises an alarm."""

import collections
import json
import warnings

import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.families.rwkv.checkpoints import RwkvConfig
from ggufsmith.convert.families.whisper import WhisperConfig
from ggufsmith.convert.family import Family, text_config
from support import config_keys, needs, rwkv, tiny_models
from support.cases import CASES
from support.checkpoints import save_llama
from support.cli import succeed
from support.families import GEMMA3_ROPE, family_of, rope
from support.tokenizers import write_json

WHISPER = {"vocab_size": 32, "d_model": 32, "max_source_positions": 8, "max_target_positions": 16}
WHISPER |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_layers": 1, "decoder_layers": 1}
WHISPER |= {"encoder_ffn_dim": 128, "decoder_ffn_dim": 128, "pad_token_id": 0}
RWKV = {"vocab_size": 32, "hidden_size": 32, "num_hidden_layers": 2}
# These have converters of their own, and no row in `CASES`.
OTHERS = {
    "whisper": (WhisperConfig, "AutoModelForSpeechSeq2Seq", WHISPER),
    "rwkv": (RwkvConfig, "AutoModelForCausalLM", RWKV),
}


def contents(value):
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else [type(value).__name__, vars(value)]


def conversion(config):
    """All that a conversion makes of a config: its keys, rules and warnings, or its refusal."""
    family, raw = family_of(config), text_config(config)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            if isinstance(family, Family):
                read = family.read_config(raw)
                keys = [getattr(read, attribute) for attribute in family.keys.values()]
                made = keys, family.metadata(read), list(family.rules(read))
            else:
                made = read = OTHERS[config["model_type"]][0].read(raw)
        except ggufsmith.GGUFSmithError as error:
            return error
    return json.dumps(made, default=contents), [str(warning.message) for warning in caught], read.unknown_keys(raw)


def unknown_keys(config):
    return conversion(config)[-1]


def tiny_config(case, changes):
    """A row of `CASES`, less the sizes that only other families have."""
    config = CASES[case].config
    return {name: value for name, value in config.items() if name not in unknown_keys(config)} | changes


@pytest.fixture(params=[*CASES, *OTHERS], scope="module")
def saved(request):
    """A tiny model, the class that builds it, and its config.json with every default spelled out."""
    transformers = needs.module("transformers")
    if case := CASES.get(request.param):
        model = case.build()
        auto_class = tiny_models.auto_class(model.config)
    else:
        _, name, settings = OTHERS[request.param]
        auto_class = getattr(transformers, name)
        needs.module("torch").manual_seed(0)
        model = auto_class.from_config(transformers.AutoConfig.for_model(request.param, **settings))
        for weight in model.parameters():
            weight.data.normal_(0, 0.3)
    model.config.architectures = [type(model).__name__]
    return model, auto_class, json.loads(json.dumps(model.config.to_dict()))


def test_what_transformers_saves_has_no_unknown_key(saved):
    assert unknown_keys(saved[-1]) == {}


def missed_keys(model, auto_class, config):
    """The changes that alter transformers' output, and nothing in a conversion."""
    weights = model.state_dict()
    expected, usual = config_keys.outputs(auto_class, config, weights), conversion(config)
    paths = config_keys.keys_read(model, config, lambda: config_keys.outputs(auto_class, config, weights))
    assert conversion(config) == usual

    def is_same(changes):
        actual = config_keys.outputs(auto_class, config_keys.changed(config, changes), weights)
        return np.allclose(actual, expected, atol=1e-4 * np.abs(expected).max())

    # Each round changes every key at most once.
    ignored = collections.defaultdict(list)
    for path in paths:
        for round, value in enumerate(config_keys.other_values(config_keys.value_at(config, path))):
            if conversion(config_keys.changed(config, [(path, value)])) == usual:
                ignored[round].append((path, value))
    assert ignored
    return [path for changes in ignored.values() for path, _ in config_keys.culprits(changes, is_same)]


def test_every_key_that_changes_the_output_is_written_refused_or_warned_of(saved):
    assert missed_keys(*saved) == []


@pytest.mark.parametrize("saved", ["granite"], indirect=True)
def test_a_family_that_forgets_a_key_is_found_out(saved, monkeypatch):
    monkeypatch.delitem(family_of(saved[-1]).keys, "residual_scale")
    assert missed_keys(*saved) == [("residual_multiplier",)]


def test_unknown_keys_get_one_warning_that_names_them(tmp_path):
    folder = save_llama(tmp_path / "source", scale_emb=12, use_rope=False, **rope("yarn", attn_factor=0.87))
    said = succeed("convert", folder, "-o", tmp_path / "out.gguf", "-t", "F16").stderr
    (line,) = [line for line in said.splitlines() if line.startswith("warning: ")]
    assert "'scale_emb' = 12, 'use_rope' = False, 'rope_parameters.attn_factor' = 0.87, unknown" in line


def test_many_or_long_unknown_keys_give_a_short_warning_in_plain_text():
    raw = {"\x1b[2J" + "_loss" * 10**6 + "\n": ["\x1b"] * 1000} | {f"key{number}": 1 for number in range(1000)}
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="and 981 more") as caught:
        RwkvConfig.read(raw).warn_of_unknown_keys(raw)
    (message,) = [str(warning.message) for warning in caught]
    assert message.isprintable()
    assert len(message) < 1000


@pytest.mark.parametrize(
    ("case", "changes", "named"),
    [
        ("llama", {"sliding_window": 7}, "sliding_window"),
        ("llama", {"attention_chunk_size": 8}, "attention_chunk_size"),
        ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}, "per_layer_config"),
        ("llama", {"embedding_multiplier": 12}, "embedding_multiplier"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 1, "alpha": 1000}}, "rope_scaling.alpha"),
        ("llama", {"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "rope_parameters.full_attention"),
        ("deepseek v3", rope("yarn", mscale=1, mscale_all_dim=1, llama_4_scaling_beta=0.1), "scaling_beta"),
        ("gemma 2", {"rope_local_base_freq": 100}, "rope_local_base_freq"),
        ("gemma 3", {"rope_parameters": GEMMA3_ROPE | {"sliding_attention": {"alpha": 2}}}, "sliding_attention.alpha"),
        ("glm 4 moe", {"scoring_func": "softmax"}, "scoring_func"),
        ("gpt2", {"n_head": 2, "num_attention_heads": 4}, "num_attention_heads"),
        ("olmo 2", {"layer_types": ["sliding_attention", "full_attention"]}, "layer_types"),
        ("olmoe", {"sliding_window": 7}, "sliding_window"),
        ("qwen2", {"dual_chunk_attention_config": {"chunk_size": 64}}, "dual_chunk_attention_config"),
        ("qwen3.5", {"output_gate_type": "sigmoid"}, "output_gate_type"),
    ],
)
def test_a_key_of_another_architecture_is_unknown(case, changes, named):
    (name,) = unknown_keys(tiny_config(case, changes))
    assert name.endswith(named)


TRAINERS = {"_name_or_path": "base", "model_name": "base", "unsloth_fixed": True, "unsloth_version": "2026.3.3"}
TRAINERS |= {"_attn_implementation_autoset": True, "use_cache": False, "auto_map": {"AutoModel": "model.Model"}}
TRAINERS |= {"keys_to_ignore_at_inference": ["past_key_values"], "transformers.js_config": {"dtype": "q4"}}
VERSION_4 = {"torch_dtype": "bfloat16", "torchscript": False, "use_bfloat16": False, "tf_legacy_loss": False}
VERSION_4 |= {"pruned_heads": {}, "is_decoder": False, "add_cross_attention": False, "tie_encoder_decoder": False}
VERSION_4 |= {"max_length": 20, "num_beams": 1, "typical_p": 1.0, "length_penalty": 1.0, "output_scores": False}
PUBLISHED = {
    "bert": {"directionality": "bidi", "pooler_fc_size": 768, "gradient_checkpointing": False, "output_past": True},
    "deepseek v3": {"aux_loss_alpha": 0.001, "seq_aux": True, "ep_size": 1, "num_nextn_predict_layers": 1},
    "gemma 2": {"cache_implementation": "hybrid", "sliding_window_size": 4096, "hidden_act": "gelu_pytorch_tanh"},
    "gpt2": {"n_ctx": 1024, "n_special": 0, "task_specific_params": {"text-generation": {"max_length": 50}}},
    "gpt-oss": {"experts_per_token": 2, "initial_context_length": 4096},
    "lfm2": {"block_dim": 256, "block_use_swiglu": True, "conv_use_xavier_init": True, "use_pos_enc": True},
    "llama": {"is_llama_config": True, "rope_interleaved": False, "pretraining_tp": 1, "sliding_window": None},
    "llama 3": {"use_sliding_window": False, "sliding_window": 7, "layer_types": ["full_attention"] * 2},
    "mamba 2": {"norm_before_gate": True, "rms_norm": True, "time_step_init_scheme": "random"},
    "phi 3, long": {"full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": False, "mlp_bias": False},
    "qwen2": {"use_mrope": False, "max_window_layers": 28},
    "qwen3.5": {"attn_output_gate": True, "output_gate_type": "swish", "mamba_ssm_dtype": "float32"}
    | {"mlp_only_layers": [], "mtp_use_dedicated_embeddings": False, "rope_parameters": {"mrope_interleaved": True}},
}


@pytest.mark.parametrize("case", PUBLISHED)
def test_what_publishers_and_trainers_add_raises_no_alarm(case):
    assert unknown_keys(tiny_config(case, TRAINERS | VERSION_4 | PUBLISHED[case])) == {}


def test_rwkv_names_its_unknown_keys_too(tmp_path):
    settings = {"model_type": "rwkv6", "head_size": 64, "rescale_every": 6, "wkv_has_gate": False}
    write_json(tmp_path / "config.json", settings)
    needs.module("safetensors.torch").save_file(rwkv.weights("6"), tmp_path / "model.safetensors")
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="ignoring 'wkv_has_gate' = False, unknown"):
        ggufsmith.convert_model(tmp_path, tmp_path / "out.bin", "F16", format="rwkv.cpp")
