"""tiktoken's file, as in Kimi: a line for each token, with its bytes in Base64 and its rank."""

import ast
import re
import warnings
from pathlib import Path

from ...formats.text import read_text, refuse_placeholder
from ...quant.errors import UnsupportedError, warn
from .checks import damaged
from .pipeline import Pipeline
from .pre_tokenizers import PRE_TOKENIZERS
from .ranks import ranked_pipeline
from .settings import TokenizerConfig
from .table import AddedToken

_FIRST_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*[A-Za-z0-9+/]{2}==[ \t]+[0-9]+\s")
_KIMI_RESERVED_TOKENS = 256
_MAX_CODE_BYTES = 1 << 18


def is_tiktoken(path: Path) -> bool:
    """Llama 3 and GLM-4 call theirs tokenizer.model, like SentencePiece's."""
    with path.open("rb") as file:
        head = file.read(64)
    return "tiktoken" in path.name or bool(_FIRST_LINE.match(head))


def read_tiktoken(path: Path, settings: TokenizerConfig, pre: str | None, size: int) -> Pipeline:
    """The pre-tokenizer's regex is in the model's code, and the special tokens in tokenizer_config.json."""
    encoded = _by_rank(path)
    is_kimi = settings.family == "tiktoken" or settings.model_type.startswith("kimi")
    patterns = _patterns_in_code(path.parent) or (PRE_TOKENIZERS["kimi-k2"].splits if is_kimi else ())
    if not (patterns or pre):
        raise UnsupportedError.of(
            "unknown-pre-tokenizer",
            path,
            "this file names no pre-tokenizer, nor does a pat_str in a tokenization_*.py beside it",
            "add the model's tokenizer.json, or pass --pre-tokenizer NAME",
        )
    pipeline = ranked_pipeline(path, encoded, patterns)
    first_special = min(settings.added, default=None)
    if first_special is None:
        warn(
            "special-token",
            path,
            "no special tokens are listed, so the GGUF will have none",
            "list them as added_tokens_decoder in tokenizer_config.json",
        )
    elif first_special < len(encoded):
        raise damaged(settings.path, f"an added token has the id {first_special}, which {path.name} gives to another")
    elif is_kimi and first_special > len(encoded):
        raise damaged(path, f"it is cut short at {len(encoded)} tokens: the added ones start at {first_special}")
    if is_kimi:
        reserved = range(len(encoded), min(len(encoded) + _KIMI_RESERVED_TOKENS, size))
        pipeline.added = {index: AddedToken(f"<|reserved_token_{index}|>", special=True) for index in reserved}
    pipeline.added |= settings.added
    return pipeline


def _by_rank(path: Path) -> list[str]:
    text = read_text(path)
    refuse_placeholder(path, text[:64].encode())
    ranked = {}
    for number, line in enumerate(text.split("\n"), 1):
        match line.split():
            case []:
                pass
            case [token, rank] if rank.isdecimal() and len(rank) < 10 and int(rank) not in ranked:
                ranked[int(rank)] = token
            case _:
                raise damaged(path, f"line {number} is not a token in Base64 with a rank of its own: {line!r:.40}")
    try:
        return [ranked[rank] for rank in range(len(ranked))]
    except KeyError as error:
        raise damaged(path, f"no token has the rank {error}") from None


def _patterns_in_code(folder: Path) -> tuple[str, ...]:
    """The literal that the tokenizer's code assigns to pat_str. The code is only parsed."""
    for path in sorted(folder.glob("tokenization_*.py")):
        if path.stat().st_size > _MAX_CODE_BYTES:
            continue
        try:
            with warnings.catch_warnings(action="ignore"):  # of the code's own escape sequences
                tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise damaged(path, "this is not Python") from None
        for node in ast.walk(tree):
            match node:
                case ast.Assign(targets=[ast.Name(id=name) | ast.Attribute(attr=name)], value=value):
                    if name.lower() == "pat_str" and (pattern := _literal(value)):
                        return (pattern,)
    return ()


def _literal(node: ast.expr) -> str:
    """A string, or a list of strings that are joined."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Call(func=ast.Attribute(value=glue, attr="join"), args=[ast.List(elts=parts) | ast.Tuple(elts=parts)]):
            texts = [_literal(part) for part in parts]
            return _literal(glue).join(texts) if all(texts) else ""
    return ""
