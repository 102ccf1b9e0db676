"""Removes whole layers from a GGUF model."""

from collections.abc import Collection, Iterable

import numpy as np

from ..architectures.layers import RECURRENT_LAYERS, WINDOW_PATTERN, Cycle
from ..architectures.records import hparams_of
from ..architectures.roles import layer_of
from ..formats.metadata import Metadata, Value, whole_number
from ..formats.model import Model
from ..quant.errors import OptionError, UnsupportedError, warn

_OPTION = "--prune-layers"
# Keys are given without the architecture's prefix. They mean the same in every architecture.
_FIRST_LAYERS = ("leading_dense_block_count", "hash_layer_count")
_MTP_LAYERS, _SHARED_KV_LAYERS = "nextn_predict_layers", "attention.shared_kv_layers"
_LAYER_NUMBERS = (
    "attention.indexer.source_layers",
    "attention.indexer.candidate_source_layer",
    "attention.kv_source_layers",
    "attention.kv_source_map",
    "ple.layers",
)
_NOT_BY_LAYER = ("sections", "target_layers", "source_layers", ".ple.", ".engram.", ".classifier.")
_RIGID = ("hrm.layers_per_stack", "loop.start", "mudd.tap_indices")
_EXPERT_OFFSETS = {"interleave_moe_layer_step": -1, "moe_every_n_layers": 1}


def renumber(names: Iterable[str], pruned: Collection[int]) -> dict[str, str]:
    """The new name of every tensor that stays."""
    layers = {name: layer_of(name) for name in names}
    present = {layer for layer in layers.values() if layer is not None}
    if absent := set(pruned) - present:
        cause = f"cannot prune layer {min(absent)}: the model has {len(present)} layers, counted from 0"
        raise OptionError.of("bad-option", _OPTION, cause)
    if pruned and present == set(pruned):
        raise OptionError.of("bad-option", _OPTION, "cannot prune every layer")
    numbers = {layer: layer - sum(gone < layer for gone in pruned) for layer in present}
    return {
        name: name if layer is None else name.replace(f"blk.{layer}.", f"blk.{numbers[layer]}.", 1)
        for name, layer in layers.items()
        if layer not in pruned
    }


def changed_metadata(model: Model, pruned: Collection[int]) -> Metadata:
    """The keys that count or list layers, such that every layer that stays is run as it was before."""
    if not pruned:
        return {}
    pruning = _Pruning(model, pruned)
    if pruning.count <= max(pruned):
        return {}
    pruning.refuse_rigid()
    pruning.follow_counts()
    pruning.follow_lists()
    pruning.follow_cycles()
    pruning.follow_depth()
    return pruning.changed


