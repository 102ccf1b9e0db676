"""`--prune-layers` on models whose keys count or list layers."""

import numpy as np
import pytest

import ggufsmith
from support import cli, llama
from support.checkpoints import save_gguf, seeded
from support.loading import SIZES, Loader, save_hollow

EXPERTS = {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 64, "expert_shared_count": 1}
LATENT = {"attention.kv_lora_rank": 32, "attention.head_count_kv": 4, "rope.dimension_count": 16}
DELTA = {"ssm.conv_kernel": 4, "ssm.inner_size": 128, "ssm.state_size": 32, "ssm.time_step_rank": 4}
DELTA |= {"ssm.group_count": 2, "rope.dimension_sections": [8, 8, 8, 0], "full_attention_interval": 4}


def prune(path, *layers):
    return ggufsmith.quantize_model(path, path.with_name("pruned.gguf"), "COPY", prune_layers=layers).path


def save_layers(folder, architecture, count=8, more=(), **keys):
    shapes = {f"blk.{n}.attn_norm.weight": (4,) for n in range(count)} | dict(more)
    keys = {key if isinstance(v, int) or "xielu" in key else f"{architecture}.{key}": v for key, v in keys.items()}
    return save_gguf(folder / "in.gguf", seeded(shapes), architecture, block_count=count, **keys)


@pytest.mark.filterwarnings("ignore:the layers that stay")
@pytest.mark.parametrize(
    ("architecture", "keys", "layers"),
    [
        ("deepseek", EXPERTS | {"leading_dense_block_count": 3}, [0, 2, 5]),
        ("deepseek2", EXPERTS | LATENT | {"leading_dense_block_count": 1, "block_count": 27}, [0, 9]),
        ("glm4moe", EXPERTS | {"leading_dense_block_count": 1, "nextn_predict_layers": 1}, [7]),
        ("qwen35", DELTA, [1]),
        ("qwen35", DELTA, [0, 5]),
    ],
)
def test_the_pruned_file_loads(tmp_path, architecture, keys, layers):
    with Loader() as loader:
        path = save_hollow(tmp_path / "in.gguf", architecture, SIZES | keys)
        shapes = {name: shape for name, shape in dict(loader.shapes(path)).items() if not name.endswith("scale")}
        save_hollow(path, architecture, SIZES | keys, shapes)
        assert loader.loads(path), loader.log[-300:]
        assert loader.loads(prune(path, *layers)), loader.log[-300:]


def test_each_layer_keeps_its_sliding_window(checkpoint, tmp_path):
    """A layer whose output projections are zero does nothing, so the logits stay as they are without it."""
    dense = ggufsmith.open_model(ggufsmith.convert_model(checkpoint, tmp_path, "F32").path)
    shapes = {name.replace("blk.0", f"blk.{n}"): t.shape for name, t in dense.tensors.items() for n in range(5)}
    shapes = {name: shape for name, shape in shapes.items() if name != "output.weight"}
    shapes |= {f"blk.{n}.post_{part}_norm.weight": (256,) for n in range(5) for part in ("attention", "ffw")}
    tensors = {name: values + (values.ndim == 1) for name, values in seeded(shapes, np.float32).items()}
    tensors["blk.2.attn_output.weight"][:] = tensors["blk.2.ffn_down.weight"][:] = 0
    keys = {key.removeprefix("llama."): value for key, value in dense.metadata.items() if key.startswith("llama.")}
    keys |= {"block_count": 5, "attention.sliding_window": 3, "attention.key_length": 64, "attention.value_length": 64}
    keys |= {key: value for key, value in dense.metadata.items() if isinstance(value, str | list) and "token" in key}
    source = save_gguf(tmp_path / "gemma2.gguf", tensors, "gemma2", **keys)
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="an older llama.cpp"):
        pruned = prune(source, 2)
    (_, before), (_, after) = (llama.logits(path, "The quick brown fox jumps") for path in (source, pruned))
    assert llama.relative_error(after, before) < 1e-5


@pytest.mark.parametrize(
    ("architecture", "before", "layers", "after"),
    [
        ("novel", {"hash_layer_count": 3, "attention.shared_kv_layers": 3}, [1, 7], [2, 2]),
        (
            "novel",
            {"nextn_predict_layers": 2, "attention.rope_pattern": [0, 1, 2, 3, 4, 5]},
            [1, 7],
            [1, [0, 2, 3, 4, 5]],
        ),
        ("novel", {"attention.compress_ratios": list(range(9))}, [0, 1, 2], [[3, 4, 5, 6, 7, 8]]),
        ("novel", {"ple.layers": [0, 5], "attention.indexer.candidate_source_layer": 4}, [1, 2], [[0, 3], 2]),
        ("novel", {"attention.kv_source_map": [0, 0, 2, 2, 4, 4, 6, 6]}, [1, 2, 3], [[0, 1, 1, 3, 3]]),
        ("novel", {"target_layers": list(range(8))}, [1], [list(range(8))]),
        ("apertus", {"xielu.beta": list(range(8))}, [0, 1, 2, 3], [[4, 5, 6, 7]]),
        ("qwen3next", {"full_attention_interval": 4}, [1, 6], [3]),
        ("gemma3", {"attention.sliding_window": 9, "attention.sliding_window_pattern": 4}, [2, 3, 4, 5], [9, 4]),
        ("limite", {"attention.sliding_window": 9, "attention.sliding_window_pattern": 4}, [1, 6], [9, 3]),
        ("llama4", {"interleave_moe_layer_step": 2}, [1, 2, 3, 4], [2]),
    ],
)
def test_keys_follow_their_layers(tmp_path, architecture, before, layers, after):
    metadata = ggufsmith.open_model(prune(save_layers(tmp_path, architecture, **before), *layers)).metadata
    assert [metadata.get(key, metadata.get(f"{architecture}.{key}")) for key in before] == after


@pytest.mark.parametrize(
    ("architecture", "keys", "cause"),
    [
        ("ernie4_5-moe", {"interleave_moe_layer_step": 2}, "prune 2 adjacent layers"),
        ("smollm3", {}, "has no RoPE"),
        ("rwkv6", {"rescale_every_n_layers": 6}, "halved"),
        ("gemma4", {"attention.shared_kv_layers": 3}, "KV cache of layer 3"),
        ("gemma3n", {"more": {"per_layer_model_proj.weight": (8, 4)}}, "per-layer embeddings"),
        ("deepseek41", {"attention.kv_source_layers": [3]}, "names layer 3"),
        ("deepseek2", {"count": 28, "attention.q_lora_rank": 8}, "Lite"),
    ],
)
def test_what_no_key_can_say_is_refused(tmp_path, out, architecture, keys, cause):
    source = save_layers(tmp_path, architecture, **keys)
    assert cause in cli.refusal("quantize", "--prune-layers", 3, source, out / "q.gguf", "Q8_0")
    assert not list(out.iterdir())


def test_a_variant_that_llama_cpp_knows_by_its_depth_gets_a_warning(tmp_path):
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="attention scale"):
        prune(save_layers(tmp_path, "gemma3", 62), 61)


def test_an_override_states_the_final_value(tmp_path, out):
    source, key = save_layers(tmp_path, "novel", leading_dense_block_count=3), "novel.leading_dense_block_count"
    cli.succeed("quantize", "--prune-layers", 0, "--override-kv", f"{key}=int:2", source, out / "q.gguf", "COPY")
    assert ggufsmith.open_model(out / "q.gguf").metadata[key] == 2
