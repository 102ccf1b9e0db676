"""Checkpoints as mlx-lm saves them: under transformers' file names and config, with some weights changed."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import ggufsmith
from support import cli
from support.checkpoints import llama_weights
from support.tokenizers import update_json, write_json

MLX = {"format": "mlx"}


def refusal(checkpoint, out):
    line = cli.refusal("convert", checkpoint, "-o", out)
    assert not list(out.iterdir())
    return line


def test_floats_that_mlx_leaves_as_they_are_convert(checkpoint, out):
    clean = ggufsmith.convert_model(checkpoint, out).path.read_bytes()
    save_file(llama_weights(), checkpoint / "model.safetensors", MLX)
    assert ggufsmith.convert_model(checkpoint, out).path.read_bytes() == clean


@pytest.mark.parametrize("stated", [{}, {"quantization": {"group_size": 64, "bits": 4}}])
def test_quantized_weights_are_refused_whatever_the_config_says(checkpoint, out, stated):
    update_json(checkpoint / "config.json", **stated)
    parts = {"weight": np.ones((320, 32), np.uint32)} | dict.fromkeys(
        ("scales", "biases"), np.ones((320, 4), np.float16)
    )
    weights = llama_weights() | {f"lm_head.{part}": values for part, values in parts.items()}
    save_file(weights, checkpoint / "model.safetensors")
    assert "MLX" in refusal(checkpoint, out)


@pytest.mark.parametrize(
    ("model_type", "name", "shape", "header"),
    [
        ("qwen3_5_text", "language_model.model.layers.0.linear_attn.conv1d.weight", (8, 4, 1), None),
        # With the axes put back, the norms are still 1 too large.
        ("qwen3_5_text", "language_model.model.layers.0.linear_attn.conv1d.weight", (8, 1, 4), MLX),
        ("mamba2", "backbone.layers.0.mixer.conv1d.weight", (8, 4, 1), None),
        ("lfm2", "model.layers.0.conv.conv.weight", (8, 3, 1), None),
        ("mixtral", "model.layers.0.block_sparse_moe.switch_mlp.up_proj.weight", (2, 4, 4), None),
        ("gpt2", "model.h.0.attn.c_attn.weight", (12, 4), None),
    ],
)
def test_floats_that_mlx_changes_are_refused(checkpoint, out, model_type, name, shape, header):
    write_json(checkpoint / "config.json", {"model_type": model_type})
    save_file({name: np.ones(shape, np.float16)}, checkpoint / "model.safetensors", header)
    assert "an MLX checkpoint" in refusal(checkpoint, out)
