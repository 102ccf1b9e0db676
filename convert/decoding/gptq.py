"""GPTQ, and AWQ's GEMM layout. Both store a matrix transposed, with an input in each row.

|      | qweight                  | qzeros                    | scales            | g_idx    |
| ---- | ------------------------ | ------------------------- | ----------------- | -------- |
| GPTQ | (inputs packed, outputs) | (groups, outputs packed)  | (groups, outputs) | (inputs) |
| AWQ  | (inputs, outputs packed) | (groups, outputs packed)  | (groups, outputs) |          |
"""

from dataclasses import dataclass
from typing import Self

from ...formats import views
from ...formats.tensors import Tensor
from ..mapping.config import checked
from .codes import interleaved, packed, word_count
from .keys import QuantizationConfig, require, require_known, sections
from .parts import SCALE_DTYPES, Parts, stems
from .scaled import Block, Scaling

_BITS = (2, 3, 4, 8)
_WORDS = ("I32",)
# GPTQModel's `dynamic` holds the layers that have settings of their own.
_KEYS = "bits | group_size | desc_act | sym | (checkpoint_)?format | pack_dtype | data_type | dynamic"
_GPTQ_KEYS = f"{_KEYS} | is_marlin_format"
_AWQ_KEYS = f"{_KEYS} | version | zero_point | w_bit | q_group_size"


def _transposed(tensor: Tensor) -> Tensor:
    return views.swapaxes(tensor, 0, 1)


def _batch(codes: Tensor) -> int:
    """Any one row needs a pass over all the packed words. This keeps to 32 passes for matrices up to a 70B model's."""
    return min(max(codes.size // 32, 4 << 20), 8 << 20)


def _group_size(settings: QuantizationConfig, default: int) -> int:
    """-1 stands for one group in each row."""
    stated = settings.get("group_size", default)
    return -1 if stated == -1 else int(checked("group_size", stated, int))


def _block(parts: Parts, stated: int, columns: int, groups: int) -> Block:
    """A config may give some layers a group size of their own, which then follows from the shapes."""
    if 0 < stated <= columns and -(-columns // stated) == groups:
        return Block(1, stated)
    if columns % groups:
        raise parts.error("wrong-shape", "scales", f"has {groups} groups, which do not fit {columns} inputs")
    return Block(1, columns // groups)


def _layers(settings: QuantizationConfig, keys: str) -> list[QuantizationConfig]:
    """The settings of all layers, and of those that differ, once what GPTQ and AWQ share has been checked."""
    layers = [settings, *({**settings, **own} for own in sections(settings, "dynamic"))]
    for layer in layers:
        require(layer, "pack_dtype", ("int32",), "int32")
        require(layer, "data_type", ("int", "int_sym", "int_asym"), "int")
        require(layer, "rotation", (None,))
        require_known(layer, keys)
    return layers


def _take_scales(parts: Parts) -> Tensor:
    scales = parts.take("scales", SCALE_DTYPES)
    if len(scales.shape) != 2:
        raise parts.error("wrong-shape", "scales", f"has the shape {scales.shape}")
    return scales


@dataclass(frozen=True)
class Gptq:
    bits: int
    group_size: int
    act_order: bool
    symmetric: bool
    zeros_minus_one: bool

    @classmethod
    def read(cls, settings: QuantizationConfig) -> Self:
        version = str(settings.get("checkpoint_format") or settings.get("format") or "gptq").lower()
        require({"format": version}, "format", ("gptq", "gptq_v2"))
        for layer in _layers(settings, _GPTQ_KEYS):
            for key in ("checkpoint_format", "format"):
                require(layer, key, ("gptq", "gptq_v2") if layer.get(key) == settings.get(key) else (version,), version)
            require(layer, "bits", _BITS)
            require(layer, "is_marlin_format", (False,), False)
        return cls(
            int(settings["bits"]),
            _group_size(settings, -1),
            act_order=bool(settings.get("desc_act")),
            symmetric=bool(settings.get("sym", True)),
            zeros_minus_one=version == "gptq",
        )

    def decode(self, tensors: dict[str, Tensor]) -> None:
        layers = stems(tensors, "qweight")
        for parts in layers:
            tensors[parts.stem + "weight"] = self._weight(parts)
        # AutoGPTQ gave every layer a bias, of zeros where the architecture has none.
        if all("bias" in parts for parts in layers):
            for name in (parts.stem + "bias" for parts in layers):
                if not tensors[name].numpy().any():
                    del tensors[name]

    def _weight(self, parts: Parts) -> Tensor:
        scales = _take_scales(parts)
        count, outputs = scales.shape
        zero_words, words = parts.take("qzeros", _WORDS), parts.take("qweight", _WORDS, rank=2)
        fitting = [bits for bits in (self.bits, *_BITS) if zero_words.shape == (count, word_count(outputs, bits))]
        if not fitting or words.shape[1:] != (outputs,):
            raise parts.error(
                "wrong-shape", "qweight", f"of shape {words.shape} does not fit its scales and zero points"
            )
        bits = fitting[0]
        codes = packed(_transposed(words), bits, words.shape[0] * 32 // bits)
        zeros = packed(zero_words, bits, outputs, minus_one=self.zeros_minus_one)
        block = _block(parts, self.group_size, codes.columns, count)
        has_g_idx = "g_idx" in parts or self.act_order
        groups = parts.take_g_idx("g_idx", codes.columns, count, block.width) if has_g_idx else None
        is_centred = self.symmetric and not zeros.rows(0, count).any()
        return Scaling(
            codes, _transposed(scales), block, None if is_centred else _transposed(zeros), groups, _batch(codes)
        ).tensor(nibbles=bits == 4)


@dataclass(frozen=True)
class Awq:
    group_size: int

    @classmethod
    def read(cls, settings: QuantizationConfig) -> Self:
        for layer in _layers(settings, _AWQ_KEYS):
            for key in ("version", "format", "checkpoint_format"):
                require(layer, key, ("gemm",), "gemm")
            for key in ("bits", "w_bit"):
                require(layer, key, (4,), 4)
            require(layer, "zero_point", (True,), True)
            require(layer, "desc_act", (False,), False)
        if str(settings.get("backend")).lower() == "llm-awq":
            require(settings, "backend", ())
        return cls(_group_size(settings, settings.get("q_group_size", 128)))

    def decode(self, tensors: dict[str, Tensor]) -> None:
        for parts in stems(tensors, "qweight"):
            scales = _take_scales(parts)
            count, outputs = scales.shape
            words = parts.take("qweight", _WORDS, rank=2)
            if words.shape[1:] != (outputs / 8,):
                raise parts.error("wrong-shape", "qweight", f"of shape {words.shape} does not fit its scales")
            codes = interleaved(_transposed(words))
            zeros = interleaved(_transposed(parts.take("qzeros", _WORDS, (count, outputs // 8))))
            block = _block(parts, self.group_size, codes.columns, count)
            scaling = Scaling(codes, _transposed(scales), block, zeros, batch=_batch(codes))
            tensors[parts.stem + "weight"] = scaling.tensor()
