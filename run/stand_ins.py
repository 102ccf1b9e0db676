"""Stand-ins for the parts of transformers that cannot be run layer by layer as they are. Each computes the same."""

from collections.abc import Collection
from functools import partial
from itertools import product
from typing import Any

import torch
import transformers
from torch import nn

# Text models that transformers builds only with their towers. On text, M-RoPE is RoPE, so plain models stand in.
# Each with the settings that its own code has built in.
_STAND_INS: dict[str, tuple[str, dict[str, Any]]] = {
    "glm4v_moe_text": ("glm4_moe", {"use_qk_norm": False}),
    "glm4v_text": ("glm4", {"attention_bias": True}),
    "glm_ocr_text": ("glm4", {"attention_bias": False}),
    "hunyuan_vl_text": ("hunyuan_v1_dense", {}),
    "qwen2_5_omni_text": ("qwen2", {}),
    "qwen2_5_vl_text": ("qwen2", {}),
    "qwen2_vl_text": ("qwen2", {}),
    "qwen3_omni_moe_text": ("qwen3_moe", {"use_sliding_window": False}),
    "qwen3_vl_moe_text": ("qwen3_moe", {"norm_topk_prob": True, "use_sliding_window": False}),
    "qwen3_vl_text": ("qwen3", {"use_sliding_window": False}),
}
# Tensors in which a GGUF may have two of Qwen3.5's projections, and those.
_JOINED = {"attn_qkv_gate": ("in_proj_qkv", "in_proj_z"), "ssm_beta_alpha": ("in_proj_b", "in_proj_a")}


def auto_class(config: Any) -> Any:
    """transformers lists Mistral 4's causal class only among the multimodal ones."""
    is_unlisted = config.model_type == "mistral4"
    return transformers.AutoModelForImageTextToText if is_unlisted else transformers.AutoModelForCausalLM


def causal_config(config: Any) -> Any:
    """A config that `AutoModelForCausalLM` takes, for a model with the same weights and the same logits on text."""
    if config.model_type not in _STAND_INS:
        return config
    kind, built_in = _STAND_INS[config.model_type]
    settings = {name: value for name, value in config.to_dict().items() if name != "model_type"}
    rope = {
        name: value
        for name, value in config.rope_parameters.items()
        if not name.startswith(("mrope", "xdrope", "type"))
    }
    if kind == "glm4":  # whose defaults differ
        rope.setdefault("partial_rotary_factor", 1.0)
        settings["head_dim"] = settings.get("head_dim") or config.hidden_size // config.num_attention_heads
    return transformers.CONFIG_MAPPING[kind].from_dict(settings | built_in | {"rope_parameters": rope})


def join_projections(prefix: str, layers: nn.ModuleList, tensors: Collection[str]) -> dict[str, list[str]]:
    """Makes one product of those that are one matrix in the GGUF, as calibration must see each matrix whole.

    Gives the new parameters, each with those that it replaces.
    """
    joined = {}
    for (index, layer), (target, names) in product(enumerate(layers), _JOINED.items()):
        if f"blk.{index}.{target}.weight" in tensors:
            mixer, place = layer.get_submodule("linear_attn"), f"{prefix}.{index}.linear_attn"
            parts: list[Any] = [getattr(mixer, name) for name in names]
            shared = _SharedProduct([part.out_features for part in parts], parts[0].in_features)
            mixer.add_module(target, shared.linear)
            for number, name in enumerate(names):
                delattr(mixer, name)
                setattr(mixer, name, partial(shared.part, number))
            joined[f"{place}.{target}.weight"] = [f"{place}.{name}.weight" for name in names]
    return joined


class _SharedProduct:
    def __init__(self, heights: list[int], width: int) -> None:
        self.linear = nn.Linear(width, sum(heights), bias=False, device="meta").requires_grad_(False)
        self._heights = heights
        self._inputs: torch.Tensor | None = None
        self._waiting: dict[int, torch.Tensor] = {}

    def part(self, number: int, inputs: torch.Tensor) -> torch.Tensor:
        if inputs is not self._inputs or number not in self._waiting:
            self._waiting = dict(enumerate(self.linear(inputs).split(self._heights, -1)))
        outputs = self._waiting.pop(number)
        self._inputs = inputs if self._waiting else None
        return outputs


def give_experts_the_usual_interface(shell: nn.Module) -> None:
    """Llama 4 multiplies every token by every expert, as zeros where it was not chosen."""
    modules: list[Any] = [module for module in shell.modules() if type(module).__name__ == "Llama4TextMoe"]
    for block in modules:
        experts = block.experts
        experts.is_transposed, experts.has_bias = True, False
        experts._apply_gate, experts.forward = partial(_gated, experts), partial(_chosen_experts, experts)
        block.forward = partial(_llama4_block, block)


def _llama4_block(block: Any, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The routing weight scales an expert's input, so each of a token's choices goes in as a token of its own."""
    hidden = hidden.flatten(0, -2)
    best, chosen = torch.topk(logits := nn.functional.linear(hidden, block.router.weight), block.top_k)
    inputs, chosen = (hidden[:, None] * best.sigmoid()[..., None]).flatten(0, 1), chosen.reshape(-1, 1)
    routed = block.experts(inputs, chosen, inputs.new_ones(chosen.shape))
    return block.shared_expert(hidden) + routed.unflatten(0, best.shape).sum(1), logits


def _chosen_experts(experts: Any, inputs: torch.Tensor, chosen: torch.Tensor, gates: torch.Tensor) -> torch.Tensor:
    outputs = torch.zeros_like(inputs)
    for expert in chosen.unique().tolist():
        own = chosen[:, 0] == expert
        outputs[own] = _gated(experts, inputs[own] @ experts.gate_up_proj[expert]) @ experts.down_proj[expert]
    return outputs * gates


def _gated(experts: Any, projected: torch.Tensor) -> torch.Tensor:
    gate, up = projected.chunk(2, dim=-1)
    activations: torch.Tensor = experts.act_fn(gate) * up
    return activations
