"""Files from Ollama's store that were converted for its own engine, and that llama.cpp therefore refuses."""

from collections.abc import Iterator

import numpy as np

from ...architectures.architecture import Runtime
from ...architectures.records import hparams_of
from ...formats.gguf import keys
from ...formats.model import Model
from .findings import Finding, error

# The vision, audio and SAM towers, and the projector, which llama.cpp keeps in an mmproj file.
TOWERS = ("v.", "a.", "s.", "mm.")
_SECTIONS = "rope.dimension_sections"
_REMEDY = "run it in Ollama; for llama.cpp, convert the checkpoint or download a GGUF that was made for llama.cpp"


def check(model: Model) -> Iterator[Finding]:
    if signs := "; ".join(_signs(model)):
        cause = f"it has Ollama's layout, which llama.cpp does not load ({signs})"
        yield error("unsupported-format", model.sources[0].name, cause, _REMEDY)


def _signs(model: Model) -> Iterator[str]:
    hparams = hparams_of(model)
    if hparams.architecture.runtime is Runtime.OLLAMA:
        yield f"{hparams.architecture.name} is Ollama's name for the architecture"
    if keys.MODEL in model.metadata and hparams.block_count:
        if towers := [name for name in model.tensors if name.startswith(TOWERS)]:
            yield f"{len(towers):,} vision or audio tensors, such as {towers[0]:.64}, are beside the text model's"
        if any(name.startswith("mtp.") for name in model.tensors):
            yield "its MTP layers are named mtp.*"
    sections = model.metadata.get(key := hparams.key(_SECTIONS))
    if isinstance(sections, np.ndarray) and len(sections) == 3 and hparams.architecture.reads(_SECTIONS):
        yield f"{key} has three RoPE sections, where llama.cpp reads four"
