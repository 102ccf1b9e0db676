"""The `general.*` keys that say which model a file holds, and the file name that follows from them."""

import re
from collections.abc import Mapping
from typing import Any

import gguf
import yaml

from ..formats.checkpoint import Checkpoint
from ..formats.metadata import Metadata, Value, whole_number
from ..formats.model import Model
from ..formats.text import read_text
from ..quant.errors import FormatError, warn
from .generation import sampling_keys
from .provenance import reference_keys, source_keys, without_paths

_TEXTS = {
    "name": "name", "author": "author", "version": "version", "organization": "organization", "finetune": "finetune",
    "basename": "basename", "description": "description", "size_label": "size_label", "license": "license",
    "license.name": "license_name", "license.link": "license_link", "url": "url",
}  # fmt: skip
# Tags that are true of the checkpoint's files, and no longer of a GGUF.
_SOURCE_TAGS = re.compile(
    r"""
    # Formats, and what loads them.
      safetensors | onnx(runtime)? | openvino | core-?ml | tf-?lite | litert(-lm)? | executorch | tensorrt(-llm)?
    | mlx(-.+)? | (py)?torch | tf | tensorflow | keras | jax | flax | nemo | tensorboard
    | (sentence-|adapter-)?transformers(\.js)? | peft | vllm | sglang | text-(generation|embeddings)-inference
    # Precisions, and what quantized to them.
    | \d+-?bits?([ -]precision)? | (u?int|b?f|(mx|nv)?fp|nf|b?float)\d+ | w\d+a\d+
    | (auto-?)?(gptq|awq) | gptqmodel | auto-?round | bitsandbytes | bnb | compressed-tensors | llm-?compressor
    | modelopt | exl\d | hqq | quanto | torchao
    # The Hub's own. PEFT writes the last, with a path in it.
    | custom_code | (endpoints|autotrain)_compatible | base_model:.*
    """,
    re.VERBOSE | re.IGNORECASE,
)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.{0,1000000}?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


class _CardLoader(yaml.BaseLoader):
    """Leaves every value but null as text, so Norwegian ("no") is not read as false."""


_CardLoader.add_implicit_resolver("null", re.compile(r"(~|null|Null|NULL|)\Z"), None)
_CardLoader.add_constructor("null", lambda *_: None)


def describe(checkpoint: Checkpoint, model: Model) -> Metadata:
    """From the checkpoint's name, its model card and its generation settings."""
    parameters = sum(tensor.size for tensor in model.tensors.values())
    sampling = sampling_keys(checkpoint.folder, *checkpoint.fallbacks)
    return _general(checkpoint, "model", parameters, _size_label(model, parameters)) | sampling


def describe_projector(checkpoint: Checkpoint, parameters: int) -> Metadata:
    """`parameters` are the text model's, so that the two files have like names."""
    return _general(checkpoint, "mmproj", parameters, gguf.size_label(parameters, parameters, 0, 0))


def adapted_name(metadata: Mapping[str, Value], adapter: str) -> Metadata:
    """A model with an adapter merged must not pass for its base, or take its file's name."""
    adapter = adapter.rpartition("/")[2]
    finetune = "-".join(filter(None, (str(metadata.get("general.finetune", "")), adapter)))
    return {"general.name": f"{metadata['general.name']} + {adapter}", "general.finetune": finetune}


def _general(checkpoint: Checkpoint, type: str, parameters: int, size_label: str) -> Metadata:
    try:
        found = _guess(_model_card(checkpoint), checkpoint.title, parameters)
    except (FormatError, yaml.YAMLError, ValueError, TypeError, AttributeError, RecursionError):
        cause = "the header of README.md cannot be read"
        warn("damaged-file", checkpoint.repository.name, cause, "licence and tags are left out")
        found = _guess({}, checkpoint.title, parameters)
    found.name = found.name or checkpoint.title
    found.size_label = found.size_label or size_label
    found.tags = [tag for tag in dict.fromkeys(_texts(found.tags)) if not _SOURCE_TAGS.fullmatch(tag)]

    keys: Metadata = {"type": type}
    keys |= {key: text for key, field in _TEXTS.items() if (text := ",".join(_texts(getattr(found, field))))}
    keys |= {key: texts for key in ("tags", "languages") if (texts := _texts(getattr(found, key)))}
    general: Metadata = {f"general.{key}": value for key, value in keys.items()}
    general |= reference_keys("base_model", found.base_models or ()) | reference_keys("dataset", found.datasets or ())
    return general | source_keys(checkpoint)


def _guess(card: dict[str, Any], title: str, parameters: int) -> gguf.Metadata:
    return gguf.Metadata.apply_metadata_heuristic(gguf.Metadata(), card, {"_name_or_path": title}, None, parameters)


def _model_card(checkpoint: Checkpoint) -> dict[str, Any]:
    readme = checkpoint.folder / "README.md"
    front = _FRONT_MATTER.match(read_text(readme)) if readme.exists() else None
    card = dict(yaml.load(front[1].expandtabs(2), _CardLoader) or {}) if front else {}
    return without_paths({key: value for key, value in card.items() if value is not None})


def _texts(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str) and item]


def _size_label(model: Model, parameters: int) -> str:
    count = whole_number(model.metadata, f"{model.architecture}.expert_count")
    routed = sum(tensor.size for name, tensor in model.tensors.items() if "_exps." in name)
    return gguf.size_label(parameters, parameters - routed, routed // max(count, 1), count)
