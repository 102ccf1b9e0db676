"""A RWKV model under the names that its training code uses, with its version and sizes worked out from its tensors."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ....formats import views
from ....formats.rwkv_cpp import VALUE_RESIDUAL, model_version
from ....formats.sources import Bytes
from ....formats.tensors import Shape, Tensor
from ....quant.errors import FormatError, UnsupportedError
from ....quant.types import TensorType
from ...mapping.rules import Pool, Rule, apply_rules

NORM_EPSILON = 1e-5
# Training divides each head's output by 8 before its norm.
HEAD_NORM_EPSILON = 64 * NORM_EPSILON

# Token shift: the inputs that time mixing lerps with the previous token's, in the order of the fused tensors.
LERPS = {"4": "kvr", "5.1": "kvr", "5.2": "kvrg", "6": "wkvrg", "7": "rwkvag"}

_BLOCK = re.compile(r"blocks\.(\d+)\.ln1\.weight")


@dataclass(frozen=True, kw_only=True)
class Sizes:
    version: str
    layers: int
    vocabulary: int
    hidden: int
    width: int
    """The feed-forward length, of channel mixing."""
    heads: int
    ranks: Mapping[str, int]
    """Of the low-rank pairs, by the stem of their names."""

    @classmethod
    def measure(cls, tensors: Mapping[str, Tensor], file: str) -> Self:
        """From tensors under training's names. Low-rank pairs may be transposed, as they are in rwkv.cpp's files."""

        def shape(name: str) -> Shape:
            if name not in tensors or not (tensors[name].shape and tensors[name].size):
                raise FormatError.of(
                    "missing-tensor", file, f"the weight {name!r} is missing or empty", "give a whole RWKV checkpoint"
                )
            return tensors[name].shape

        version, hidden = model_version(tensors), shape("emb.weight")[-1]
        layers = max(1, sum(map(bool, map(_BLOCK.fullmatch, tensors))))
        by_head = [name for name in ("r_k", "time_faaaa", "time_first") if f"blocks.0.att.{name}" in tensors]
        heads = 1 if version == "4" else shape(f"blocks.0.att.{(*by_head, 'time_faaaa')[0]}")[0]
        if hidden % heads:
            raise FormatError.of(
                "wrong-shape",
                file,
                f"damaged: a hidden size of {hidden} cannot be shared among {heads} heads",
                "download it again",
            )
        stems = {"6": ("time_maa_w", "time_decay_w"), "7": "wagv" if layers > 1 else "wag"}.get(version, ())
        return cls(
            version=version,
            layers=layers,
            vocabulary=shape("emb.weight")[0],
            hidden=hidden,
            width=shape("blocks.0.ffn.key.weight")[0],
            heads=heads,
            ranks={stem: math.prod(shape(f"blocks.{layers - 1}.att.{stem}1")) // hidden for stem in stems},
        )

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads

    def shapes(self) -> dict[str, Shape]:
        """Every tensor of the model. Vectors are flat, and a low-rank pair is applied as `x @ first @ second`."""
        table, norm = (self.vocabulary, self.hidden), self._norm
        blocks = {f"blocks.{n}.{name}": shape for n in range(self.layers) for name, shape in self.block(n).items()}
        return {"emb.weight": table} | norm("blocks.0.ln0") | blocks | norm("ln_out") | {"head.weight": table}

    def block(self, number: int) -> dict[str, Shape]:
        shapes = self._norm("ln1") | self._norm("ln2")
        for module, own in (("att", self._time_mixing()), ("ffn", self._channel_mixing())):
            shapes |= {f"{module}.{name}": shape for name, shape in own.items()}
        return {name: shape for name, shape in shapes.items() if number or name not in VALUE_RESIDUAL}

    def _time_mixing(self) -> dict[str, Shape]:
        hidden, by_head = self.hidden, (self.heads, self.head_size)
        shapes: dict[str, Shape] = self._lerps(LERPS[self.version])
        for stem, rank in self.ranks.items():
            shapes |= {f"{stem}1": (hidden, rank), f"{stem}2": (rank, hidden)}
        matrices = ["receptance", "key", "value", "output"]
        match self.version:
            case "4":
                shapes |= {"time_decay": (hidden,), "time_first": (hidden,)}
            case "5.1":
                shapes |= {"time_decay": (self.heads,), "time_faaaa": (self.heads,)}
            case "5.2" | "6":
                shapes |= {"time_decay": (hidden,), "time_faaaa": by_head}
                matrices.append("gate")
            case "7":
                shapes |= dict.fromkeys(("w0", "a0", "v0", "k_k", "k_a"), (hidden,)) | {"r_k": by_head}
        if self.version == "6":
            shapes |= self._lerps("x") | {"time_maa_w2": (5, self.ranks["time_maa_w"] // 5, hidden)}
        shapes |= {f"{name}.weight": (hidden, hidden) for name in matrices}
        return shapes if self.version == "4" else shapes | self._norm("ln_x")

    def _channel_mixing(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {"key.weight": (self.width, self.hidden), "value.weight": (self.hidden, self.width)}
        if self.version == "7":
            return self._lerps("k") | shapes
        return self._lerps("kr") | shapes | {"receptance.weight": (self.hidden, self.hidden)}

    def _lerps(self, letters: str) -> dict[str, Shape]:
        stem = {"6": "time_maa_", "7": "x_"}.get(self.version, "time_mix_")
        return {stem + letter: (self.hidden,) for letter in letters}

    def _norm(self, name: str) -> dict[str, Shape]:
        return {f"{name}.weight": (self.hidden,), f"{name}.bias": (self.hidden,)}


@dataclass(frozen=True)
class Weights:
    sizes: Sizes
    tensors: Mapping[str, Tensor]
    """With exactly the names and shapes of `sizes.shapes()`."""

    @classmethod
    def restore(cls, sizes: Sizes, rules: Iterable[Rule], stored: Mapping[str, Tensor], file: str) -> Self:
        """The weights from which `rules` made the tensors of a file."""
        rules = list(rules)
        expected = apply_rules(rules, {name: zeros(shape) for name, shape in sizes.shapes().items()})
        pool = Pool(conform(stored, {name: tensor.shape for name, tensor in expected.items()}, file))
        return cls(sizes, {name: tensor for rule in rules for name, tensor in rule.backward(pool)})


def conform(tensors: Mapping[str, Tensor], shapes: Mapping[str, Shape], file: str) -> dict[str, Tensor]:
    """The tensors in the given shapes. Axes of length 1 do not count, and a vector may be folded in any way."""
    if missing := [name for name in shapes if name not in tensors]:
        raise FormatError.of(
            "missing-tensor", file, f"the weight {missing[0]!r} is missing", "give a whole RWKV checkpoint"
        )
    if extra := tensors.keys() - shapes.keys():
        raise UnsupportedError.of(
            "unexpected-tensor",
            file,
            f"the weight {min(extra)!r} has no place in RWKV 4 to 7, so no runtime uses it",
            "if the model works without it, remove it from the checkpoint",
        )
    pool, conformed = Pool(dict(tensors)), {}
    for name, shape in shapes.items():
        tensor = pool.take(name)
        if _squeezed(tensor.shape) != _squeezed(shape) and shape != (tensor.size,):
            raise FormatError.of(
                "wrong-shape",
                file,
                f"{name!r} has the shape {tensor.shape}, but the other weights imply {shape}",
                "download the checkpoint again",
            )
        conformed[name] = views.reshape(tensor, shape)
    return conformed


def zeros(shape: Shape) -> Tensor:
    return _Zeros(TensorType.F32, shape)


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


@dataclass(frozen=True)
class _Zeros(Tensor):
    def rows(self, start: int, stop: int) -> Bytes:
        return np.zeros((stop - start, self.row_bytes), np.uint8)
