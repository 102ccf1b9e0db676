"""`quantize` on diffusion models in ComfyUI-GGUF's conventions. The gguf package reads the result, as ComfyUI does."""

import gguf
import numpy as np
import pytest

from support import cli
from support.checkpoints import save_gguf, seeded, stored_tensors

LONG = "input_blocks.7.1.transformer_blocks.9." + "nested." * 10 + "attn1.to_q.weight"
# The names that keep their type, and the types that ComfyUI-GGUF's tools/lcpp.patch gives the others in Q4_K_M.
MODELS = {
    "flux": (
        "img_in txt_in time_in.in_layer vector_in.in_layer guidance_in.out_layer final_layer.linear",
        {"double_blocks.0.img_attn.qkv": "Q5_K", "single_blocks.0.modulation.lin": "Q4_K"},
    ),
    "sdxl": (
        "time_embed.0 label_emb.0.0 input_blocks.0.0 out.2",
        {"input_blocks.4.1.proj_out": "Q4_K", "middle_block.1.transformer_blocks.0.attn1.to_v": "Q6_K"},
    ),
    "sd3": ("x_embedder.proj t_embedder.mlp.0 context_embedder", {"joint_blocks.0.x_block.mlp.fc2": "Q4_K"}),
    "aura": ("t_embedder.mlp.0 init_x_linear cond_seq_linear modF.1 final_linear", {"layers.0.attn.w1v": "Q6_K"}),
    "ltxv": (
        "adaln_single.linear caption_projection.linear_1 patchify_proj proj_out",
        {"transformer_blocks.0.ff.net.2": "Q6_K"},
    ),
    "wan": (
        "text_embedding.0 time_embedding.0 time_projection.1 img_emb.proj.1 head.head",
        {"blocks.0.self_attn.q": "Q4_K", "blocks.0.self_attn.v": "Q6_K", "blocks.0.ffn.2": "Q6_K"},
    ),
    "hidream": ("p_embedder.linear_1 double_stream_blocks.0.block.ff_i.gate", {"block.ff_i.experts.0.w2": "Q6_K"}),
    "lumina2": ("cap_embedder.1 noise_refiner.0.attention.qkv", {"layers.0.attention.qkv": "Q5_K"}),
    "pig": ("model.diffusion_model.time_in.in_layer model.diffusion_model.img_in", {"blocks.0.linear1": "Q4_K"}),
}


@pytest.mark.parametrize("architecture", MODELS)
def test_embedders_and_final_layers_keep_their_type(tmp_path, out, architecture):
    kept, quantized = MODELS[architecture]
    expected = {f"{name}.weight": type for name, type in (dict.fromkeys(kept.split(), "F32") | quantized).items()}
    source = save_gguf(tmp_path / "in.gguf", seeded(dict.fromkeys(expected, (4, 256)), np.float32), architecture)
    cli.succeed("quantize", source, out / "q.gguf", "Q4_K_M")
    assert {name: type for name, (type, _) in stored_tensors(out / "q.gguf").items()} == expected


def test_long_names_and_original_shapes_survive(tmp_path, out):
    key, shapes = f"comfy.gguf.orig_shape.{LONG}", {LONG: (400, 256), "pos_embed": (1, 4, 256)}
    source = save_gguf(tmp_path / "in.gguf", seeded(shapes), "sd1", **{key: [320, 320]})
    assert "warning" not in cli.succeed("quantize", source, out / "q.gguf", "Q5_0").stderr
    result = gguf.GGUFReader(out / "q.gguf")
    assert {t.name: (tuple(t.shape[::-1]), t.tensor_type.name) for t in result.tensors} == {
        LONG: ((400, 256), "Q5_0"),
        "pos_embed": ((1, 4, 256), "F16"),
    }
    assert result.fields[key].types == [gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.INT32]
    assert result.fields[key].contents() == [320, 320]


@pytest.mark.parametrize("architecture", ["wan", "novel"])
def test_a_tensor_of_five_dimensions_is_copied(tmp_path, out, architecture):
    shapes = {"blocks.0.conv.weight": (4, 3, 1, 2, 32), "blocks.0.self_attn.q.weight": (4, 256)}
    source = save_gguf(tmp_path / "in.gguf", seeded(shapes, np.float32), architecture)
    cli.succeed("quantize", source, out / "q.gguf", "Q8_0")
    (before, _), (after, matrix) = (gguf.GGUFReader(path).tensors for path in (source, out / "q.gguf"))
    assert np.array_equal(after.data, before.data)
    assert (after.data.shape, matrix.tensor_type.name) == ((4, 3, 1, 2, 32), "Q8_0")
