"""Adapters saved by PEFT, run in llama.cpp: merged, and as files of their own."""

import shutil

import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.loading import load_checkpoint
from ggufsmith.convert.source import Source
from support import llama, needs, tiny_models
from support.checkpoints import stored_tensors
from support.cli import refusal
from support.families import GEMMA3, VISION, outputs_by_layer

pytestmark = pytest.mark.filterwarnings("ignore:::peft", "ignore:.*taken from the adapter")

PROMPT = "The quick brown fox jumps over the lazy dog."
TIED = {"tie_word_embeddings": True}
QWEN = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 96}
PATTERNS = {
    "target_modules": "all-linear",
    "rank_pattern": {"q_proj": 2, "layers.1.mlp.up_proj": 7},
    "alpha_pattern": {r"^model\.layers\.0\..*_proj": 3, "v_proj": 20},
}
EXPERTS = {"target_modules": ["q_proj"], "target_parameters": ["gate.weight", "gate_up_proj", "experts.down_proj"]}
# As in the published models, the experts' down projection is square.
GPT_OSS = {"num_local_experts": 4, "num_experts_per_tok": 2, "rope_parameters": {"rope_type": "default"}}
STACKS = {"target_modules": ["q_proj"], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
DOWN = {"target_modules": [], "target_parameters": ["experts.down_proj"]}
GRANITE = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 96}
GRANITE_PARAMETERS = ["router.weight", *STACKS["target_parameters"]]
# Every row that the prompt could use but a few, and not in order.
ROWS = [*range(300, 5, -1), 2]
ENDS = {"target_modules": ["embed_tokens", "lm_head", "k_proj"]}
CONV1D = {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}

# The model, the adapter, and why it cannot stand alone.
CASES = {
    "patterns": ("llama", {}, PATTERNS, None),
    "rank-stabilized": ("llama", {}, PATTERNS | {"use_rslora": True}, None),
    "embeddings and head": ("llama", {}, ENDS, None),
    "transposed": ("gpt2", {}, CONV1D, None),
    "experts": ("qwen2_moe", QWEN, EXPERTS, None),
    "input-first experts": ("gpt_oss", GPT_OSS, STACKS, None),
    "input-first experts, square": ("gpt_oss", GPT_OSS, DOWN, None),
    "renamed experts": ("granitemoe", GRANITE, STACKS | {"target_parameters": GRANITE_PARAMETERS}, None),
    "tokens": ("llama", {}, {"trainable_token_indices": ROWS}, "trainable_token_indices"),
    "tied tokens": ("llama", TIED, {"trainable_token_indices": ROWS}, "trainable_token_indices"),
    "tokens by module": (
        "llama",
        TIED,
        {"trainable_token_indices": {"embed_tokens": ROWS, "lm_head": ROWS[::2]}},
        "trainable_token_indices",
    ),
    "tied embeddings": ("llama", TIED, {"target_modules": ["embed_tokens"]}, "ties together"),
    "tied head": ("llama", TIED, {"target_modules": ["lm_head"]}, "ties together"),
    "kept tied": ("llama", TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, "ties together"),
    "whole head": ("llama", {}, {"modules_to_save": ["lm_head", "norm"]}, "holds all of"),
    "whole tied embeddings": ("llama", TIED, {"modules_to_save": ["embed_tokens"]}, "holds all of"),
    "whole, kept tied": (
        "llama",
        TIED,
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        "all of",
    ),
    "biases": ("llama", {"attention_bias": True}, {"bias": "all"}, "holds all of"),
    "DoRA": ("llama", {}, {"target_modules": "all-linear", "use_dora": True}, "DoRA"),
    "DoRA, transposed": ("gpt2", {}, CONV1D | {"use_dora": True}, "DoRA"),
}


def train(model, folder, **settings):
    """Moves every trainable weight, and saves the adapter."""
    torch, peft = needs.module("torch"), needs.module("peft")
    adapted = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | settings)).eval()
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.add_(0.05 * torch.randn_like(parameter))
    adapted.save_pretrained(folder)
    return adapted


def assert_runs_as(adapted, model, *arguments, tolerance=1e-4):
    tokens, logits = llama.logits(model, PROMPT, *arguments)
    assert llama.relative_error(logits, tiny_models.logits(adapted, tokens)) < tolerance
    with adapted.disable_adapter():
        assert llama.relative_error(logits, tiny_models.logits(adapted, tokens)) > 0.05


def assert_same_model(made_from_gguf, judged):
    assert stored_tensors(made_from_gguf) == stored_tensors(judged)
    own, other = (ggufsmith.open_model(path).metadata for path in (made_from_gguf, judged))
    keys = {key for key in own.keys() | other.keys() if not key.startswith(("general.", "quantize."))}
    assert [key for key in keys if not np.array_equal(own.get(key), other.get(key))] == []


