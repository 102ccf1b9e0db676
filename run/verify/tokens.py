"""The `tokens` check: both sides give the same ids for the same text."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context
from warnings import catch_warnings

from ...convert.vocabulary import read_vocabulary
from ...formats.gguf import keys
from ...formats.metadata import plain
from ...quant.errors import GGUFSmithError, note
from .check import Check, Edits, failed
from .runtime import Runtime
from .samples import DELICATE_TEXTS, TEXTS
from .server import RefusedError, Server, ServerError
from .source import Source

NAME = "tokens"
_MOST_ADDED_TOKENS = 512
# The keys that change how llama.cpp splits a text, and that one edit can set.
_SPLITTING = keys.PRE, keys.ADD_SPACE_PREFIX, keys.SQUEEZE_SPACES, keys.LOWERCASE, keys.STRIP_ACCENTS


def check_tokens(runtime: Runtime, source: Source) -> Check:
    added = [token.content for token in source.added_tokens.values()][:_MOST_ADDED_TOKENS]
    # An added token that is plain text, such as a run of spaces, is cut out as each side sees fit.
    markers = [text for text in added if text in source.special_tokens.values() or text.startswith(("<", "["))]
    strict, delicate = [*TEXTS, *markers], [*DELICATE_TEXTS, *(f"a {text} b{text}c" for text in markers[:4])]
    texts = [*strict, *delicate]
    try:
        with runtime.serve_without_chat() as server:
            differing = _differing(server, source, texts)
            # What becomes of spaces at the very end is llama.cpp's own choice.
            grave = _differing(server, source, [text.rstrip() for text in differing if text in strict])
            example = _example(server, source, (grave or differing)[0]) if differing else ""
            frame, frame_edits = _frame_fault(server, source)
    except ServerError as error:
        if runtime.has_odd_pre and "pre-tokenizer" in error.log:
            return failed(NAME, f"{error}.", runtime.file, _splitting_edits(runtime, source))
        raise
    edits = _edits_that_help(runtime, source, texts, len(differing)) if differing else {}
    faults = [frame] if frame else []
    if edits or grave:
        stated = ", ".join(f"{key} is {runtime.model.metadata.get(key, 'not set')}" for key in edits)
        cause = stated or _vocabulary_fault(runtime, source) or "llama.cpp cannot split text as this tokenizer does"
        faults.append(f"{len(differing)} of {len(texts)} texts get other ids: {example}. Likely cause: {cause}.")
    if faults:
        return failed(NAME, " ".join(faults), runtime.file, {**frame_edits, **edits})
    if differing:
        note("tokenizer-differs", runtime.file, f"{example}, and no key of the file changes that")
    return Check(NAME, "pass", f"{len(texts) - len(differing)} of {len(texts)} texts get the same ids")


def _differing(server: Server, source: Source, texts: Sequence[str]) -> list[str]:
    return [text for text in texts if _ids(server, text) != source.encode(text)]


def _ids(server: Server, text: str) -> list[int] | None:
    try:
        return server.tokenize(text)
    except RefusedError:  # as for a character that has no token
        return None


def _example(server: Server, source: Source, text: str) -> str:
    text = _shrunk(text, lambda part: bool(_differing(server, source, [part])))
    theirs = "an error" if (ids := _ids(server, text)) is None else source.spell(ids)
    return f"{text!r} is {source.spell(source.encode(text))} in the source, but {theirs} in llama.cpp"


def _shrunk(text: str, still_differs: Callable[[str], bool]) -> str:
    """Cuts ever smaller pieces off both ends."""
    step = len(text) // 2
    while step:
        shorter = next((part for part in (text[step:], text[:-step]) if part and still_differs(part)), None)
        text, step = (text, step // 2) if shorter is None else (shorter, step)
    return text


def _frame_fault(server: Server, source: Source) -> tuple[str, Edits]:
    """Compares the tokens that each side puts before and after a text."""
    ours = _frame(source.encode("a"), source.encode("a", framed=True))
    theirs = _frame(server.tokenize("a"), server.tokenize("a", framed=True))
    faults: list[str] = []
    edits: dict[str, bool | int] = {}
    ends = ("before", "bos", keys.ADD_BOS), ("after", "eos", keys.ADD_EOS)
    for (side, role, flag), wanted, given in zip(ends, ours, theirs, strict=True):
        if wanted == given:
            continue
        fault = f"puts {source.spell(wanted)} {side} a text, and llama.cpp {source.spell(given)}"
        if len(wanted) > 1:
            note("tokenizer-differs", "", f"the source {fault}, since a GGUF can add only one token there")
            continue
        kind = "wrong" if wanted and given else "missing" if wanted else "extra"
        faults.append(f"The {role.upper()} token is {kind}: the source {fault}.")
        edits |= {flag: bool(wanted)} | ({keys.TOKEN_IDS[role]: wanted[0]} if wanted else {})
    return " ".join(faults), edits


def _frame(bare: list[int], framed: list[int]) -> tuple[list[int], list[int]]:
    start = next((at for at in range(len(framed)) if framed[at : at + len(bare)] == bare), 0)
    return framed[:start], framed[start + len(bare) :]


def _edits_that_help(runtime: Runtime, source: Source, texts: Sequence[str], differing: int) -> Edits:
    if edits := _splitting_edits(runtime, source):
        with runtime.serve_without_chat(overrides=edits) as server:
            if len(_differing(server, source, texts)) < differing:
                return edits
    return {}


def _splitting_edits(runtime: Runtime, source: Source) -> Edits:
    """Where the file's keys are not those that we would write. They are only a guess, and decide nothing untried."""
    # In an empty context, what converting would warn of reaches no listener.
    with suppress(GGUFSmithError), catch_warnings(action="ignore"):
        size = max(len(_vocabulary(runtime)), len(source.tokenizer))
        ours = Context().run(read_vocabulary, source.folder, size=size, config=source.stated)
        wanted = {key: value for key in _SPLITTING if isinstance(value := ours.get(key), str | bool)}
        return {key: value for key, value in wanted.items() if runtime.model.metadata.get(key) != value}
    return {}


def _vocabulary_fault(runtime: Runtime, source: Source) -> str:
    tokens, types = _vocabulary(runtime), plain(runtime.model.metadata.get(keys.TYPES, []))
    for index, text in source.special_tokens.items():
        if tokens[index : index + 1] != [text]:
            return f"the file's vocabulary is another: its token {index} is not {text!r}"
        if isinstance(types, list) and types[index : index + 1] == [keys.NORMAL]:
            return f"{keys.TYPES} marks the special token {text!r} as normal"
    return ""


def _vocabulary(runtime: Runtime) -> list[str]:
    return tokens if isinstance(tokens := runtime.model.metadata.get(keys.TOKENS), list) else []
