"""The part of a card that says how to run the files."""

import re
from collections.abc import Iterator, Mapping

from ..formats.metadata import Value
from ..recipes.mixes import is_mix
from .choice import default_model
from .markdown import commands, text
from .modelfile import MODELFILE
from .ollama.settings import RUNS_JINJA, Settings
from .purpose import NOT_IN_OLLAMA, Purpose, purpose
from .record import Artifact, Record

# Each is a program of llama.cpp, and the options that follow the model.
_PROGRAMS: dict[Purpose, tuple[tuple[str, ...], ...]] = {
    "chat": (("llama-cli",), ("llama-server",)),
    "completion": (("llama-completion", "-p", "Once upon a time", "-n", "64"), ("llama-server",)),
    "encoder-decoder": (("llama-completion", "-p", "Translate English to German: Good morning."),),
    "embedding": (("llama-server", "--embeddings"),),
    "reranking": (("llama-server", "--reranking"),),
}
# Of a model's name in Ollama.
_WORD, _MAX_NAME = re.compile(r"[a-z0-9]+(?:\.[a-z0-9]+)*"), 80


def usage(record: Record, metadata: Mapping[str, Value], ollama: Settings) -> Iterator[str]:
    """Its paragraphs."""
    model, use = default_model(record.of("model")), purpose(metadata)
    yield "## Running it"
    yield "With [llama.cpp](https://github.com/ggml-org/llama.cpp):"
    # Without a context, llama.cpp takes the model's longest, and with it more memory than the card states.
    context = ["-c", str(record.context)] if use in ("chat", "completion") else []
    chosen = _model_options(record, model)
    yield commands([program, *chosen, *context, *options] for program, *options in _PROGRAMS[use])
    if use not in NOT_IN_OLLAMA:
        yield from _ollama(record, metadata, model, ollama)


def _model_options(record: Record, model: Artifact) -> list[str]:
    """From the Hub, llama.cpp fetches the other shards and the projector by itself."""
    if record.repository is None:
        projector = [word for each in record.of("projector")[:1] for word in ("--mmproj", _path(each.name))]
        return ["-m", _path(model.name), *projector]
    if is_mix(model.type):
        return ["-hf", f"{record.repository}:{model.type}"]
    return ["-hf", record.repository, "--hf-file", model.name]


def _ollama(record: Record, metadata: Mapping[str, Value], model: Artifact, settings: Settings) -> Iterator[str]:
    in_shards = len(model.files) > 1
    version = f" {RUNS_JINJA} or later" if in_shards or settings.fault else ""
    ollama = f"[Ollama](https://ollama.com){version}"
    prompt = ["A text to embed"] if purpose(metadata) == "embedding" else []
    files = ", ".join(text(each.name) for each in (model, *record.of("projector")[:1]))
    beside = f"the `{MODELFILE}` beside {files}{' and the other shards' * in_shards}"
    if record.repository and not in_shards:
        yield f"With {ollama}:"
        tag = model.type if is_mix(model.type) else model.name
        yield commands([["ollama", "run", f"hf.co/{record.repository}:{tag}", *prompt]])
        yield f"Or from {beside}:"
    else:
        yield f"With {ollama}, from {beside}:"
    name = "-".join(_WORD.findall(str(metadata.get("general.name", "")).lower()))[:_MAX_NAME] or "model"
    yield commands([["ollama", "create", name, "-f", MODELFILE], ["ollama", "run", name, *prompt]])


def _path(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name
