"""Reads a PEFT adapter's tensors, and finds the weights of the base model that they belong to."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ...formats import views
from ...formats.checkpoint import Checkpoint
from ...formats.tensors import FLOATS, Tensor
from ...quant.errors import FormatError, UnsupportedError
from .settings import FILENAME, REMEDY, AdapterConfig

_NAME = re.compile(
    r"""(base_model\.model\.)? (?P<module>[\w.]{1,200}?) (\.token_adapter)? (?P<wrappers>(\.base_layer)*) \.
        ( lora_(?P<part>A|B|embedding_A|embedding_B|magnitude_vector) (\.default)? (\.weight)?
        | trainable_tokens_(?P<rows>delta|original) (\.default)?
        | (modules_to_save\.(default\.)?)? (?P<parameter>\w+) )""",
    re.VERBOSE,
)
_SPARE_COPY = re.compile(r"\.(original_module|tied_adapter)\.")
_TRAINER_FOLDER = re.compile(r"checkpoint-\d+")
# transformers names modules otherwise in memory than in some checkpoints: by these wrappers, and these renamings.
_WRAPPERS = frozenset(
    {"model", "transformer", "language_model", "vision_model", "thinker"}
    | {"bert", "roberta", "distilbert", "nomic_bert"}
)
_RENAMED = {
    "block_sparse_moe": "mlp",
    "input_linear.weight": "experts.gate_up_proj",
    "output_linear.weight": "experts.down_proj",
    "router.layer": "router",
}
_RENAMING = re.compile(rf"\b({'|'.join(map(re.escape, _RENAMED))})\b")


class LoraPair(NamedTuple):
    """One module's lora_A and lora_B. Its update is `b @ a`, shaped (outputs, inputs)."""

    module: str
    a: Tensor
    b: Tensor
    is_embedding: bool
    magnitudes: Tensor | None


class FullWeight(NamedTuple):
    """A weight that the adapter holds in full, as for modules_to_save."""

    name: str
    tensor: Tensor
    is_frozen: bool
    """PEFT saves the matrix under an embedding's update too, whether or not it changed."""


class TrainableTokens(NamedTuple):
    """The rows of trainable_token_indices, in the embeddings or the head. They replace the base model's."""

    module: str
    indices: tuple[int, ...]
    rows: Tensor


def is_adapter(checkpoint: Checkpoint) -> bool:
    """A folder that holds a whole model too, as after a merge in place, counts as that model."""
    if not (checkpoint.folder / FILENAME).exists():
        return False
    has_config = (checkpoint.folder / "config.json").exists()
    return not has_config or all(name.startswith("adapter_") for name in checkpoint.filenames)


