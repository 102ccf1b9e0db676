"""ggml's limits, which only files for llama.cpp must keep to. Image and video runtimes have wider ones."""

from collections.abc import Iterable, Mapping

from ..formats.gguf import spec
from ..formats.metadata import Value
from ..quant.errors import UnsupportedError
from .records import find


def refuse_long_names(metadata: Mapping[str, Value], names: Iterable[str]) -> None:
    name = next((name for name in names if not spec.is_short(name)), "")
    if name and find(str(metadata.get("general.architecture"))).is_for_llama_cpp:
        cause = f"llama.cpp loads no name longer than {spec.MAX_NAME_BYTES} bytes"
        remedy = "convert the model again, or set general.architecture to that of the runtime it is for"
        raise UnsupportedError.of("over-limit", name[:200], cause, remedy)
