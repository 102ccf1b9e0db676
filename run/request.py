"""What a user asks of a run over text. Nothing here imports torch, so a wrong request is refused at once."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from ..formats.locations import StrPath
from ..formats.sources import FileSource
from ..quant.errors import UnsupportedError
from .built_in import CALIBRATION, BuiltInText
from .text import CHUNKS, CONTEXT, Text

# The bounds of the `torch` extra, which an environment with older versions can lack and still convert.
_LIBRARIES = {"torch": "2.13", "transformers": "5"}


@dataclass(frozen=True)
class Request:
    text: Text
    device: str | None

    @classmethod
    def of(
        cls,
        purpose: str,
        texts: Sequence[StrPath] | None,
        chunks: int | None,
        context: int | None,
        device: str | None,
        built_in: BuiltInText = CALIBRATION,
    ) -> "Request":
        """`built_in` is what None stands for, and the word `auto` too, unless a file has that name."""
        if lacking := lacking_libraries():
            cause = f"{purpose} needs {' and '.join(lacking)} or later"
            remedy = 'run `pip install ".[torch]"` in the source folder'
            raise UnsupportedError.of("missing-dependency", "", cause, remedy)
        # Activations are large and short-lived. In small pages, faulting them in takes as long as computing them.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        sources = (built_in,) if texts is None else tuple(dict.fromkeys(text_file(text) or built_in for text in texts))
        if chunks is None:
            chunks = built_in.chunks if sources == (built_in,) else CHUNKS
        return cls(Text(sources, chunks, CONTEXT if context is None else context, shortens=context is None), device)


def lacking_libraries() -> list[str]:
    """Those that a run needs and that are absent or too old, each with its least version."""
    return [f"{name} {least}" for name, least in _LIBRARIES.items() if not _has(name, least)]


def text_file(text: StrPath) -> FileSource | None:
    """None if it names the built-in text."""
    return None if text == "auto" and not Path(text).is_file() else FileSource.open(text)


def _has(library: str, least: str) -> bool:
    from importlib.metadata import version  # slow to import

    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)]

    return bool(find_spec(library)) and numbers(version(library)) >= numbers(least)
