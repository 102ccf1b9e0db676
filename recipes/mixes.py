"""The named mixes. Each is a base type, and `mix_rules` lists the tensors that depart from it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ..formats.metadata import whole_number
from ..formats.model import Model
from ..quant.errors import OptionError
from ..quant.types import TensorType


@dataclass(frozen=True)
class Mix:
    name: str
    id: int
    """llama.cpp's number for it, which files keep as `general.file_type`."""
    base: TensorType


MIXES = {
    name: Mix(name, id, TensorType[base])
    for base, ids in {
        "F32": {"F32": 0},
        "F16": {"F16": 1},
        "BF16": {"BF16": 32},
        "Q8_0": {"Q8_0": 7},
        "Q6_K": {"Q6_K": 18},
        "Q5_K": {"Q5_K_M": 17, "Q5_K_S": 16},
        "Q5_1": {"Q5_1": 9},
        "Q5_0": {"Q5_0": 8},
        "Q4_K": {"Q4_K_M": 15, "Q4_K_S": 14},
        "Q4_1": {"Q4_1": 3},
        "Q4_0": {"Q4_0": 2},
        "IQ4_NL": {"IQ4_NL": 25},
        "IQ4_XS": {"IQ4_XS": 30},
        "MXFP4": {"MXFP4_MOE": 38},
        "Q3_K": {"Q3_K_L": 13, "Q3_K_M": 12, "Q3_K_S": 11},
        "IQ3_S": {"IQ3_M": 27, "IQ3_S": 26, "IQ3_XS": 22},
        "IQ3_XXS": {"IQ3_XXS": 23},
        "Q2_K": {"Q2_K": 10, "Q2_K_S": 21},
        "IQ2_S": {"IQ2_M": 29},
        "IQ2_XS": {"IQ2_S": 28, "IQ2_XS": 20},
        "IQ2_XXS": {"IQ2_XXS": 19},
        "IQ1_M": {"IQ1_M": 31},
        "IQ1_S": {"IQ1_S": 24},
        "TQ2_0": {"TQ2_0": 37},
        "TQ1_0": {"TQ1_0": 36},
        "Q2_0": {"Q2_0": 41},
        "Q1_0": {"Q1_0": 40},
    }.items()
    for name, id in ids.items()
}

_SPELLINGS = (
    MIXES
    | {str(mix.id): mix for mix in MIXES.values()}
    | {name: MIXES[f"{name}_M"] for name in ("Q3_K", "Q4_K", "Q5_K")}
    | {"FP32": MIXES["F32"], "FP16": MIXES["F16"]}
)

# What a row gets if the blocks of its type do not divide it. The last resort is F16.
_FALLBACKS = {
    TensorType[wanted]: TensorType[given]
    for given, names in {
        "IQ4_NL": "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_XS",
        "Q4_0": "Q2_0 Q2_K Q3_K TQ1_0 TQ2_0",
        "Q5_0": "Q4_K",
        "Q5_1": "Q5_K",
        "Q8_0": "Q6_K",
    }.items()
    for wanted in names.split()
}

_POOR_WITHOUT_IMATRIX = {TensorType[name] for name in ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS")}


def is_mix(name: str) -> bool:
    return name.upper() in _SPELLINGS


def parse_mix(name: str | int) -> Mix:
    """A mix by its name in any letter case, or by its number."""
    try:
        return _SPELLINGS[str(name).upper()]
    except KeyError:
        raise OptionError.of("bad-option", "", f"unknown type {name!r}", f"choose from {', '.join(MIXES)}") from None


def nearest_mix(model: Model, types: Mapping[str, TensorType]) -> Mix:
    """The mix whose base type holds most of the weights, if the tensors had these types."""
    shares = Counter[TensorType]()
    for name, type in types.items():
        shares[type] += model.tensors[name].size
    return next((mix for type, _ in shares.most_common() for mix in MIXES.values() if mix.base is type), MIXES["F16"])


def mix_of(model: Model) -> Mix:
    """The one that a file states, or else the nearest."""
    stated = _SPELLINGS.get(str(whole_number(model.metadata, "general.file_type", -1)))
    return stated or nearest_mix(model, {name: tensor.type for name, tensor in model.tensors.items()})


def fitting_type(type: TensorType, columns: int) -> TensorType:
    """`type`, or llama.cpp's substitute for it if it cannot hold rows of this length."""
    while not type.holds(columns):
        type = _FALLBACKS.get(type, TensorType.F16)
    return type


def needs_imatrix(type: TensorType, mix_name: str) -> bool:
    """Whether llama-quantize refuses a layer's weights in this type without an importance matrix."""
    return type in _POOR_WITHOUT_IMATRIX or (type is TensorType.Q2_K and mix_name == "Q2_K_S")
