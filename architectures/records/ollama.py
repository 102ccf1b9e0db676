"""Ollama's own names, in files that were converted for its engine. llama.cpp refuses them."""

from ..architecture import Architecture, Runtime

_NAMES = ("deepseekocr", "glm4moelite", "glmocr", "gptoss", "mllama", "qwen25vl")

RECORDS = tuple(Architecture(name, runtime=Runtime.OLLAMA) for name in _NAMES)
