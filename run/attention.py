"""Attention for calibration: in the compute dtype, and on a CPU without the half of the work that the mask discards."""

from typing import Any

import torch
from torch.nn import functional

from .products import in_compute_dtype

_BLOCK_QUERIES = 128
# Past this, torch's kernel skips masked blocks by itself, and the scores are too many to keep for a backward pass.
_LONGEST_CONTEXT = 1024


def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **options: Any) -> torch.Tensor:
    """Stands for `scaled_dot_product_attention`."""
    mask, length = options.get("attn_mask"), query.shape[-2]
    if mask is not None and mask.dtype != torch.bool:  # a bias, such as ALiBi's, needs more bits
        return functional.scaled_dot_product_attention(query, key, value, **options)
    query, key, value = map(in_compute_dtype, (query, key, value))
    is_plain = mask is None and options.get("is_causal") and query.ndim == 4 and key.shape[-2] == length
    if not (is_plain and query.is_cpu and length <= _LONGEST_CONTEXT):
        return functional.scaled_dot_product_attention(query, key, value, **options).float()

    bias = torch.full((length, length), -torch.inf, dtype=query.dtype).triu(1)
    scale = options.get("scale") or query.shape[-1] ** -0.5
    attend_block = _by_matmuls if query.requires_grad else _fused
    blocks = []
    for number, queries in enumerate(query.split(_BLOCK_QUERIES, 2)):
        start = number * _BLOCK_QUERIES
        stop = start + queries.shape[2]
        blocks.append(attend_block(queries, key[:, :, :stop], value[:, :, :stop], bias[start:stop, :stop], scale))
    return torch.cat(blocks, 2).float()


def _fused(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor, scale: float) -> Any:
    return functional.scaled_dot_product_attention(query, key, value, bias, scale=scale, enable_gqa=True)


def _by_matmuls(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor, scale: float) -> Any:
    """Its gradient takes half the time of the fused kernel's. It rounds the scores, which does gradients no harm."""
    (batch, heads, length, width), groups = query.shape, key.shape[1]
    queries = query.reshape(batch * groups, -1, width)
    scores = torch.baddbmm(bias.repeat(heads // groups, 1), queries, key.flatten(0, 1).mT, alpha=scale)
    return (scores.softmax(-1) @ value.flatten(0, 1)).view(batch, heads, length, -1)
