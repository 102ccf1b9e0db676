"""Published models that take another path through their family than its row does, and those that llama.cpp lacks."""

import json
import re

import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.families import all_families
from support import llama, needs, tiny_models
from support.cases import CASES
from support.cases.current import GLM5_NEXT, GRANITE4, MINIMAX_M3, MISTRAL4
from support.cli import refusal
from support.families import EXACT, PROMPT, VISION, Case, worst_error
from support.tokenizers import update_json, write_json

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")

DEEP = {"num_hidden_layers": 64, "hidden_size": 32, "intermediate_size": 32}
SIGLIP = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
PLAIN_GRANITE = {"layer_types": ["attention"] * 2, "num_local_experts": 0, "position_embedding_type": "rope"}


def changed(name, **settings):
    return CASES[name]._replace(settings=CASES[name].settings | settings)


VARIANTS = {
    "command r+": ("command-r", Case("cohere", DEEP | {"use_qk_norm": True})),
    "cohere 2 moe, LayerNorm and softmax": (
        "cohere2moe",
        changed("cohere 2 moe", rms_norm_eps=None, expert_selection_fn="softmax", num_shared_experts=0),
    ),
    "command a plus": (
        "cohere2moe",
        Case(
            "cohere2_vision",
            {"text_config": CASES["cohere 2 moe"].settings | {"model_type": "cohere2_moe"}, "vision_config": SIGLIP},
        ),
    ),
    "glm 5 next, unbounded decay": (
        "glm5-next",
        changed("glm 5 next", text_config=GLM5_NEXT | {"linear_lower_bound": None}),
    ),
    "exaone 4 32b": ("exaone4", Case("exaone4", DEEP | {"sliding_window": 5})),
    "falcon-h1 0.5b": ("falcon-h1", changed("falcon-h1", tie_word_embeddings=False, mamba_rms_norm=False)),
    "granite 4 h micro": ("granitehybrid", changed("granite hybrid", num_local_experts=0)),
    "granite 4 micro": ("granite", Case("granitemoehybrid", GRANITE4 | PLAIN_GRANITE)),
    "jamba 3b": ("jamba", changed("jamba", num_experts=1, num_experts_per_tok=1)),
    "mistral small 4": (
        "mistral4",
        Case("mistral3", {"text_config": MISTRAL4 | {"model_type": "mistral4"}, "vision_config": VISION}),
    ),
    "nemotron 3 nano": ("nemotron_h_moe", changed("nemotron-h moe", moe_latent_size=None)),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_f32_gives_the_logits_of_transformers(name, tmp_path):
    architecture, case = VARIANTS[name]
    model = case.build()
    path = ggufsmith.convert_model(tiny_models.save(model, tmp_path / "source"), tmp_path, "F32").path
    assert ggufsmith.open_model(path).metadata["general.architecture"] == architecture
    assert worst_error(case.evaluate(path), model) < case.tolerance


def test_gemma_3n_shares_keys_and_values_past_its_20th_layer(tmp_path):
    """So deep a random model magnifies small differences: it gets weaker MLPs, and llama.cpp's unbiased variance."""
    usual = {"layer_types": None, "activation_sparsity_pattern": None}
    case = changed("gemma 3n", num_hidden_layers=25, num_kv_shared_layers=5, intermediate_size=64, **usual)
    model = case.build()
    for layer in model.model.layers:
        layer.mlp.std_multiplier *= (64 / 63) ** 0.5
        for norm in (layer.post_feedforward_layernorm, layer.post_per_layer_input_norm):
            norm.weight.data *= 0.1
    path = ggufsmith.convert_model(tiny_models.save(model, tmp_path / "source"), tmp_path, "F32").path
    assert worst_error(case.evaluate(path), model) < case.tolerance


def test_minimax_m3_picks_blocks_under_flash_attention_from_its_published_config(tmp_path):
    """Flash attention rounds keys and values to 16 bits. Without it llama.cpp attends to every token."""
    model = changed("minimax-m3", text_config=MINIMAX_M3 | {"index_block_size": 4, "index_topk_blocks": 3}).build()
    config = json.loads((tiny_models.save(model, folder := tmp_path / "source") / "config.json").read_text())
    text = {key: value for key, value in config["text_config"].items() if not re.match("index_|.*layer_types", key)}
    sparse = {"sparse_num_index_heads": 2, "sparse_index_dim": 32, "sparse_block_size": 4, "sparse_topk_blocks": 3}
    sparse |= {"sparse_local_block": 1, "sparse_attention_freq": [0, 1], "sparse_score_type": "max"}
    update_json(
        folder / "config.json", text_config=text | {"sparse_attention_config": sparse, "moe_layer_freq": [0, 1]}
    )
    result = ggufsmith.convert_model(folder, tmp_path, "F32")
    assert "unknown-config-key" not in [warning.code for warning in result.warnings]
    tokens, picked = llama.logits(result.path, PROMPT, "--flash-attn", "on")
    expected = tiny_models.logits(model, tokens)
    assert llama.relative_error(picked, expected) < 2e-3
    assert llama.relative_error(llama.logits(result.path, PROMPT)[1], expected) > 0.05


def test_deepseek_v4_attends_to_its_heavily_compressed_keys(tmp_path):
    """The first of them is made after 128 tokens."""
    model = CASES["deepseek v4"].build()
    path = ggufsmith.convert_model(tiny_models.save(model, tmp_path / "source"), tmp_path, "F32").path
    assert worst_error(llama.evaluate(path, list(range(10, 170))), model) < EXACT


def test_deepseek_v4_in_its_published_names_and_fp8_and_not_in_fp4(tmp_path):
    torch, folder = needs.module("torch"), CASES["deepseek v4"].save(tmp_path / "source")
    own = {"model.embed_tokens.": "embed.", "model.hc_head.": "hc_head_", "head_hc_": "head_", "model.": ""}
    own |= {".attn.norm.": ".attn.kv_norm."}
    weights = tiny_models.weights(folder)
    for old, new in own.items():
        weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
    codes = weights["layers.0.attn.wq_a.weight"].to(torch.float8_e4m3fn)
    weights |= {"layers.0.attn.wq_a.weight": codes, "layers.0.attn.wq_a.scale": torch.tensor([[2.0, 0.5]])}
    tiny_models.rewrite(folder, lambda _: weights)
    update_json(folder / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]})
    file = ggufsmith.open_model(ggufsmith.convert_model(folder, tmp_path, "F32").path)
    expected = codes.float().numpy() * np.repeat([2.0, 0.5], 128)
    np.testing.assert_array_equal(file.tensors["blk.0.attn_q_a.weight"].numpy(), expected)

    packed = {"layers.0.ffn.experts.0.w1.weight": torch.zeros(64, 128, dtype=torch.int8)}
    tiny_models.rewrite(folder, lambda weights: weights | packed)
    assert "experts.0." in refusal("convert", folder, "-o", tmp_path / "out.gguf")


