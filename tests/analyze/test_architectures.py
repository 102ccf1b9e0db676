"""Every architecture that llama.cpp knows, as a hollow model whose tensors llama.cpp itself lists."""

import os
import random

import pytest

from ggufsmith import inspect_model
from ggufsmith.analyze.checks import check_header
from ggufsmith.analyze.checks.architectures import ARCHITECTURES, Scope
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.sources import FileSource
from support.loading import SIZES, save_hollow

# How many of each architecture's keys and tensors are tried. Raise it after changing the tables.
SAMPLE = int(os.environ.get("GGUFSMITH_TEST_SAMPLE", "1"))

HEADS, KV_HEADS = "attention.head_count", "attention.head_count_kv"
WINDOW, PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"
EXPERTS = {"expert_count": 4, "expert_used_count": 2}
OWN_EXPERTS = EXPERTS | {"expert_feed_forward_length": 64}
SHARED = OWN_EXPERTS | {"expert_shared_count": 2, "leading_dense_block_count": 1, "expert_gating_func": 1}
LATENT = {
    KV_HEADS: 1,
    "attention.q_lora_rank": 48,
    "attention.kv_lora_rank": 96,
    "attention.key_length": 128,
    "attention.value_length": 96,
    "attention.key_length_mla": 80,
    "attention.value_length_mla": 64,
    "rope.dimension_count": 32,
}
UNABSORBED = {KV_HEADS: 4, "attention.key_length_mla": None, "attention.value_length_mla": None}
SSM = {"ssm.conv_kernel": 4, "ssm.inner_size": 512, "ssm.state_size": 128, "ssm.time_step_rank": 4}
GROUPED = SSM | {"ssm.group_count": 2}
SOME_HEADS = {KV_HEADS: [0, 2, 0, 0, 2, 0, 0, 1]}
FLAGS = {PATTERN: [True, False, True, True, True, False, True, False]}
RWKV = {HEADS: 0, KV_HEADS: None, "wkv.head_size": 64}
RWKV6 = RWKV | {"time_mix_extra_dim": 32, "time_decay_extra_dim": 64}
RANKS = {"decay": 32, "iclr": 48, "value_residual_mix": 16, "gate": 64}
RWKV7 = RWKV | {f"attention.{name}_lora_rank": rank for name, rank in RANKS.items()}
PREDICTOR = {"nextn_predict_layers": 1}
PREDICTOR_SHAPES = {"eh_proj": [256, 512], "enorm": [256], "hnorm": [256]}

