"""The keys of a quantization_config. One that is neither read nor known to be harmless could mean another layout."""

import re
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from ...quant.errors import FormatError, UnsupportedError
from ..mapping.config import checked

QuantizationConfig: TypeAlias = Mapping[str, Any]

REMEDY = "convert the unquantized checkpoint instead"

_HARMLESS = re.compile(
    r"""
    # Who wrote it.
      quant_method | method | quant_library | producer | provider | meta | \w+_version
    | model_(name_or_path|file_base_name)
    # Which layers are quantized, which their tensors show.
    | modules_(to_(not_)?convert|in_block_to_quantize) | ignore(d_(layers|modules))? | exclude(d?_(layers|modules))?
    | lm_head | block_name_to_quantize | module_name_preceding_first_block | quant_block_list | to_quant_block_names
    # How another runtime should quantize activations and the KV cache, and which kernels it should use.
    | activation(_scheme|_scale_ub)? | act_(bits|data_type|dynamic|group_size|sym) | (input|output)_activations
    | kv_cache_\w+ | backend | dequantize | use_cuda_fp16 | (use|disable)_exllama | exllama_config | max_input_length
    | do_fuse | fuse_max_seq_len | modules_to_fuse
    # How the codes were searched for: by GPTQ, by AutoRound, by llm-compressor.
    | dataset | tokenizer | pad_token_id | batch_size | model_seqlen | cache_block_outputs | true_sequential | mse
    | damp_(percent|auto_increment) | static_groups | act_group_aware | hyb_act
    | amp | iters | (minmax_)?lr | n_?samples | seqlen | train_bs | gradient_accumulate_steps | low_gpu_mem_usage
    | enable_(minmax_tuning|norm_bias_tuning|quanted_input|alg_ext) | use_quant_input
    | observer(_kwargs)? | quantization_status | global_compression_ratio
    # The types of tensors, which their files state.
    | (scale|zp)_dtype
    """,
    re.VERBOSE,
)


def require_known(settings: QuantizationConfig, understood: str) -> None:
    """`understood` is a pattern of the keys that a method reads, or knows to be harmless. Any key may be off."""
    for key, value in settings.items():
        if value and not (_HARMLESS.fullmatch(key) or re.fullmatch(understood, key, re.VERBOSE)):
            raise UnsupportedError.of(
                "unknown-config-key",
                "quantization_config",
                f"the key {key!r:.60} ({value!r:.60}) is unknown, and could change how the weights are decoded",
                f"remove it if it does not, or else {REMEDY}",
            )


def require(settings: QuantizationConfig, key: str, allowed: Collection[object], default: object = None) -> None:
    value = default if settings.get(key) is None else settings[key]
    if (value.lower() if isinstance(value, str) else value) not in tuple(allowed):
        raise UnsupportedError.of(
            "unsupported-quantization",
            "quantization_config",
            f"weights with {key} {value!r:.60} cannot be decoded",
            REMEDY,
        )


def sizes(value: Any, key: str, count: int) -> tuple[int, ...]:
    if not (isinstance(value, list) and len(value) == count and all(type(n) is int and 0 < n < 1 << 31 for n in value)):
        raise FormatError.of(
            "bad-config", "quantization_config", f"{key} is {value!r:.60}", f"it must be {count} positive whole numbers"
        )
    return tuple(value)


def section(settings: QuantizationConfig, key: str) -> dict[str, Any]:
    return dict(checked(key, settings.get(key) or {}, dict))


def sections(settings: QuantizationConfig, key: str) -> list[dict[str, Any]]:
    """The values of an object that has settings for each layer, or group of layers."""
    named = section(settings, key)
    return [section(named, name) for name in named]
