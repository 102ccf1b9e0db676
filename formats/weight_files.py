"""Chooses the files that hold a checkpoint's weights, among all that its folder has."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import NamedTuple, TypeAlias

from ..quant.errors import FormatError, warn
from .locations import Repository
from .text import read_json

Contents: TypeAlias = dict[str, list[str]]
"""Weight files, each with the tensors that an index takes from it. With no index, none are listed and all are taken."""

SUFFIXES = (".safetensors", ".bin", ".pth", ".pt")
_INDEX = ".index.json"
_SHARD = re.compile(r"(?P<stem>.+)-(?P<number>\d{1,6})-of-(?P<total>\d{1,6})(?P<suffix>\.\w+)")
# What trainers and other runtimes leave beside the weights, under the same suffixes.
_NOT_WEIGHTS = re.compile(
    r"(training_args|optimizer|scheduler|scaler|rng_state|random_states|openvino_|ggml-).*|.*_optim_states\.pt"
)


class _ShardSet(NamedTuple):
    """The shards that one `save_pretrained` wrote, by number. A file with no number is shard 1 of 1."""

    total: int
    shards: dict[int, str]

    @property
    def first(self) -> str:
        return self.shards[min(self.shards)]

    @property
    def missing(self) -> int | None:
        """The first number that is absent. A few saves count from 0."""
        start = int(0 not in self.shards)
        absent = next(number for number in count(start) if number not in self.shards)
        return absent if absent - start < self.total else None


@dataclass(frozen=True)
class WeightFiles:
    repository: Repository
    usual_names: Sequence[str]
    """In order of preference. Each may instead be the stem of an index."""

    def by_default(self) -> Contents:
        """What transformers would load. Where that is nothing, the only weights that there are."""
        for usual in self.usual_names:
            if usual in self._present:
                self._warn_of_shards(usual)
                return {usual: []}
            if usual + _INDEX in self._present:
                return self.from_index_or_file(usual + _INDEX)
        return self._complete(self._only_shard_set())

    def from_index_or_file(self, filename: str) -> Contents:
        """One file of weights, or the shards of an index."""
        if filename not in self._present:
            raise FormatError.of(
                "not-found",
                self.repository.name,
                f"lacks {filename!r:.200}, which config.json names as the weights",
                "download that file, or remove transformers_weights from config.json",
            )
        if not filename.endswith(_INDEX):
            return {filename: []}
        shards = self._read_index(filename)
        if missing := sorted(shards.keys() - self._present):
            more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
            raise FormatError.of(
                "not-found",
                self.repository.name,
                f"the index names the shard {missing[0]!r}{more}, which the folder lacks",
                "finish the download with `hf download`",
            )
        return shards

    def with_its_shards(self, filename: str) -> Contents:
        """A file that the user named, and the shards that were saved with it."""
        for index in (usual + _INDEX for usual in self.usual_names):
            if index in self._present and filename in self._read_index(index):
                return self.from_index_or_file(index)
        save = next((save for save in _shard_sets(self._present) if filename in save.shards.values()), None)
        return self._complete(save) if save else {filename: []}

    @cached_property
    def _present(self) -> set[str]:
        return set(self.repository.filenames())

    def _read_index(self, filename: str) -> Contents:
        places = read_json(path := self.repository.folder / filename).get("weight_map")
        if not (places and isinstance(places, dict) and all(isinstance(shard, str) for shard in places.values())):
            raise FormatError.of(
                "damaged-file", path, "has no weight_map from tensor names to file names", "download it again"
            )
        shards: Contents = {}
        for name, shard in places.items():
            shards.setdefault(shard, []).append(name)
        return shards

    def _warn_of_shards(self, single: str) -> None:
        stem, _, suffix = single.rpartition(".")
        shards = [name for name in self._present if name.startswith(stem) and name.endswith(suffix)]
        shards = sorted(filter(_SHARD.fullmatch, shards))
        if shards or single + _INDEX in self._present:
            warn(
                "ambiguous-input",
                self.repository.name,
                f"reading {single}, as transformers does, and not the shards of another save "
                f"({shards[0] if shards else single + _INDEX})",
                "to convert those, give one of them as the source",
            )

    def _only_shard_set(self) -> _ShardSet:
        saves = _shard_sets([name for name in self._present if "/" not in name and not _NOT_WEIGHTS.fullmatch(name)])
        saves = [save for save in saves if save.first.endswith(SUFFIXES[0])] or saves
        stems = tuple(usual.rpartition(".")[0] for usual in self.usual_names)
        saves = [save for save in saves if _SHARD.fullmatch(save.first) and save.first.startswith(stems)] or saves
        if not saves:
            remedy = "download them with `hf download`"
            if "zero_to_fp32.py" in self._present:
                remedy = "gather DeepSpeed ZeRO's partitions with the folder's zero_to_fp32.py"
            raise FormatError.of("not-found", self.repository.name, f"no weights ({', '.join(SUFFIXES)})", remedy)
        if len(saves) > 1:
            raise FormatError.of(
                "ambiguous-input",
                self.repository.name,
                f"several weight files ({', '.join(save.first for save in saves[:3])}) and no index",
                "name one file, or download the .index.json",
            )
        return saves[0]

    def _complete(self, save: _ShardSet) -> Contents:
        if save.missing is not None:
            raise FormatError.of(
                "not-found",
                self.repository.name,
                f"has {save.first}, but lacks shard {save.missing} of {save.total}",
                "finish the download with `hf download`",
            )
        return {name: [] for name in save.shards.values()}


def _shard_sets(filenames: Collection[str]) -> list[_ShardSet]:
    found: dict[tuple[str, str, int], dict[int, str]] = defaultdict(dict)
    for name in sorted(name for name in filenames if name.endswith(SUFFIXES)):
        if shard := _SHARD.fullmatch(name):
            found[shard["stem"], shard["suffix"], int(shard["total"])][int(shard["number"])] = name
        else:
            found[name, "", 1][1] = name
    return [_ShardSet(total, shards) for (_, _, total), shards in found.items()]
