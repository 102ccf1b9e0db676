"""Has ModelOpt quantize tiny models and export them, each beside its source, into the folder that is given."""

import sys
from pathlib import Path

import numpy as np

from support import tiny_models

WEIGHT = "model.layers.0.mlp.down_proj.weight"
_SIZES = {
    "llama": {},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 2, "intermediate_size": 96},
    "qwen3_moe": {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "norm_topk_prob": True},
}
# The model, ModelOpt's preset, and a little more than the relative error of that format on normal weights.
CASES = {
    "FP8": ("llama", "FP8_DEFAULT", 0.03),
    "FP8 by row": ("llama", "FP8_PER_CHANNEL_PER_TOKEN", 0.03),
    "FP8 by block": ("llama", "FP8_2D_BLOCKWISE_WEIGHT_ONLY", 0.03),
    "FP8, input-first experts": ("gpt_oss", "FP8_DEFAULT", 0.03),
    "MXFP8": ("llama", "MXFP8_DEFAULT", 0.03),
    "NVFP4": ("llama", "NVFP4_DEFAULT", 0.1),
    "NVFP4, weights only": ("qwen3_moe", "W4A16_NVFP4", 0.1),
    "NVFP4 in groups of 32": ("llama", "W4A8_NVFP4_FP8", 0.11),
    "NVFP4, input-first experts": ("gpt_oss", "NVFP4_DEFAULT", 0.1),
    "MXFP4": ("llama", "MXFP4_DEFAULT", 0.125),
    "INT8": ("llama", "INT8_WEIGHT_ONLY", 0.01),
    "SmoothQuant": ("llama", "INT8_SMOOTHQUANT", 0.03),
}


def main(root):
    import modelopt.torch.quantization as quantization
    import torch
    from modelopt.torch.export import export_hf_checkpoint

    for name, (model_type, preset, _) in CASES.items():
        model = tiny_models.build(model_type, num_hidden_layers=1, **_SIZES[model_type])
        tiny_models.save(model, root / name / "plain")
        model.config.dtype = torch.float32  # saving has made it a string
        quantization.quantize(model, getattr(quantization, f"{preset}_CFG"), lambda m: m(torch.arange(32)[None]))
        export_hf_checkpoint(model, export_dir=root / name / "quantized")
        tiny_models.save_bpe(root / name / "quantized")

    parts = tiny_models.weights(root / "NVFP4" / "quantized")
    packed = quantization.qtensor.NVFP4QTensor(torch.Size((256, 256)), torch.float32, parts[WEIGHT])
    scales = {"scale": parts[f"{WEIGHT}_scale"], "double_scale": parts[f"{WEIGHT}_scale_2"]}
    np.save(root / "NVFP4" / "decoded.npy", packed.dequantize(**scales, block_sizes={-1: 16}).numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