def test_mistrals_names_for_fp8_scales(tmp_path):
    torch, folder = needs.module("torch"), CASES["mistral large 4"].save(tmp_path / "source")
    weights = tiny_models.weights(folder)
    name = next(name for name in weights if re.search(r"layers\.0\.attention\.wo\.", name))
    codes, stem = weights[name].to(torch.float8_e4m3fn), name.removesuffix("weight")
    scales = {f"{stem}qscale_weight": torch.tensor(2.0), f"{stem}qscale_act": torch.tensor(9.0)}
    tiny_models.rewrite(folder, lambda weights: weights | {name: codes} | scales)
    update_json(folder / "config.json", quantization_config={"quant_method": "fp8"})
    file = ggufsmith.open_model(ggufsmith.convert_model(folder, tmp_path, "F32").path)
    np.testing.assert_array_equal(file.tensors["blk.0.attn_output.weight"].numpy(), 2 * codes.float().numpy())


@pytest.mark.parametrize("name", ["cohere 2", "cohere 2 moe"])
def test_coheres_biases_are_left_out_only_if_they_are_zero(name, tmp_path):
    torch, folder = needs.module("torch"), CASES[name].save(tmp_path / "source")
    bias = "model.layers.0.input_layernorm.bias"
    tiny_models.rewrite(folder, lambda weights: weights | {bias: torch.zeros(256)})
    assert "blk.0.attn_norm.bias" not in ggufsmith.open_model(ggufsmith.convert_model(folder, tmp_path).path).tensors
    tiny_models.rewrite(folder, lambda weights: weights | {bias: torch.ones(256)})
    assert bias in refusal("convert", folder, "-o", tmp_path / "out.gguf")


def test_command_r_has_the_context_that_it_was_trained_on(tmp_path):
    update_json((folder := CASES["cohere"].save(tmp_path / "source")) / "config.json", model_max_length=131072)
    metadata = ggufsmith.open_model(ggufsmith.convert_model(folder, tmp_path).path).metadata
    assert metadata["command-r.context_length"] == 131072


