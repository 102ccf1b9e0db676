"""FP8 weights, each beside its scales: `weight_scale_inv` (DeepSeek, transformers) or `weight_scale` (fbgemm, vLLM).

Whatever their names say, both are factors to multiply by. Only GPTQModel's are divisors, as its config states.
"""

from dataclasses import dataclass
from typing import Self

from ...formats.tensors import Tensor
from ...quant.errors import UnsupportedError
from .codes import FLOAT8, dtype_of
from .keys import REMEDY, QuantizationConfig, require, require_known, sections, sizes
from .parts import Parts
from .scaled import Block, Scaling

_TYPES = tuple(
    f"{prefix}{name}" for prefix in ("", "float8_") for name in ("e4m3", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
)
_ALLOWED = {
    "fmt": _TYPES,
    "format": (*_TYPES, "fp8"),
    "checkpoint_format": (*_TYPES, "fp8"),
    "scale_fmt": ("float", "ue8m0"),
    "expert_dtype": ("fp8",),
    "store_dtype": ("fp8",),
    "weight_scale_method": ("tensor", "row", "block"),
    "weight_scale_semantics": ("inverse",),
    "bits": (8,),
    "group_size": (-1,),
    "desc_act": (False,),
    "sym": (True,),
}
# GPTQModel writes pack_dtype for every method, and `dynamic` for the layers that have settings of their own.
_KEYS = "|".join([*_ALLOWED, "weight_block_size | is_checkpoint_fp8_serialized | pack_dtype | dynamic"])
_OTHER_NAMES = "scale", "qscale_weight"  # DeepSeek V4's and Mistral's, for weight_scale_inv


@dataclass(frozen=True)
class Float8:
    blocks: frozenset[Block]
    divide: bool

    @classmethod
    def read(cls, settings: QuantizationConfig) -> Self:
        divide = bool(settings.get("weight_scale_semantics"))
        layers = settings, *sections(settings, "dynamic")
        for layer in layers:
            for key, allowed in _ALLOWED.items():
                require(layer, key, (None, *allowed))
            require_known(layer, _KEYS)
            if not divide and (layer.get("weight_scale_method") or layer.get("weight_scale_semantics")):
                raise UnsupportedError.of(
                    "ambiguous-input",
                    "quantization_config",
                    "it has GPTQModel's FP8 keys, but no weight_scale_semantics to say whether the scales multiply or "
                    "divide",
                    f'set that to "inverse" if GPTQModel wrote them, or else {REMEDY}',
                )
        stated = (block for layer in layers if (block := layer.get("weight_block_size")) is not None)
        return cls(frozenset(Block(*sizes(block, "weight_block_size", 2)) for block in stated), divide)

    def decode(self, tensors: dict[str, Tensor]) -> None:
        for name in [name for name, tensor in tensors.items() if dtype_of(tensor) in FLOAT8]:
            for own in (name.removesuffix("weight") + other for other in _OTHER_NAMES):
                if own in tensors and f"{name}_scale_inv" not in tensors:
                    tensors[f"{name}_scale_inv"] = tensors.pop(own)
            parts = Parts(tensors, name)
            codes = parts.take("", FLOAT8, rank=2)
            scales, block = parts.take_scales("_scale" if "_scale" in parts else "_scale_inv", codes.shape, self.blocks)
            tensors[name] = Scaling(codes, scales, block, divide=self.divide).tensor()
