"""`--like`: the types of another GGUF, for a model of the same build."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ..architectures.roles import is_quantizable
from ..formats.containers import read_model
from ..formats.locations import StrPath, open_file
from ..formats.model import Model
from ..quant.errors import FormatError, UnsupportedError, warn
from .mixes import Mix, mix_of
from .provenance import filename_of
from .recipe import Overrides
from .selection import choose_types, fitted, settled_types
from .variant import Choice

FLAG = "--like"
_EMBEDDING, _HEAD = "token_embd.weight", "output.weight"


@dataclass(frozen=True)
class Example:
    """The file whose types are taken. Only its header is read."""

    model: Model

    @classmethod
    def open(cls, location: StrPath) -> Self:
        if (model := read_model(open_file(location))).format != "gguf":
            cause = f"{FLAG} takes a GGUF, and this is a {model.format} file"
            raise FormatError.of("wrong-format", model.sources[0].name, cause)
        return cls(model)

    @cached_property
    def mix(self) -> Mix:
        return mix_of(self.model)

    @property
    def label(self) -> str:
        return f"like-{self.mix.name}"

    def choose(self, model: Model, overrides: Overrides, has_imatrix: bool) -> dict[str, Choice]:
        """What the runtime or the user has settled comes first. A tensor that the example lacks goes by its mix."""
        settled = settled_types(model, overrides)
        chosen = [name for name in model.tensors if name not in settled]
        peers = {name: peer for name in model.tensors if (peer := self._peer(name, model))}
        self._check(model, chosen, peers)
        reason = f"as in {filename_of(self.model)}"
        taken = {n: fitted(self.model.tensors[peers[n]].type, reason, model.tensors[n]) for n in chosen if n in peers}
        return choose_types(model, self.mix, overrides, has_imatrix) | taken | settled

    def _peer(self, name: str, model: Model) -> str | None:
        """Either model may tie its head to its embedding, and the other not."""
        gives_logits = name == (_HEAD if _HEAD in model.tensors else _EMBEDDING)
        return next(filter(self.model.tensors.__contains__, (_HEAD, _EMBEDDING) if gives_logits else (name,)), None)

    def _check(self, model: Model, chosen: Collection[str], peers: Mapping[str, str]) -> None:
        file, theirs = self.model.sources[0].name, self.model.tensors
        lacking = [name for name in chosen if name not in peers]
        if 2 * len(lacking) > len(chosen):
            cause = f"it lacks {len(lacking)} of this model's {len(chosen)} matrices, such as {lacking[0]!r}"
            raise UnsupportedError.of("wrong-base", file, cause, "give a file of this model, or of its base")
        if lacking:
            cause = f"it lacks {len(lacking)} tensors, such as {lacking[0]!r}, which get their types in {self.mix.name}"
            warn("wrong-base", file, cause)
        # A fine-tune may have more tokens, so the ends are not compared.
        unlike = [
            name
            for name, tensor in theirs.items()
            if name not in (_EMBEDDING, _HEAD) and is_quantizable(name, tensor.shape, self.model.architecture)
            if name not in model.tensors or model.tensors[name].shape != tensor.shape
        ]
        if unlike:
            cause = f"this model lacks {len(unlike)} of its tensors, such as {unlike[0]!r}, or has them in other shapes"
            warn("wrong-base", file, cause, "its mix may not suit this model")
