"""Whisper's vocabulary. A file holds the text tokens only: whisper.cpp works out the rest from the embedding's size."""

from pathlib import Path

from ....formats.text import read_json
from ....quant.errors import FormatError, UnsupportedError
from ...vocabulary.checks import damaged
from ...vocabulary.pipeline import read_pipeline
from ...vocabulary.settings import read_settings
from ...vocabulary.table import by_id

_ENGLISH_SIZE, _ENGLISH_END = 51_864, 50_256
# English only, 99 languages, and 100. whisper.cpp has names for no more.
_SIZES = range(_ENGLISH_SIZE, _ENGLISH_SIZE + 3)
_TIMESTAMPS = 1501

# Byte-level BPE spells a visible byte as itself, and numbers the others from U+0100.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + number): byte for number, byte in enumerate(sorted({*range(0x100)} - {*_VISIBLE}))
}


def read_tokens(place: Path, size: int) -> list[str]:
    """The bytes of each text token, as strings with surrogate escapes. `place` is a tokenizer's file or folder."""
    if size not in _SIZES:
        raise UnsupportedError.of(
            "unsupported-config",
            "config.json",
            f"vocab_size is {size:,}, but whisper.cpp finds the special tokens by that size, so it runs only "
            f"Whisper's own {_SIZES[0]:,} to {_SIZES[-1]:,}",
            "fine-tune without adding tokens",
        )
    path, ids = _read_ids(place)
    end = _ENGLISH_END + (size > _ENGLISH_SIZE)
    for token, index in {"<|endoftext|>": end, "<|notimestamps|>": size - _TIMESTAMPS - 1}.items():
        if ids.get(token, index) != index:
            raise UnsupportedError.of(
                "bad-tokenizer",
                path,
                f"{token} has the id {ids[token]!r:.20}, where whisper.cpp expects {index} for {size:,} tokens",
                "give the model's own tokenizer with --tokenizer",
            )
    if len(tokens := by_id(ids, path)[:end]) < end:
        raise damaged(path, f"it has {len(tokens):,} tokens, and the model {end:,} of text")
    try:
        return [bytes(map(_BYTES.__getitem__, token)).decode("utf-8", "surrogateescape") for token in tokens]
    except KeyError as error:
        raise damaged(path, f"a token holds {error}, which stands for no byte") from None


def _read_ids(place: Path) -> tuple[Path, dict[str, int]]:
    candidates = [place] if place.is_file() else [place / "vocab.json", place / "tokenizer.json"]
    if not (path := next(filter(Path.exists, candidates), None)):
        raise FormatError.of(
            "bad-tokenizer", place, "no vocab.json or tokenizer.json", "name the base model's folder with --tokenizer"
        )
    if path.name == "vocab.json":
        ids, added = read_json(path), read_settings(path.parent, {}).added
    else:
        pipeline = read_pipeline(path)
        ids, added = pipeline.ids(), pipeline.added
    return path, ids | {token.text: index for index, token in added.items()}
