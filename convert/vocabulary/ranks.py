"""BPE as tiktoken states it: tokens in the order of their rank, with no merges."""

import binascii
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ...formats.gguf.tokens import BYTE_SPELLING
from .checks import damaged
from .pipeline import Pipeline, split_step

# Finding a token's merge takes quadratic time. The longest published tokens have 256 bytes.
MAX_TOKEN_BYTES = 1024


def ranked_pipeline(path: Path, encoded: Iterable[str], patterns: Sequence[str], first_id: int = 0) -> Pipeline:
    """The byte-level BPE that gives tiktoken's ids. `encoded` has each token's bytes in Base64, by rank."""
    ids: dict[str, int] = {}
    for rank, text in enumerate(encoded):
        try:
            token = binascii.a2b_base64(text, strict_mode=True).decode("latin-1").translate(BYTE_SPELLING)
        except ValueError:
            raise damaged(path, f"the token of rank {rank}, {text!r:.40}, is not Base64") from None
        if not 0 < len(token) <= MAX_TOKEN_BYTES or token in ids:
            raise damaged(path, f"the token of rank {rank} is empty, repeated, or over {MAX_TOKEN_BYTES} bytes long")
        ids[token] = first_id + rank
    if sum(len(token) == 1 for token in ids) < 256:
        raise damaged(path, "not every byte has a token")
    merges = [merge for token in ids if (merge := _merge(token, ids))]
    pre_tokenizers = [*map(split_step, patterns), {"type": "ByteLevel", "use_regex": False}]
    return Pipeline(path, "BPE", {"vocab": ids, "merges": merges, "ignore_merges": True}, pre_tokenizers=pre_tokenizers)


def _merge(token: str, ranks: Mapping[str, int]) -> str | None:
    """tiktoken keeps joining the two neighbours that make the lowest rank. The last two that it joins are the merge.

    In a longer text the token is built by the same steps or not at all, so it needs no other merge.
    """
    cuts = [cut for cut in range(1, len(token)) if token[:cut] in ranks and token[cut:] in ranks]
    if len(cuts) < 2:
        return f"{token[: cuts[0]]} {token[cuts[0] :]}" if cuts else None
    never = 1 << 62
    parts = list(token)
    joined = [ranks.get(token[start : start + 2], never) for start in range(len(token) - 1)]
    while len(parts) > 2 and (lowest := min(joined)) != never:
        at = joined.index(lowest)
        parts[at] += parts.pop(at + 1)
        del joined[at]
        if at:
            joined[at - 1] = ranks.get(parts[at - 1] + parts[at], never)
        if at < len(joined):
            joined[at] = ranks.get(parts[at] + parts[at + 1], never)
    return " ".join(parts) if len(parts) == 2 else None