# A window is stated for all, since most architectures ignore it.
COMMON = SIZES | {WINDOW: 300, "logit_scale": 1.0, "rope.dimension_sections": [8, 12, 12, 0]}
SETTINGS = {
    "afmoe bailingmoe deepseek deepseek2-ocr dots1 exaone-moe": SHARED,
    "apertus": {f"xielu.{name}": 0.5 for name in ("alpha_n", "alpha_p", "beta", "eps")},
    "arctic dbrx granitemoe grok llada-moe olmoe phimoe qwen2moe qwen3moe qwen3vlmoe rnd1": EXPERTS,
    "arwkv7": RWKV7 | {"token_shift_count": 1},
    "bailingmoe2 glm4moe": SHARED | PREDICTOR,
    "bert jina-bert-v2 jina-bert-v3 nomic-bert nomic-bert-moe": {"tokenizer.ggml.token_type_count": 2},
    "bloom cogvlm deepseek2-ocr dots1 gpt2 gptneox jais jais2 llada-moe modern-bert olmoe qwen": {KV_HEADS: 4},
    "dbrx": {"attention.clamp_kqv": 8.0},
    "deci": {HEADS: [4, 0, 4, 4, 4, 4, 4, 4], "feed_forward_length": [192, 64, 0, 96, 192, 192, 192, 192]}
    | {KV_HEADS: [2, 0, 1, 0, 4, 2, 2, 2]},
    "deepseek2 glm-dsa kimi-linear mistral4": SHARED | LATENT,
    "ernie4_5-moe llama4": OWN_EXPERTS | {"interleave_moe_layer_step": 2},
    "exaone4": {"block_count": 64},
    "falcon-h1 mamba2 qwen35 qwen35moe qwen3next": GROUPED,
    "gemma3n": {"block_count": 22},
    "gemma4": FLAGS | {"attention.shared_kv_layers": 2, "embedding_length_per_layer_input": 32}
    | {"attention.key_length_swa": 32, "attention.value_length_swa": 32},
    "glm-dsa": PREDICTOR | {f"attention.indexer.{name}": 32 for name in ("head_count", "key_length", "top_k")},
    "glm4 qwen35": PREDICTOR,
    "gpt-oss qwen35moe qwen3next smallthinker": OWN_EXPERTS,
    "gptneox": {"use_parallel_residual": True},
    "granitehybrid plamo2": GROUPED | SOME_HEADS,
    "grovemoe": OWN_EXPERTS | {"expert_group_scale": 1.0, "experts_per_group": 2},
    "hunyuan-moe minimax-m2": OWN_EXPERTS,
    "jamba": SSM | SOME_HEADS,
    "kimi-linear": {KV_HEADS: [0, 0, 0, 1] * 2, "ssm.conv_kernel": 4, "kda.head_dim": 128},
    "lfm2 lfm2moe": SOME_HEADS | {"shortconv.l_cache": 33},
    "lfm2moe": SHARED,
    "mamba": SSM | {HEADS: 0, KV_HEADS: None, "feed_forward_length": 0},
    "mamba2": {"feed_forward_length": 0},
    "mimo2 step35": FLAGS | OWN_EXPERTS | {"expert_shared_feed_forward_length": 32},
    "minicpm3 plm": LATENT | UNABSORBED,
    "nemotron_h nemotron_h_moe": GROUPED | SOME_HEADS | {"feed_forward_length": [0, 0, 192, 0, 0, 192, 0, 0]},
    "nemotron_h_moe": OWN_EXPERTS | {"expert_shared_feed_forward_length": 32},
    "openelm": {HEADS: [4, 4, 6, 6, 8, 8, 8, 8], KV_HEADS: [1, 1, 2, 2, 2, 2, 4, 4]},
    "rwkv6": RWKV6,
    "rwkv6qwen2": RWKV6 | {KV_HEADS: 2, "token_shift_count": 1},
    "rwkv7": RWKV7,
    "t5 t5encoder": {"attention.relative_buckets_count": 32},
    "wavtokenizer-dec": {"features_length": 64, "attention.group_norm_epsilon": 1e-5, "attention.group_norm_groups": 4}
    | {"posnet.embedding_length": 64, "posnet.block_count": 6, "convnext.embedding_length": 64}
    | {"convnext.block_count": 2},
}  # fmt: skip


def keys_of(architecture):
    rows = [keys for names, keys in SETTINGS.items() if architecture in names.split()]
    return COMMON | {key: value for keys in rows for key, value in keys.items()}


def errors_in(path):
    return [finding for finding in check_header(read_model(FileSource.open(path))) if finding.severity == "error"]


def build(loader, folder, architecture, keys):
    # Where llama.cpp skips the predictor's tensors, it cannot list them.
    skips = "nextn_predict_layers" in keys and architecture != "qwen35"
    listed = keys | dict.fromkeys(PREDICTOR) if skips else keys
    shapes = loader.shapes(save_hollow(folder / "header.gguf", architecture, listed))
    shapes = {name: shape for name, shape in shapes.items() if not name.endswith((".scale", ".input_scale"))}
    if skips:
        shapes |= {f"blk.7.nextn.{name}.weight": shape for name, shape in PREDICTOR_SHAPES.items()}
        shapes |= {"blk.7.layer_output_norm.weight": [256]} if architecture == "bailingmoe2" else {}
    return save_hollow(folder / "sound.gguf", architecture, keys, shapes), shapes


