"""What a user asks of a run over text. Nothing here imports torch, so a wrong request is refused at once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from ..formats.locations import StrPath
from ..formats.sources import FileSource
from ..quant.errors import UnsupportedError
from .text import CHUNKS, CONTEXT, Text


@dataclass(frozen=True)
class Request:
    text: Text
    device: str | None

    @classmethod
    def of(
        cls, purpose: str, texts: Sequence[StrPath], chunks: int | None, context: int | None, device: str | None
    ) -> "Request":
        if not all(map(find_spec, ("torch", "transformers"))):
            raise UnsupportedError(
                f'{purpose} needs torch and transformers: run `pip install ".[torch]"` in the source folder'
            )
        # Activations are large and short-lived. In small pages, faulting them in takes as long as computing them.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        lengths = CHUNKS if chunks is None else chunks, CONTEXT if context is None else context
        return cls(Text(tuple(dict.fromkeys(map(FileSource.open, texts))), *lengths), device)