@pytest.mark.parametrize("case", CASES)
def test_logits_match_peft(tmp_path, case):
    model_type, sizes, settings, obstacle = CASES[case]
    model = tiny_models.build(model_type, **sizes)
    base, adapter = tiny_models.save(model, tmp_path / "base"), tmp_path / "adapter"
    adapted = train(model, adapter, **settings)
    tolerance = 2e-3 if model_type == "gpt2" else 1e-4

    merged = ggufsmith.convert_model(base, tmp_path / "merged.gguf", "F32", lora=adapter).path
    assert_runs_as(adapted, merged, tolerance=tolerance)
    plain = ggufsmith.convert_model(base, tmp_path / "base.gguf", "F32").path
    assert_same_model(ggufsmith.convert_model(plain, tmp_path / "into.gguf", "F32", lora=adapter).path, merged)
    if obstacle:
        line = refusal("convert", adapter, "--base", base, "-o", tmp_path / "adapter.gguf")
        assert obstacle in line
        assert "--lora" in line
    else:
        alone = ggufsmith.convert_model(adapter, tmp_path / "adapter.gguf", "F32", base=base).path
        assert_runs_as(adapted, plain, "--lora", alone, tolerance=tolerance)
        assert_same_model(ggufsmith.convert_model(adapter, tmp_path / "for.gguf", "F32", base=plain).path, alone)


def test_experts_that_are_stored_stacked(tmp_path):
    model = tiny_models.build("qwen2_moe", **QWEN)
    base = tiny_models.save(model, tmp_path / "base", save_original_format=False)
    adapted = train(model, tmp_path / "adapter", **EXPERTS)
    merged = ggufsmith.convert_model(base, tmp_path / "merged.gguf", "F32", lora=tmp_path / "adapter").path
    alone = ggufsmith.convert_model(tmp_path / "adapter", tmp_path / "adapter.gguf", "F32", base=base).path
    assert_runs_as(adapted, merged)
    assert_runs_as(adapted, ggufsmith.convert_model(base, tmp_path / "base.gguf", "F32").path, "--lora", alone)


def test_experts_in_mxfp4_are_merged_and_the_others_keep_their_blocks(tmp_path):
    model = tiny_models.build("gpt_oss", **GPT_OSS)
    plain = ggufsmith.convert_model(tiny_models.save(model, tmp_path / "floats"), tmp_path / "plain.gguf", "MXFP4_MOE")
    ggufsmith.export_model(plain.path, base := tmp_path / "base")
    adapted = train(tiny_models.load(base), tmp_path / "adapter", **DOWN)
    merged = ggufsmith.convert_model(base, tmp_path / "merged.gguf", "F32", lora=tmp_path / "adapter").path
    assert_runs_as(adapted, merged)
    merged = ggufsmith.convert_model(base, tmp_path / "merged.gguf", "Q8_0", lora=tmp_path / "adapter").path
    up = "blk.0.ffn_up_exps.weight"
    assert stored_tensors(merged)[up] == stored_tensors(plain.path)[up]
    into = ggufsmith.convert_model(plain.path, tmp_path / "into.gguf", "COPY", lora=tmp_path / "adapter").path
    assert stored_tensors(into)[up] == stored_tensors(plain.path)[up]
    run = llama.evaluate(into, PROMPT, exact_products=True)
    assert llama.row_errors(run.values, tiny_models.outputs(adapted, run.tokens)).max() < 1e-4
    assert llama.row_errors(outputs_by_layer(load_checkpoint(Source(into)), run.tokens), run.values).max() < 1e-4


@pytest.mark.parametrize(("model_type", "settings"), [("llama", PATTERNS), ("gpt2", CONV1D)])
def test_qlora_merged_into_its_bitsandbytes_base_or_beside_it(tmp_path, model_type, settings):
    transformers, _ = needs.module("transformers"), needs.module("bitsandbytes")
    floats = tiny_models.save(tiny_models.build(model_type, num_hidden_layers=1), tmp_path / "floats")
    four_bits = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(floats, quantization_config=four_bits, device_map="cpu")
    base, adapter = tiny_models.save(model, tmp_path / "base"), tmp_path / "adapter"
    # On some CPUs its 4-bit layers compute in bfloat16, except in training.
    adapted = train(model, adapter, **settings)
    for module in adapted.modules():
        module.training = type(module).__module__.startswith("bitsandbytes")
    tolerance = 2e-3 if model_type == "gpt2" else 1e-4
    assert_runs_as(adapted, ggufsmith.convert_model(base, tmp_path, "F32", lora=adapter).path, tolerance=tolerance)
    alone = ggufsmith.convert_model(adapter, tmp_path / "adapter.gguf", "F32", base=base).path
    assert_runs_as(adapted, ggufsmith.convert_model(base, tmp_path, "F32").path, "--lora", alone, tolerance=tolerance)


