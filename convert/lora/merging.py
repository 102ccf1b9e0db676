"""A base model with an adapter applied: the weights with which the model ran in training."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ...formats import views
from ...formats.checkpoint import Checkpoint
from ...formats.model import Model
from ...formats.sources import ByteSource
from ...formats.tensors import FLOATS, Stored, Tensor
from ...quant.errors import GGUFSmithError, UnsupportedError, warn
from ...quant.types import TensorType
from ..decoding.checkpoint import is_transposed
from ..families import find_family
from ..family import Family, text_config
from ..mapping.rules import Rename
from ..restoring import Restored
from .adapter import Adapter, BaseNames, LoraPair, TrainableTokens
from .experts import Experts, is_input_first, matrix, unpack_mxfp4
from .factors import input_tensors
from .settings import REMEDY
from .updates import Replaced, Update, updated

_HEAD = "lm_head.weight"
_HEADS = {"output.weight", "cls.output.weight"}
_EMBEDDING = re.compile(r"(^|\.)(embed_tokens|wte|embeddings)\.weight$")


@dataclass(frozen=True)
class Merged(Checkpoint):
    base: Checkpoint = field(kw_only=True)
    adapter: Adapter = field(kw_only=True)

    @classmethod
    def of(cls, base: Checkpoint, adapter: Adapter) -> Self:
        return cls(base.repository, base.weights_file, base=base, adapter=adapter)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The base model's, with the size of a vocabulary that was extended."""
        changes = {}
        for name, tensor, _ in self.adapter.full_weights:
            if _EMBEDDING.search(name):
                changes["vocab_size"] = tensor.row_count
        nested = self.base.config.get("text_config")
        return self.base.config | changes | ({"text_config": nested | changes} if isinstance(nested, dict) else {})

    @property
    def fallbacks(self) -> tuple[Path, ...]:
        return self.base.fallbacks

    @cached_property
    def sources(self) -> tuple[ByteSource, ...]:
        return *self.base.sources, *self.adapter.sources

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        pairs = self.adapter.pairs  # a damaged adapter is refused before its base is downloaded
        merge = _Merge(self.base, self.adapter)
        for name, tensor, _ in self.adapter.full_weights:
            merge.substitute(name, tensor)
        merge.replace_tokens()
        merge.untie_head()
        merge.apply(pairs)
        return merge.tensors

    @property
    def replaced_embeddings_and_head(self) -> list[str]:
        """Which of the embeddings and the head the adapter holds, whole or in part."""
        # PEFT saves both under a low-rank update too, where they count only if the vocabulary grew.
        grew = self.config != self.base.config
        names = [name for name, _, is_frozen in self.adapter.full_weights if grew or not is_frozen]
        names += [f"{tokens.module}.weight" for tokens in self.adapter.tokens]
        replaced = {
            "embeddings": any(map(_EMBEDDING.search, names)),
            "head": any(name.endswith(_HEAD) for name in names),
        }
        return [part for part, is_replaced in replaced.items() if is_replaced]

    def check_carried(self, model: Model) -> None:
        """A family may leave weights out, such as a vision tower, or a head that the runtime takes to be tied."""
        carried = _stored_at(tuple(model.tensors.values()))
        changed = {name: tensor for name, tensor in self.tensors.items() if tensor is not self.base.tensors.get(name)}
        lost = [name for name, tensor in changed.items() if not _stored_at(tensor) <= carried]
        if any(name.endswith(_HEAD) for name in changed) and not model.tensors.keys() & _HEADS:
            raise UnsupportedError.of(
                "unsupported-adapter",
                self.adapter.repository.name,
                f"it makes the head differ from the embeddings, which llama.cpp ties together in {model.architecture} "
                "models",
                "train the adapter without lm_head and the embeddings",
            )
        if lost:
            warn(
                "left-out",
                self.adapter.repository.name,
                f"{len(lost)} of the adapted weights, such as {lost[0]!r}, are in parts that are left out",
            )


def _stored_at(made: object) -> set[tuple[ByteSource, int]]:
    return {(part.source, part.offset) for part in input_tensors(made) if isinstance(part, Stored)}


def _renames(base: Checkpoint) -> list[Rename]:
    with suppress(GGUFSmithError):  # the conversion says what is wrong with a config
        if isinstance(family := find_family(base, None), Family):
            rules = family.rules(family.read_config(text_config(base.config)))
            # One to a whole tensor's name ties a head to the embedding, and an adapter may change those apart.
            return [rule for rule in rules if isinstance(rule, Rename) and not rule.replacement.endswith(".weight")]
    return []


