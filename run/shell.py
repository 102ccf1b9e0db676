"""Builds transformers' model with its parameters on the meta device, or says why it cannot be run layer by layer."""

import json
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import nn

from ..formats.model import Model
from ..quant.errors import UnsupportedError
from .stand_ins import auto_class, causal_config, give_experts_the_usual_interface

_MPT_ALIBI_BIAS = 8
_ONLY_WITH_TOWERS = "glm5-next", "mistral-large4"
_T5_ENCODER_NORM = "enc.output_norm.weight"


def refusal(name: str, cause: str) -> UnsupportedError:
    remedy = "convert or quantize it without running it"
    return UnsupportedError.of("unsupported-model", name, f"cannot run this model, as {cause}", remedy)


def is_encoder(model: Model) -> bool:
    return model.architecture == "t5encoder" or model.metadata.get(f"{model.architecture}.attention.causal") is False


def build_shell(name: str, raw: Mapping[str, Any], model: Model, *, tied: bool) -> Any:
    """A causal language model; or for an encoder, its body alone. `raw` is the checkpoint's config."""

    def emptied(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return None if parameter.is_meta else nn.Parameter(parameter.to("meta"), requires_grad=False)

    if model.architecture in _ONLY_WITH_TOWERS:
        raise refusal(name, "transformers has no language model for it without its towers")
    if _T5_ENCODER_NORM in model.tensors:
        raise refusal(name, "T5's layers hand a position bias to each other")
    config = transformers_config(name, raw)
    # Unlike the meta device, this leaves real the buffers that follow from the config, such as RoPE's frequencies.
    with nn.modules.module.register_module_parameter_registration_hook(emptied):
        try:
            config = causal_config(config.get_text_config())
            config.tie_word_embeddings = tied
            # Only eager attention applies the soft cap, and only eager experts show each one's inputs.
            capped = getattr(config, "attn_logit_softcapping", None)
            eager = {"experts_implementation": "eager"} | ({"attn_implementation": "eager"} if capped else {})
            build: Any = (transformers.AutoModel if is_encoder(model) else auto_class(config)).from_config
            shell = build(config, dtype=torch.float32, trust_remote_code=False, **eager)
        except Exception as error:
            raise _config_refusal(name, error) from None
    if cause := _obstacle(shell.config, model):
        raise refusal(name, cause)
    if hasattr(shell, "pooler"):
        shell.pooler = None
    give_experts_the_usual_interface(shell)
    return shell.eval().requires_grad_(False)


def transformers_config(name: str, raw: Mapping[str, Any]) -> Any:
    if not isinstance(kind := raw.get("model_type"), str) or kind not in transformers.CONFIG_MAPPING:
        raise refusal(name, f"transformers {transformers.__version__} has no model type {kind!r}")
    settings = {key: value for key, value in raw.items() if key not in ("quantization_config", "auto_map")}
    # transformers saves infinity as {"__float__": "Infinity"}.
    settings = json.loads(json.dumps(settings), object_hook=lambda o: float(o["__float__"]) if "__float__" in o else o)
    try:
        return transformers.CONFIG_MAPPING[kind].from_dict(settings)
    except Exception as error:
        raise _config_refusal(name, error) from None


def _config_refusal(name: str, error: Exception) -> UnsupportedError:
    return refusal(name, f"transformers refuses its config ({' '.join(str(error).split()):.200})")


def _obstacle(config: Any, model: Model) -> str | None:
    # GPT-NeoX's config says that it is no decoder, and its code ignores that.
    if not (is_encoder(model) or getattr(config, "is_decoder", True) or config.model_type == "gpt_neox"):
        return "it is not a decoder-only language model"
    if model.architecture == "dbrx":
        return "transformers keeps all of DBRX's experts in one matrix"
    if model.metadata.get("mpt.attention.max_alibi_bias", _MPT_ALIBI_BIAS) != _MPT_ALIBI_BIAS:
        return "transformers ignores its alibi_bias_max"
    if "shared" in (getattr(config, "indexer_types", None) or ()):
        return "its layers share their indexers"
    return None
