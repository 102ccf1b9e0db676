"""Things that a fresh clone lacks. A test that needs one skips without it, except in CI, where it fails.

GGUFSMITH_LLAMA_CPP, GGUFSMITH_OLDER_LLAMA_CPP, GGUFSMITH_WHISPER_CPP and GGUFSMITH_OLLAMA name the prefixes (with bin/
and lib/) of the judges: a current llama.cpp, which .ci/build-llama-cpp builds, its build 9222, whisper.cpp and Ollama.
GGUFSMITH_TEST_MODELS=1 allows downloads from the Hub.
"""

import importlib
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"


def lacking(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return lacking(f"the package {name}")


def _installed(variable, path):
    prefix = os.environ.get(variable)
    if not prefix or not Path(prefix, path).exists():
        lacking(f"{path} under ${variable}")
    return Path(prefix, path)


def llama_cpp(path, *, older=False):
    """A file of llama.cpp, such as bin/llama-quantize or lib/libggml-base.so. The current build also has src/."""
    return _installed("GGUFSMITH_OLDER_LLAMA_CPP" if older else "GGUFSMITH_LLAMA_CPP", path)


def whisper_cpp(path):
    return _installed("GGUFSMITH_WHISPER_CPP", path)


def ollama():
    return _installed("GGUFSMITH_OLLAMA", "bin/ollama")


def shared(path):
    """Public test data that is kept beside the checkout."""
    found = ROOT.parent / "shared" / path
    if not found.exists():
        lacking(f"../shared/{path}")
    return found


def hub_model(name):
    """The folder of a published checkpoint."""
    if not os.environ.get("GGUFSMITH_TEST_MODELS"):
        lacking(f"GGUFSMITH_TEST_MODELS=1, to download {name}")
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", "README.md"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*", "openvino/*"]))
