"""Opening a model file."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from numpy.typing import DTypeLike, NDArray

from .analyze.statistics import first_values
from .analyze.tokens import Token, find_tokens
from .arguments import checked, listed
from .formats.containers import read_model
from .formats.folders import models_in
from .formats.gguf.unknown_types import type_name
from .formats.gguf.values import type_of
from .formats.indexing import take
from .formats.locations import StrPath, open_file
from .formats.metadata import plain
from .formats.model import Model
from .formats.tensors import Stored
from .quant.errors import GGUFSmithError, OptionError


@dataclass(frozen=True)
class TensorInfo:
    """A tensor that is read on request. It can be indexed as an array, and given to `numpy.asarray`."""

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

    def __getitem__(self, index: Any) -> Any:
        """As `numpy()[index]`, but reads only the part of the first axis that is selected."""
        return take(self._stored, index)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise OptionError.of("bad-option", "copy", "a tensor is read from its file, which makes a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        """Whatever its length."""
        return True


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

    def value(self, key: str) -> Any:
        """As `metadata[key]`, but a missing key is refused with the name of the nearest."""
        if key in self.metadata:
            return self.metadata[key]
        near = [name for name in self.metadata if name.endswith(f".{key}")]
        near += difflib.get_close_matches(key, self.metadata, 1)
        remedy = f"did you mean {near[0]}?" if near else "`ggufsmith inspect --metadata` lists the keys"
        raise GGUFSmithError.of("not-found", self.files[0], f"there is no key {key!r}", remedy)

    def find_tokens(self, text_or_id: str | int) -> tuple[Token, ...]:
        """The token with this text or id. Digits may be both, and then find two. None at all is an error."""
        return find_tokens(self._model.metadata, text_or_id, self.files[0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


@checked
def open_model(path: StrPath) -> OpenModel:
    """Opens a file, a URL, or `owner/name/file` on the Hub. The first shard of a split model stands for all of it."""
    return OpenModel(read_model(open_file(path)))


@checked
def find_models(paths: StrPath | Sequence[StrPath]) -> list[str]:
    """The models among these files and folders, as names for `open_model`. The shards of one model count once.

    A folder, on this machine or on the Hub, stands for the `.gguf` files in it and in its subfolders.
    """
    return models_in(listed(paths))
