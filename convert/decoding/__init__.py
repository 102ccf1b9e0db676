"""Dequantizes checkpoints that were published in FP8, GPTQ, AWQ, compressed-tensors, ModelOpt or bitsandbytes."""