@pytest.mark.parametrize("settings", [ENDS, {"trainable_token_indices": [330, 325]}])
@pytest.mark.parametrize("sizes", [{}, TIED])
def test_an_extended_vocabulary_comes_with_the_adapters_tokenizer(tmp_path, sizes, settings):
    model = tiny_models.build("llama", **sizes)
    base, adapter = tiny_models.save(model, tmp_path / "base"), tmp_path / "adapter"
    model.name_or_path = str(base)  # from its config, PEFT learns that the vocabulary grew
    tokenizer = needs.module("tokenizers").Tokenizer.from_file(str(base / "tokenizer.json"))
    tokenizer.add_tokens([*(f"<{number}>" for number in range(330 - tokenizer.get_vocab_size())), "brown"])
    model.resize_token_embeddings(tokenizer.get_vocab_size(), mean_resizing=False)
    adapted = train(model, adapter, **settings)
    shutil.copy(base / "tokenizer_config.json", adapter)
    tokenizer.save(str(adapter / "tokenizer.json"))

    merged = ggufsmith.convert_model(base, tmp_path / "merged.gguf", "F32", lora=adapter).path
    assert 330 in llama.logits(merged, PROMPT)[0]
    assert_runs_as(adapted, merged)
    assert "it holds" in refusal("convert", adapter, "--base", base, "-o", tmp_path / "adapter.gguf")
    plain = ggufsmith.convert_model(base, tmp_path / "base.gguf", "F32").path
    assert_same_model(ggufsmith.convert_model(plain, tmp_path / "into.gguf", "F32", lora=adapter).path, merged)
    (adapter / "tokenizer.json").unlink()
    assert "have 331 rows" in refusal("convert", plain, "--lora", adapter, "-t", "F32", "-o", tmp_path / "no.gguf")


def test_merged_into_a_file_from_llama_quantize_the_other_tensors_keep_their_bytes(tmp_path):
    base = tiny_models.save(tiny_models.build("llama"), tmp_path / "base")
    small, adapter = tmp_path / "small.gguf", tmp_path / "adapter"
    llama.run("llama-quantize", ggufsmith.convert_model(base, tmp_path, "F16").path, small, "Q4_K_M", 1)
    adapted = train(tiny_models.load(ggufsmith.export_model(small, tmp_path / "decoded").path), adapter, **PATTERNS)
    decoded = ggufsmith.convert_model(small, tmp_path / "f32.gguf", "F32", lora=adapter, allow_requantize=True)
    assert_runs_as(adapted, decoded.path)

    train(tiny_models.load(base), tmp_path / "narrow", target_modules=["q_proj"])
    merged = ggufsmith.convert_model(small, tmp_path / "copy.gguf", "COPY", lora=tmp_path / "narrow").path
    before, after = stored_tensors(small), stored_tensors(merged)
    assert [name for name in before if before[name] != after[name]] == ["blk.0.attn_q.weight", "blk.1.attn_q.weight"]
    assert ggufsmith.open_model(merged).metadata["general.name"].endswith(" + narrow")


def test_trained_tokens_reach_a_head_that_a_gguf_stores_though_it_was_tied(tmp_path):
    model = tiny_models.build("llama", **TIED)
    base = tiny_models.save(model, tmp_path / "base")
    tiny_models.rewrite(base, lambda weights: weights | {"lm_head.weight": weights["model.embed_tokens.weight"]})
    plain = ggufsmith.convert_model(base, tmp_path / "base.gguf", "F32").path
    adapted = train(model, tmp_path / "adapter", trainable_token_indices=ROWS)
    assert "output.weight" in stored_tensors(plain)
    assert_runs_as(adapted, ggufsmith.convert_model(plain, tmp_path / "m.gguf", "F32", lora=tmp_path / "adapter").path)


def test_an_adapter_of_a_multimodal_model_leaves_its_tower_out_of_a_gguf(tmp_path):
    model = tiny_models.build("gemma3", text_config=GEMMA3, vision_config=VISION)
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="only the text model"):
        plain = ggufsmith.convert_model(tiny_models.save(model, tmp_path / "base"), tmp_path, "F32").path
    adapted = train(model, tmp_path / "adapter", target_modules="all-linear")
    (tmp_path / "adapter/chat_template.jinja").write_text(template := "{% for m in messages %}{{ m }}{% endfor %}")
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="for the vision or audio tower"):
        merged = ggufsmith.convert_model(plain, tmp_path / "merged.gguf", "F32", lora=tmp_path / "adapter").path
    assert_runs_as(adapted, merged, tolerance=2e-3)
    assert ggufsmith.open_model(merged).metadata["tokenizer.chat_template"] == template