@pytest.fixture(scope="module", params=sorted(ARCHITECTURES))
def hollow(request, loader, tmp_path_factory):
    keys = keys_of(request.param)
    return request.param, keys, *build(loader, tmp_path_factory.mktemp("hollow"), request.param, keys)


def assert_same_memory(loader, path, context):
    memory = inspect_model(path, context=context).memory
    # llama.cpp logs two decimals, for each of up to two caches.
    ours = memory.kv_cache / 2**20, memory.recurrent_state / 2**20
    assert ours == pytest.approx(loader.allocated(path, context), abs=0.0101)


def test_what_llama_cpp_loads_has_no_findings(hollow, loader):
    _, _, path, _ = hollow
    assert loader.loads(path), loader.log[-300:]
    assert check_header(read_model(FileSource.open(path))) == []


def test_memory_is_what_llama_cpp_allocates(hollow, loader):
    assert_same_memory(loader, hollow[2], 9000)


def test_what_is_called_required_is_required(hollow, loader, tmp_path):
    architecture, keys, _, shapes = hollow
    required = {name for _, name in ARCHITECTURES[architecture]}
    tensors = {name.split(".", 2)[-1] if name.startswith("blk.") else name: name for name in reversed(shapes)}
    names = sorted({name for scope, name in ARCHITECTURES[architecture] if scope is Scope.KEYS} - {HEADS})
    names += sorted(name for part, name in tensors.items() if part in required)
    for name in random.Random(architecture).sample(names, min(SAMPLE, len(names))):
        rest = {other: shape for other, shape in shapes.items() if other != name}
        path = save_hollow(tmp_path / "damaged.gguf", architecture, keys | {name: None}, rest)
        assert bool(errors_in(path)) is not loader.loads(path), name


def test_a_misshapen_tensor_is_found(hollow, loader, tmp_path):
    architecture, keys, _, shapes = hollow
    names = [name for name in shapes if name.startswith("blk.3.")]
    names += ["token_embd.weight"] * (architecture != "wavtokenizer-dec")
    for name in random.Random(architecture).sample(names, min(SAMPLE, len(names))):
        path = save_hollow(tmp_path / "damaged.gguf", architecture, keys, shapes | {name: [5, 7]})
        assert errors_in(path) or loader.loads(path), name


@pytest.mark.parametrize(
    ("architecture", "changes", "context"),
    [
        ("llama", {"attention.key_length": 96, "attention.value_length": 96}, 1),
        ("llama", {KV_HEADS: None}, 257),
        ("deepseek2", UNABSORBED, 2048),
        ("gemma2", {WINDOW: None}, 9000),
        ("gemma3", {WINDOW: None}, 9000),
        ("gemma3", {PATTERN: 3}, 9000),
        ("gemma3", {PATTERN: [True, False] * 4}, 9000),
        ("gemma3", {}, 600),
        ("exaone4", {"block_count": 8}, 9000),
        ("lfm2", {WINDOW: None}, 9000),
        ("llama4", {WINDOW: 0}, 20000),
        ("llama4", {WINDOW: None}, 20000),
        ("qwen3next", {"full_attention_interval": 2}, 9000),
    ],
)
def test_memory_follows_optional_keys(architecture, changes, context, loader, tmp_path):
    path, _ = build(loader, tmp_path, architecture, keys_of(architecture) | changes)
    assert_same_memory(loader, path, context)


@pytest.mark.parametrize("architecture", ["qwen2moe", "qwen3moe", "granitemoe", "deepseek2", "bailingmoe2", "llama4"])
def test_expert_lengths_are_derived_as_llama_cpp_does(architecture, loader, tmp_path):
    path, shapes = build(loader, tmp_path, architecture, keys_of(architecture))
    experts = inspect_model(path).summary.experts
    assert experts.length == shapes["blk.1.ffn_down_exps.weight"][-1]
    assert experts.shared_length == shapes.get("blk.1.ffn_down_shexp.weight", [0])[-1]
