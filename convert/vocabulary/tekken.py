"""Mistral's tekken.json: special tokens first, then a tiktoken vocabulary."""

from pathlib import Path
from typing import Any

from ...formats.text import read_json
from .checks import damaged, expect
from .pipeline import Pipeline
from .ranks import ranked_pipeline
from .table import AddedToken, PostProcessor

# Files up to version 7 leave their special tokens to mistral-common.
_EARLY_VERSIONS = ("v1", "v2", "v3", "v7")
_EARLY_SPECIALS = """
    <unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG]
    <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]
"""
_ROLES = {"unk": "<unk>", "bos": "<s>", "eos": "</s>", "pad": "<pad>"}
_MAX_SPECIALS = 1 << 16


def read_tekken(path: Path) -> Pipeline:
    document = read_json(path)
    config = expect(document.get("config"), dict, path, "config")
    size, first_id = (
        expect(config.get(key), int, path, f"config.{key}")
        for key in ("default_vocab_size", "default_num_special_tokens")
    )
    entries = expect(document.get("vocab"), list, path, "vocab")
    early = document.get("special_tokens") is None and config.get("version") in _EARLY_VERSIONS
    specials = _EARLY_SPECIALS.split() if early else _by_rank(document.get("special_tokens"), "token_str", path)
    if not len(specials) <= first_id <= min(size, _MAX_SPECIALS) or size > first_id + len(entries):
        raise damaged(
            path,
            f"config counts {size} tokens, {first_id} of them special, but the file lists {len(specials)} special "
            f"tokens and {len(entries)} others",
        )
    # The file holds more tokens than the model uses.
    encoded = _by_rank(entries[: size - first_id], "token_bytes", path)
    pipeline = ranked_pipeline(path, encoded, [expect(config.get("pattern"), str, path, "config.pattern")], first_id)
    specials += [f"<SPECIAL_{index}>" for index in range(len(specials), first_id)]
    pipeline.added = {index: AddedToken(text, special=True) for index, text in enumerate(specials)}
    pipeline.roles = {role: specials.index(text) for role, text in _ROLES.items() if text in specials}
    pipeline.post_processor = PostProcessor((pipeline.roles["bos"],) if "bos" in pipeline.roles else ())
    return pipeline


def _by_rank(entries: Any, field: str, path: Path) -> list[str]:
    name = "vocab" if field == "token_bytes" else "special_tokens"
    texts = []
    for rank, entry in enumerate(expect(entries, list, path, name)):
        if expect(entry, dict, path, f"an entry of {name}").get("rank") != rank:
            raise damaged(path, f"entry {rank} of {name} has the rank {entry.get('rank')!r:.40}")
        texts.append(expect(entry.get(field), str, path, field))
    return texts
