"""The GGUF naming convention: `BaseName-Size-FineTune-Version-Type`."""

import re
from collections.abc import Mapping

from ..metadata import Value


def file_stem(metadata: Mapping[str, Value], label: str) -> str:
    """The name for a model in the type `label`. It never leaves the output's folder."""
    import gguf  # slow to import

    name, base, finetune, version, size = (
        str(metadata.get(f"general.{key}", "")) or None
        for key in ("name", "basename", "finetune", "version", "size_label")
    )
    stem = gguf.naming_convention(name, base, finetune, version, size, None)
    return re.sub(r"[^\w.+]+", "-", stem).strip(".-").encode()[:180].decode(errors="ignore") + f"-{label}"
