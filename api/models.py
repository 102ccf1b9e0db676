"""Opening a model file."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from numpy.typing import NDArray

from .analyze.statistics import first_values
from .arguments import checked
from .formats.containers import read_model
from .formats.gguf.unknown_types import type_name
from .formats.gguf.values import type_of
from .formats.locations import StrPath, open_file
from .formats.metadata import plain
from .formats.model import Model
from .formats.tensors import Stored


@dataclass(frozen=True)
class TensorInfo:
    name: str
    type: str
    shape: tuple[int, ...]
    """In NumPy's order: the row length is last."""
    offset: int
    """From the start of `file`."""
    nbytes: int
    file: str
    _stored: Stored = field(repr=False, compare=False)

    def numpy(self) -> NDArray[Any]:
        """Reads the tensor. Floats and quantized types come as float32."""
        return self._stored.numpy()

    def head(self, count: int = 8) -> list[float]:
        """Reads the first values alone. There are none if the type cannot be decoded."""
        return first_values(self._stored, count)


class OpenModel:
    """A validated header. Tensors are read only on request, and no file stays open in between."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.format = model.format
        self.files = tuple(source.name for source in model.sources)
        self.size = sum(source.size for source in model.sources)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """Keys and their values, as strings, numbers and lists."""
        return {key: plain(value) for key, value in self._model.metadata.items()}

    @cached_property
    def metadata_types(self) -> dict[str, str]:
        """The type of each key, such as `uint32` or `string[]`."""
        return {key: type_of(value) for key, value in self._model.metadata.items()}

    @cached_property
    def tensors(self) -> dict[str, TensorInfo]:
        return {
            name: TensorInfo(name, type_name(t), t.shape, t.offset, t.nbytes, t.source.name, t)
            for name, t in self._model.tensors.items()
            if isinstance(t, Stored)
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


@checked
def open_model(path: StrPath) -> OpenModel:
    """Opens a file, a URL, or `owner/name/file` on the Hub. The first shard of a split model stands for all of it."""
    return OpenModel(read_model(open_file(path)))