class _Pruning:
    def __init__(self, model: Model, pruned: Collection[int]) -> None:
        self.model, self.hparams, self.pruned = model, hparams_of(model), frozenset(pruned)
        self.architecture = self.hparams.architecture
        self.changed: Metadata = {}
        self.count = self._number("block_count")
        self.depth = self.count - max(self._number(_MTP_LAYERS), 0)
        """The layers before the MTP ones."""

    def refuse_rigid(self) -> None:
        if self.count > len(self.model.tensors):
            raise self._refusal(f"its block_count of {self.count} is more than it has tensors")
        if not self._kept(self.depth):
            raise OptionError.of("bad-option", _OPTION, "cannot prune every layer but the MTP layers")
        if "per_layer_model_proj.weight" in self.model.tensors:
            raise self._refusal("its per-layer embeddings hold all layers in one tensor")
        for key in _RIGID:
            if self._get(key) is not None:
                raise self._refusal(f"its {key} ties its layers to one another")
        # The last two layers with a cache of their own lend it to all that follow.
        own = self.count - self._number(_SHARED_KV_LAYERS)
        if any(layer >= own for layer in self._kept(self.count)) and (lent := self.pruned & {own - 2, own - 1}):
            raise self._refusal(f"later layers use the KV cache of layer {min(lent)}")

    def follow_counts(self) -> None:
        self._set("block_count", len(self._kept(self.count)))
        for key in _FIRST_LAYERS:
            if first := self._number(key):
                self._set(key, len(self._kept(min(first, self.count))))
        for key in _MTP_LAYERS, _SHARED_KV_LAYERS:
            if last := self._number(key):
                self._set(key, last - sum(layer >= self.count - last for layer in self.pruned))

    def follow_lists(self) -> None:
        for key, value in self.model.metadata.items():
            ours = key.startswith((f"{self.architecture.name}.", "xielu."))
            if ours and isinstance(value, np.ndarray | list) and not any(part in key for part in _NOT_BY_LAYER):
                # This one may also cover MTP layers that the file lacks.
                longer = key.endswith(".compress_ratios") and len(value) > self.count
                if longer or len(value) in (self.count, self.depth):
                    kept = self._kept(len(value))
                    self.changed[key] = [value[n] for n in kept] if isinstance(value, list) else value[kept]
        for key in _LAYER_NUMBERS:
            stated = self.changed.get(f"{self.architecture.name}.{key}", self._get(key))
            if stated is not None and (layers := np.asarray(stated)).dtype.kind in "iu":
                if named := self.pruned.intersection(layers.ravel().tolist()):
                    raise self._refusal(f"its {key} names layer {min(named)}")
                moves = np.searchsorted(sorted(self.pruned), layers) * (layers < self.count)
                moved = (layers - moves).astype(layers.dtype)[()]
                self._set(key, int(moved) if isinstance(stated, int) else moved)

    def follow_cycles(self) -> None:
        windows, recurrence = self.architecture.windows, self.architecture.recurrence
        # A default that holds at one depth only does not outlive the pruning.
        default = windows.default if windows and not windows.only_at_depth else 0
        is_windowed = bool(self._number("attention.sliding_window", default))
        if is_windowed and windows and windows.period > 1:
            self._restate(WINDOW_PATTERN, windows.full_attention, as_list=WINDOW_PATTERN)
        interval = Cycle(recurrence.interval if recurrence else 0)
        self._restate("full_attention_interval", interval, as_list=RECURRENT_LAYERS)

        pruning = self.architecture.pruning
        if pruning.without_rope and (is_windowed or not pruning.rope_unless_windowed):
            self._require_in_step(pruning.without_rope, "has no RoPE")
        for key, offset in _EXPERT_OFFSETS.items():
            if (period := self._number(key)) > 1:
                self._require_in_step(Cycle(period, offset), "has experts")
        period = self._number("rescale_every_n_layers")
        if period and any(old // period != new // period for new, old in enumerate(self._kept(self.count))):
            raise self._refusal(f"its weights are halved every {period} layers", "only its last layers can go")

    def follow_depth(self) -> None:
        depth = len(self._kept(self.depth))
        setting, depths = self.architecture.pruning.by_depth or ("", ())
        if depth != self.depth and (depth in depths or self.depth in depths):
            cause = (
                f"llama.cpp chooses the {setting} of a {self.architecture.name} model by its number of layers, "
                f"and with {depth} in place of {self.depth} it will choose wrongly"
            )
            warn("runtime-differs", "", cause)
        for key, value in self.architecture.pruning.restate(self.hparams, depth).items():
            self._set(key, value)

    def _restate(self, key: str, usual: Cycle, *, as_list: str) -> None:
        """States another period if one fits, since every llama.cpp reads that; and otherwise lists the layers."""
        cycle = usual._replace(period=self._number(key, usual.period))
        if isinstance(self._get(as_list), np.ndarray) or cycle.period < 1:
            return
        marks = cycle.marks(self._kept(self.depth))
        # The first marked layer after the offset gives the only other period that can fit.
        other = [*marks, True].index(True, cycle.offset + 1) - cycle.offset
        for period in cycle.period, other:
            if cycle._replace(period=period).marks(range(len(marks))) == marks:
                if period != cycle.period:
                    self._set(key, period)
                return
        mtp_layers = len(self._kept(self.count)) - len(marks)
        self._set(as_list, ~np.array(marks + [True] * mtp_layers))
        cause = (
            f"the layers that stay no longer repeat in runs of {cycle.period}, so {as_list} now lists them; "
            "an older llama.cpp, such as build 9222, ignores that list, and fails or runs the file wrongly"
        )
        warn("runtime-differs", "", cause, f"to avoid that, prune {cycle.period} adjacent layers at a time")

    def _require_in_step(self, cycle: Cycle, trait: str) -> None:
        kept = self._kept(self.depth)
        if cycle.marks(kept) != cycle.marks(range(len(kept))):
            raise self._refusal(
                f"one layer in {cycle.period} {trait}, and llama.cpp finds it by its number",
                f"prune {cycle.period} adjacent layers at a time, or the last ones",
            )

    def _kept(self, stop: int) -> list[int]:
        return [layer for layer in range(stop) if layer not in self.pruned]

    def _get(self, key: str) -> "Value | None":
        return self.model.metadata.get(f"{self.architecture.name}.{key}")

    def _number(self, key: str, default: int = 0) -> int:
        return whole_number(self.model.metadata, f"{self.architecture.name}.{key}", default)

    def _set(self, key: str, value: Value) -> None:
        self.changed[f"{self.architecture.name}.{key}"] = value

    def _refusal(self, cause: str, remedy: str = "") -> UnsupportedError:
        cause = f"cannot prune these layers of a {self.architecture.name} model: {cause}"
        return UnsupportedError.of("unsupported-config", _OPTION, cause, remedy)