class _Merge:
    def __init__(self, base: Checkpoint, adapter: Adapter) -> None:
        self.base = base
        self.adapter = adapter
        self.tensors = dict(base.tensors)
        self.renames = _renames(base)
        self.names = BaseNames(base.tensors, self.renames)

    def substitute(self, name: str, tensor: Tensor) -> None:
        if (found := self._find(name)) is None:
            raise self.adapter.mismatch(name, "is not in the base model")
        # Only a vocabulary may change in size. The family checks the embeddings and the head against each other.
        axis = int(name.endswith(_HEAD) or bool(_EMBEDDING.search(name)))
        if (shape := self.tensors.get(found, tensor).shape)[axis:] != tensor.shape[axis:]:
            raise self.adapter.mismatch(name, f"has the shape {tensor.shape}, but the base model's is {shape}")
        self.tensors[found] = tensor

    def replace_tokens(self) -> None:
        """A head that is tied follows the embeddings, unless it has trained rows of its own."""
        trained = {self._find(f"{tokens.module}.weight"): tokens for tokens in self.adapter.tokens}
        embedding, head = next(filter(_EMBEDDING.search, self.tensors), None), self._find(_HEAD) or _HEAD
        if embedding and head in trained:
            self.tensors.setdefault(head, self.tensors[embedding])
        elif embedding in trained and head in self.tensors and self._stores_tied_head():
            trained[head] = trained[embedding]
        for name, tokens in trained.items():
            if name is None or name not in self.tensors:
                raise self.adapter.mismatch(tokens.module, "is not in the base model")
            self.tensors[name] = self._with_rows(name, tokens)

    def _stores_tied_head(self) -> bool:
        """Whether the head that there is, in the base or the adapter, is only a copy of the embeddings."""
        if any(module.endswith("lm_head") for module in self.adapter.settings.modules_to_save):
            return False
        has_own = self._find(_HEAD) in self.base.tensors
        if has_own and isinstance(self.base, Restored):
            return self.base.repeats_embeddings
        return not has_own or bool(text_config(self.base.config).get("tie_word_embeddings"))

    def _with_rows(self, name: str, tokens: TrainableTokens) -> Tensor:
        base = self._decodable(name, self.tensors[name])
        if base.shape[1:] != tokens.rows.shape[1:] or max(tokens.indices, default=0) >= base.row_count:
            raise self.adapter.mismatch(name, f"has trained rows that lie outside the base model's {base.shape}")
        return Replaced(TensorType.F32, base.shape, base, tokens.indices, tokens.rows)

    def untie_head(self) -> None:
        """PEFT adapts the embeddings and a head that is tied to them each by itself."""
        embedding = next(filter(_EMBEDDING.search, self.tensors), None)
        if embedding is None or self._find(_HEAD) in self.tensors:
            return
        adapted = {self._find(f"{pair.module}.weight") for pair in self.adapter.pairs}
        if any(embedding.endswith(f"{module}.weight") for module in self.adapter.settings.modules_to_save):
            self.tensors[_HEAD] = self.base.tensors[embedding]
        elif adapted & {embedding, _HEAD}:
            self.tensors[_HEAD] = self.tensors[embedding]

    def apply(self, pairs: list[LoraPair]) -> None:
        stacked = []
        for pair in pairs:
            if (name := self._find(f"{pair.module}.weight") or "") in self.tensors:
                self.tensors[name] = self._module(name, pair)
            else:
                stacked.append(pair)
                unpack_mxfp4(self.tensors, pair.module)
        experts = Experts(self.adapter, stacked, self.tensors, self.renames, is_input_first(self.base.config))
        for pair in stacked:
            for name, updates in experts.updates(pair).items():
                self.tensors[name] = self._experts(name, updates)

    def _experts(self, name: str, updates: list[Update]) -> Tensor:
        if len((base := self.tensors[name]).shape) == 2:
            return self._add(name, base, *updates)
        outputs = 2 if is_input_first(self.base.config) else 1
        base = views.swapaxes(base, 1, outputs)
        stack = views.stack([self._add(name, matrix(base, 0, n), update) for n, update in enumerate(updates)])
        return views.swapaxes(stack, 1, outputs)

    def _module(self, name: str, pair: LoraPair) -> Tensor:
        base = self.tensors[name]
        update = Update(pair.b, pair.a, self.adapter.settings.scale(pair.module, pair.a.shape[0]), pair.magnitudes)
        if not (pair.is_embedding or is_transposed(self.base.config, name)):
            return self._add(name, base, update)
        if pair.magnitudes is None:
            return self._add(name, base, update.transposed())
        if pair.is_embedding:
            raise UnsupportedError.of(
                "unsupported-adapter", self.adapter.repository.name, "DoRA on the embeddings is not supported", REMEDY
            )
        return views.swapaxes(self._add(name, views.swapaxes(base, 0, -1), update), 0, 1)

    def _add(self, name: str, base: Tensor, update: Update) -> Tensor:
        if base.shape != update.shape:
            raise self.adapter.mismatch(name, f"is updated as {update.shape}, but the base model's is {base.shape}")
        return updated(self._decodable(name, base), update)

    @staticmethod
    def _decodable(name: str, base: Tensor) -> Tensor:
        if not (base.type in FLOATS or base.type.is_quantized):
            raise UnsupportedError.of(
                "unsupported-quantization",
                name,
                "this weight is stored in a way that cannot be decoded, so nothing can be added to it",
                "merge into the unquantized base model",
            )
        return base

    def _find(self, name: str) -> str | None:
        return self.names.find(name) or (_HEAD if name.endswith(_HEAD) else None)
