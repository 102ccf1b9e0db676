"""Convert, quantize and inspect GGUF models. The names exported here are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING

# A module is imported when one of its names is first asked for, so that start-up does not pay for it.
_ON_DEMAND = (
    *("quant.errors", "results", "system", "arrays", "models"),
    *("conversion", "families", "quantization", "analysis", "editing", "exporting", "measuring", "rwkv"),
    "verifying",
)

if TYPE_CHECKING:
    from .analysis import Inspection, Verdict, check_model, diff_models, inspect_model
    from .analyze.checks.findings import Finding
    from .analyze.difference import Difference
    from .analyze.memory import Memory
    from .analyze.statistics import Statistics
    from .analyze.summary import Summary
    from .arrays import dequantize_array, quantize_array
    from .conversion import convert_model
    from .editing import Written, edit_model, merge_model, split_model
    from .exporting import export_model
    from .families import FamilyInfo, list_families
    from .measuring import ImportanceMatrix, compute_imatrix, evaluate_model
    from .models import OpenModel, TensorInfo, open_model
    from .quant.errors import (
        FormatError,
        GGUFSmithError,
        GGUFSmithWarning,
        Notice,
        OptionError,
        TransferError,
        UnsupportedError,
        WeightError,
    )
    from .quantization import quantize_model
    from .results import Output, Result, TensorChoice
    from .run.rwkv.model import RwkvModel, RwkvState
    from .run.scores import Evaluation
    from .run.verify.check import Check
    from .rwkv import load_rwkv
    from .system import SystemInfo, info
    from .verifying import Verification, verify_model
else:

    def __getattr__(name: str) -> object:
        for module in _ON_DEMAND if name in __all__ else ():
            if name in (names := vars(import_module(f".{module}", __name__))):
                globals()[name] = names[name]
                return names[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Check",
    "Difference",
    "Evaluation",
    "FamilyInfo",
    "Finding",
    "FormatError",
    "GGUFSmithError",
    "GGUFSmithWarning",
    "ImportanceMatrix",
    "Inspection",
    "Memory",
    "Notice",
    "OpenModel",
    "OptionError",
    "Output",
    "Result",
    "RwkvModel",
    "RwkvState",
    "Statistics",
    "Summary",
    "SystemInfo",
    "TensorChoice",
    "TensorInfo",
    "TransferError",
    "UnsupportedError",
    "Verdict",
    "Verification",
    "WeightError",
    "Written",
    "check_model",
    "compute_imatrix",
    "convert_model",
    "dequantize_array",
    "diff_models",
    "edit_model",
    "evaluate_model",
    "export_model",
    "info",
    "inspect_model",
    "list_families",
    "load_rwkv",
    "merge_model",
    "open_model",
    "quantize_array",
    "quantize_model",
    "split_model",
    "verify_model",
]