def test_llama_cpp_drafts_with_nemotrons_mtp_layer(tmp_path):
    """transformers has no class for it, but has its two blocks."""
    torch, model = needs.module("torch"), CASES["nemotron-h moe"].build()
    norms = {name: 1 + 0.3 * torch.randn(256) for name in ("0.enorm", "0.hnorm", "1.final_layernorm")}
    joining, blocks = 0.05 * torch.randn(256, 512), {"0": model.model.layers[2], "1": model.model.layers[1]}
    added = {f"{name}.weight": weight for name, weight in (norms | {"0.eh_proj": joining}).items()}
    added |= {f"{n}.{name}": weight for n, block in blocks.items() for name, weight in block.state_dict().items()}
    folder = tiny_models.save(model, tmp_path / "source")
    tiny_models.rewrite(folder, lambda weights: weights | {f"mtp.layers.{n}": w for n, w in added.items()})
    run = llama.evaluate(path := ggufsmith.convert_model(folder, tmp_path, "F32", mtp=True).path, PROMPT)
    assert worst_error(run, model) < EXACT

    functional, tokens = torch.nn.functional, torch.tensor([run.tokens])
    with torch.no_grad():
        states = model.model(tokens[:, :-1], use_cache=False).last_hidden_state
        inputs = {"0.enorm": model.model.embeddings(tokens[:, 1:]), "0.hnorm": states}
        hidden = torch.cat([functional.rms_norm(x, [256], norms[n], 1e-5) for n, x in inputs.items()], -1) @ joining.T
        mask = torch.full((1, 1, states.shape[1], states.shape[1]), -torch.inf).triu(1)
        hidden = blocks["1"](blocks["0"](hidden, attention_mask=mask))
        expected = model.lm_head(functional.layer_norm(hidden, [256], norms["1.final_layernorm"]))[0].numpy()
    draft = llama.evaluate(path, run.tokens[1:], mtp_states=np.array(states[0].numpy()))
    assert llama.row_errors(draft.values, expected).max() < EXACT


def read(name, changes):
    (family,) = [family for family in all_families() if CASES[name].model_type in family.architectures]
    config = family.read_config(CASES[name].config | changes)
    return {key: getattr(config, attribute) for key, attribute in family.keys.items()} | family.metadata(config)


@pytest.mark.parametrize(
    ("case", "published"),
    [
        ("hunyuan", {"rope_parameters": None, "rope_theta": 100, "rope_scaling": {"type": "dynamic", "alpha": 50}}),
        ("minimax-m2", {"rotary_dim": None, "partial_rotary_factor": 0.5}),
        (
            "olmo 3",
            {"rope_parameters": None, "rope_theta": 5000}
            | {"rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64}},
        ),
        (
            "kimi linear",
            {"layer_types": None, "linear_head_dim": None, "num_experts_per_tok": None, "num_experts_per_token": 2}
            | {"linear_attn_config": {"head_dim": 32, "full_attn_layers": [2], "kda_layers": [1]}},
        ),
        ("nemotron-h", {"hybrid_override_pattern": None, "layers_block_type": ["mamba", "attention", "mlp"]}),
    ],
)
def test_published_spellings_give_the_same_keys(case, published):
    np.testing.assert_equal(read(case, published), read(case, {}))


@pytest.mark.parametrize(
    ("case", "changes", "named"),
    [
        ("cohere", {"use_qk_norm": True}, "from 64 layers on"),
        ("ernie 4.5 moe", {"moe_layer_end_index": 0}, "moe_layer_end_index"),
        ("exaone 4", {"sliding_window": 5}, "models of 64 layers"),
        ("falcon-h1", {"mamba_norm_before_gate": True}, "mamba_norm_before_gate"),
        ("glm 4 moe lite", {"mlp_layer_types": ["sparse", "dense"]}, "mlp_layer_types"),
        ("hunyuan moe", {"moe_topk": [1, 2]}, "moe_topk"),
        ("llama 4", {"use_qk_norm": False}, "use_qk_norm"),
        ("nemotron-h", {"hybrid_override_pattern": "ME-"}, "only one kind"),
    ],
)
def test_what_llama_cpp_cannot_follow_is_refused(case, changes, named, tmp_path):
    write_json(tmp_path / "config.json", CASES[case].config | changes)
    assert named in refusal("convert", tmp_path, "-o", tmp_path / "out.gguf")


def test_calibration_passes_over_indexers(text, unseen, tmp_path):
    """Here they pick every token, since another choice among a few would outweigh all other errors."""
    folder = changed("deepseek v3.2", index_topk=32).save(tmp_path / "source")

    def loss(name, **options):
        path = ggufsmith.convert_model(folder, tmp_path / name, "Q4_0", **options).path
        return ggufsmith.evaluate_model(path, folder, unseen, chunks=8, context=32).kld

    assert loss("calibrated.gguf", calibrate=text, chunks=16, context=32) < 0.6 * loss("plain.gguf")


@pytest.mark.parametrize("name", ["apertus", "falcon-h1", "glm moe dsa"])
def test_what_cannot_be_calibrated_says_so(name, saved, text, tmp_path):
    flags = "--calibrate", text, "--chunks", 2, "--context", 32, "-t", "Q4_0"
    assert "cannot run this model" in refusal("convert", saved(name), *flags, "-o", tmp_path)
