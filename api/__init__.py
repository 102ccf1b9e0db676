"""Convert, quantize and inspect GGUF models. The names exported here are the public interface."""

from typing import TYPE_CHECKING

from .quant import lazy

# A module is imported when one of its names is first asked for, so that start-up does not pay for it.
_HOMES = {
    "analyze.checks.findings": "Finding",
    "analyze.difference": "Difference",
    "analyze.memory": "Memory",
    "analyze.statistics": "Statistics",
    "analyze.summary": "Summary",
    "analyze.tokens": "Token",
    "arrays": "dequantize_array quantize_array",
    "calibrate.effort": "CalibrationCost",
    "checking": "Verdict check_model",
    "comparing": "diff_models",
    "conversion": "convert_model",
    "editing": "Written edit_model merge_model split_model",
    "exporting": "export_model",
    "families": "FamilyInfo list_families",
    "inspecting": "Inspection inspect_model",
    "measuring": "ImportanceMatrix compute_imatrix evaluate_model evaluate_models",
    "models": "OpenModel TensorInfo find_models open_model",
    "publish.record": "Artifact ReleasedFile",
    "quantization": "quantize_model",
    "releasing": "Release release_model",
    "results": "Output Result TensorChoice",
    "run.rwkv.model": "RwkvModel RwkvState",
    "run.scores": "Evaluation Retrieval",
    "run.verify.check": "Check",
    "rwkv": "load_rwkv",
    "system": "SystemInfo info",
    "verifying": "Verification verify_model",
    "quant.errors": "FormatError GGUFSmithError GGUFSmithWarning Notice "
    "OptionError TransferError UnsupportedError WeightError",
}

if TYPE_CHECKING:
    from .analyze.checks.findings import Finding
    from .analyze.difference import Difference
    from .analyze.memory import Memory
    from .analyze.statistics import Statistics
    from .analyze.summary import Summary
    from .analyze.tokens import Token
    from .arrays import dequantize_array, quantize_array
    from .calibrate.effort import CalibrationCost
    from .checking import Verdict, check_model
    from .comparing import diff_models
    from .conversion import convert_model
    from .editing import Written, edit_model, merge_model, split_model
    from .exporting import export_model
    from .families import FamilyInfo, list_families
    from .inspecting import Inspection, inspect_model
    from .measuring import ImportanceMatrix, compute_imatrix, evaluate_model, evaluate_models
    from .models import OpenModel, TensorInfo, find_models, open_model
    from .publish.record import Artifact, ReleasedFile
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
    from .releasing import Release, release_model
    from .results import Output, Result, TensorChoice
    from .run.rwkv.model import RwkvModel, RwkvState
    from .run.scores import Evaluation, Retrieval
    from .run.verify.check import Check
    from .rwkv import load_rwkv
    from .system import SystemInfo, info
    from .verifying import Verification, verify_model
else:

    def __getattr__(name: str) -> object:
        return lazy.attribute(name, _HOMES, __name__)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Artifact",
    "CalibrationCost",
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
    "Release",
    "ReleasedFile",
    "Result",
    "Retrieval",
    "RwkvModel",
    "RwkvState",
    "Statistics",
    "Summary",
    "SystemInfo",
    "TensorChoice",
    "TensorInfo",
    "Token",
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
    "evaluate_models",
    "export_model",
    "find_models",
    "info",
    "inspect_model",
    "list_families",
    "load_rwkv",
    "merge_model",
    "open_model",
    "quantize_array",
    "quantize_model",
    "release_model",
    "split_model",
    "verify_model",
]
