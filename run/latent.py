"""The inputs of latent attention's `attn_k_b` and `attn_v_b`, which only llama.cpp multiplies by.

transformers expands the latent into keys and values. llama.cpp instead takes each head's query into the latent space
with `attn_k_b`, attends to the latent itself, and takes the result out again with `attn_v_b`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..formats.tensors import Tensor

Observe = Callable[[str, int, torch.Tensor], None]
"""Takes a tensor's name, a head, and that head's inputs."""


@contextmanager
def watching_latent_attention(
    layer: torch.nn.Module, index: int, tensors: Mapping[str, Tensor], observe: Observe
) -> Iterator[None]:
    """Does nothing for a layer of another kind."""
    keys, values = (f"blk.{index}.attn_{part}_b.weight" for part in "kv")
    if keys not in tensors:
        yield
        return
    latents: list[torch.Tensor] = []

    class Attention(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is functional.scaled_dot_product_attention:
                query, key, _, *rest = args
                latent = latents.pop().reshape(len(key), 1, key.shape[2], -1).expand(*key.shape[:3], -1)
                attended = func(query, key, latent, *rest, **kwargs or {})
                for head in range(query.shape[1]):
                    observe(keys, head, query[:, head, :, : tensors[keys].columns])
                    observe(values, head, attended[:, head])
            return func(*args, **kwargs or {})

    expansion = next(module for name, module in layer.named_modules() if name.endswith("kv_b_proj"))
    with expansion.register_forward_pre_hook(lambda _, args: latents.append(args[0])), Attention():
        yield
