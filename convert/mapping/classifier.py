"""Sequence classifiers, of which a cross-encoder is one with a single label. llama.cpp runs them by rank pooling."""

from dataclasses import dataclass
from typing import Any

from ...architectures.tokenizers.pre_tokenizers import OLDER_BUILD
from ...formats.checkpoint import Checkpoint
from ...formats.gguf.keys import ADD_EOS, ADD_SEP, MODEL, SEGMENT_COUNT
from ...formats.metadata import Metadata, whole_number
from ...quant.errors import warn
from . import heads
from .config import TextConfig
from .header import Header, Settings
from .pooling import read_modules
from .reranking import HEAD, LABELS, RANK_POOLING

_MAX_LABELS = 1 << 16


@dataclass(frozen=True, kw_only=True)
class ClassifierConfig(TextConfig):
    """The config of a model that may be a classifier."""

    architectures: list[str] | None = None
    id2label: dict[str, Any] | None = None
    num_labels: int = 2

    @property
    def is_classifier(self) -> bool:
        return any(name.endswith("ForSequenceClassification") for name in self.architectures or ())

    @property
    def labels(self) -> list[str]:
        self.require_positive("num_labels")
        self.require_at_most("num_labels", _MAX_LABELS)
        names = self.id2label or {}
        return [str(names.get(str(index), f"LABEL_{index}")) for index in range(len(names) or self.num_labels)]


def encoder_head(checkpoint: Checkpoint, config: TextConfig, keys: Metadata, vocabulary: Metadata) -> heads.Head:
    """For the encoders in which llama.cpp has `cls` and `cls.output`. It gives each label's logit."""
    if not (isinstance(config, ClassifierConfig) and config.is_classifier):
        return heads.plain(checkpoint, config, keys, vocabulary)
    if "Pooling" in read_modules(checkpoint.folder):  # an embedder, whatever class it names
        return heads.Head({}, {}, lambda tensors: {n: t for n, t in tensors.items() if not n.startswith("cls.")})
    if len(labels := config.labels) > 1:
        cause = f"llama.cpp gives the logit of each label, and reranks by that of the first, {labels[0]!r:.60}"
        warn("runtime-differs", "id2label", cause)
    if whole_number(vocabulary, SEGMENT_COUNT) > 1:
        cause = "llama.cpp gives every token type 0, also in the second text of a pair, so the scores of pairs differ"
        warn("runtime-differs", "type_vocab_size", cause)
    # llama-server ends both texts of a pair with EOS, or with the separator where, as in WordPiece, there is none.
    pair: Metadata = {ADD_EOS: True, ADD_SEP: False} if vocabulary.get(MODEL) == "bert" else {}
    return heads.Head({"pooling_type": RANK_POOLING, LABELS: labels}, pair, lambda tensors: tensors)


def warn_of_older_build(setting: str) -> None:
    cause = f"llama.cpp {OLDER_BUILD} cannot follow this setting, and loads the file but computes something else"
    warn("runtime-differs", setting, cause, "run it in a current build")


def restore(file: Header, class_name: str) -> Settings:
    if HEAD not in file.tensors:
        return {}
    labels = {str(index): label for index, label in enumerate(file.get(LABELS, list, ["LABEL_0"]))}
    return {"architectures": [class_name], "id2label": labels}