@dataclass(frozen=True)
class Adapter(Checkpoint):
    USUAL_NAMES = ("adapter_model.safetensors", "adapter_model.bin")

    settings: AdapterConfig = field(init=False)

    def __post_init__(self) -> None:
        if not (path := self.folder / FILENAME).exists():
            raise FormatError.of(
                "not-found", self.repository.name, f"no {FILENAME}", "give the folder of a PEFT adapter"
            )
        object.__setattr__(self, "settings", AdapterConfig.read(path))

    @property
    def title(self) -> str:
        """A trainer numbers the folders of a run alike for every model, so the run's name goes first."""
        title = super().title
        return f"{self.folder.resolve().parent.name}-{title}" if _TRAINER_FOLDER.fullmatch(title) else title

    @cached_property
    def pairs(self) -> list[LoraPair]:
        # Each further parameter of one module is wrapped once more.
        modules: dict[tuple[str, str], dict[str, Tensor]] = defaultdict(dict)
        for found, tensor in self._parsed():
            if found["part"]:
                modules[found["module"], found["wrappers"]][found["part"]] = tensor
        if not modules:
            raise FormatError.of("bad-adapter", self.sources[0].name, "holds no LoRA weights", "save the adapter again")
        return [self._pair(module, parts) for (module, _), parts in modules.items()]

    @cached_property
    def full_weights(self) -> list[FullWeight]:
        return [
            FullWeight(f"{found['module']}.{found['parameter']}", tensor, bool(found["wrappers"]))
            for found, tensor in self._parsed()
            if found["parameter"]
        ]

    @cached_property
    def tokens(self) -> list[TrainableTokens]:
        trained = {found["module"]: tensor for found, tensor in self._parsed() if found["rows"] == "delta"}
        if self.settings.token_indices and not trained:
            raise FormatError.of(
                "bad-adapter", self.sources[0].name, "lacks the rows of its trainable_token_indices", "save it again"
            )
        return [self._tokens(module, rows) for module, rows in trained.items()]

    def _tokens(self, module: str, rows: Tensor) -> TrainableTokens:
        stated = [ids for ending, ids in self.settings.token_indices.items() if module.endswith(ending)]
        if not stated or rows.shape != (len(stated[0]), rows.columns):
            raise FormatError.of(
                "bad-adapter",
                self.repository.name,
                f"the trained rows of {module!r}, shaped {rows.shape}, are not those of trainable_token_indices in "
                f"{FILENAME}",
                "save the adapter again",
            )
        return TrainableTokens(module, stated[0], rows)

    def mismatch(self, name: str, cause: str) -> FormatError:
        made_for = self.settings.base
        remedy = "check the base model" + (f": its config names the base model {made_for!r:.200}" if made_for else "")
        return FormatError.of("bad-adapter", self.repository.name, f"{name!r} {cause}", remedy)

    def _parsed(self) -> Iterator[tuple[re.Match[str], Tensor]]:
        for name, tensor in self.tensors.items():
            if not ((found := _NAME.fullmatch(name)) and tensor.type in FLOATS):
                raise UnsupportedError.of(
                    "unsupported-adapter",
                    self.repository.name,
                    f"{name!r:.200} is not a floating-point LoRA weight",
                    REMEDY,
                )
            if not _SPARE_COPY.search(name):
                yield found, tensor

    def _pair(self, module: str, parts: dict[str, Tensor]) -> LoraPair:
        kind = "embedding_" if "embedding_A" in parts else ""
        wanted = {f"{kind}A", f"{kind}B", *(["magnitude_vector"] if self.settings.dora else [])}
        if parts.keys() != wanted:
            odd = min(parts.keys() ^ wanted)
            fault = "lacks" if odd in wanted else "has an unexpected"
            raise FormatError.of(
                "bad-adapter", self.repository.name, f"{module!r} {fault} lora_{odd}", "save the adapter again"
            )
        a, b, magnitudes = parts[f"{kind}A"], parts[f"{kind}B"], parts.get("magnitude_vector")
        are_factors = len(a.shape) == len(b.shape) == 2 and a.shape[0] == b.shape[1] and a.size and b.size
        if not are_factors or (magnitudes and magnitudes.size != b.shape[0]):
            raise FormatError.of(
                "bad-adapter",
                self.repository.name,
                f"{module!r} has lora_B and lora_A shaped {b.shape} and {a.shape}, which make no matrix",
                "save the adapter again",
            )
        return LoraPair(module, a, b, bool(kind), magnitudes and views.reshape(magnitudes, (magnitudes.size,)))


class BaseNames:
    """Finds a base model's tensors by the names that an adapter has for them."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors
        self._by_core: dict[str, list[str]] = defaultdict(list)
        for name in tensors:
            self._by_core[_core(name)].append(name)

    def find(self, name: str) -> str | None:
        found = [name] if name in self._tensors else self._by_core.get(_core(name), [])
        return found[0] if len(found) == 1 else None


def _core(name: str) -> str:
    words = _RENAMING.sub(lambda found: _RENAMED[found[0]], name).split(".")
    return ".".join(word for word in words if word not in _WRAPPERS)
