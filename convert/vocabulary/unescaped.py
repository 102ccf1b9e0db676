"""BPE over characters as they are, with neither bytes nor ▁: llama.cpp's pre-tokenizers "soprano" and "whitespace"."""

from ...formats.gguf import keys
from .checks import differs, optional
from .pipeline import Pipeline, Step, report_normalizers, take
from .pre_tokenizers import DIGIT
from .recognise import splits_of
from .table import SPACE, Vocabulary, by_id

LOWERCASE: Step = {"type": "Lowercase"}
COLLAPSE_SPACES: Step = {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "}
WHITESPACE_SPLIT: Step = {"type": "WhitespaceSplit"}
SOPRANO_SPLITS = (DIGIT, r"\s+|[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s]+")
_SOPRANO_BY_WORDS = (DIGIT, r"\s+|\w+|[^\w\s]+")


def unescaped_name(pipeline: Pipeline) -> str:
    """The name that splits text as this tokenizer does, if either does."""
    if any(step.get("content") == SPACE for step in pipeline.normalizers):
        return ""
    if pipeline.pre_tokenizers in ([WHITESPACE_SPLIT], [{"type": "Whitespace"}]):
        return "whitespace"
    return "soprano" if splits_of(pipeline.pre_tokenizers) in (SOPRANO_SPLITS, _SOPRANO_BY_WORDS) else ""


def read_unescaped(pipeline: Pipeline, name: str) -> Vocabulary:
    path, ids = pipeline.path, pipeline.ids()
    vocabulary = Vocabulary(path, "gpt2", by_id(ids, path))
    vocabulary.extra = {keys.PRE: name, keys.MERGES: pipeline.merges().lines}
    unknown = optional(pipeline.model.get("unk_token"), "", path, "model.unk_token")
    if unknown in ids:
        vocabulary.roles["unk"] = ids[unknown]
    lowercases = bool(take(pipeline.normalizers, "Lowercase"))
    if name == "whitespace":
        vocabulary.model, vocabulary.extra[keys.LOWERCASE] = "whitespace", lowercases
        departures = {
            "splits the text at white space only": pipeline.pre_tokenizers != [WHITESPACE_SPLIT],
            "leaves out a character that has no token": unknown in ids,
        }
    else:
        departures = {
            "lowercases the text": not lowercases,
            "makes one space of each run of white space": not take(
                pipeline.normalizers, COLLAPSE_SPACES["type"], **COLLAPSE_SPACES
            ),
            "splits words at combining marks": splits_of(pipeline.pre_tokenizers) == _SOPRANO_BY_WORDS,
            "needs an unknown token, and gives one for each character that has no token": (
                unknown not in ids or pipeline.option("fuse_unk")
            ),
        }
    for departure in filter(departures.get, departures):
        differs(path, departure)
    report_normalizers(pipeline)
    return vocabulary
