"""The tokenizer, its special tokens and its chat templates."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ...architectures.architecture import LLAMA_CPP_BUILD
from ...architectures.records import architecture_of, hparams_of
from ...architectures.tokenizers import kinds
from ...architectures.tokenizers.chat_templates import MAX_TEMPLATE_CHARACTERS, is_jinja, parse_template, template_fault
from ...architectures.tokenizers.end_tokens import missed_ends
from ...architectures.tokenizers.pre_tokenizers import NAMES, NEWER_NAMES, OLDER_BUILD
from ...formats.gguf import keys
from ...formats.metadata import whole_number
from ...formats.model import Model
from .findings import Finding, edit, error, warning


def check(model: Model) -> Iterator[Finding]:
    hparams = hparams_of(model)
    kind, tokens = model.metadata.get(keys.MODEL), model.metadata.get(keys.TOKENS)
    if not hparams.architecture.is_partial:
        yield from _check_kind(model)
    if isinstance(tokens, list):
        yield from _check_tokens(model, tokens)
        yield from _check_embeddings(model, len(tokens))
    elif isinstance(kind, str) and kind in kinds.WITHOUT_TOKENS and (count := hparams.number("vocab_size")):
        yield from _check_embeddings(model, count) if hparams.architecture.shapes else ()
    yield from _check_templates(model)
    for missed in missed_ends(model.metadata):
        yield warning("special-token", missed.key, f"it {missed.cause}", edit("set", missed.setting))


def _check_kind(model: Model) -> Iterator[Finding]:
    kind, pre = model.metadata.get(keys.MODEL), model.metadata.get(keys.PRE, "")
    if kind is None:
        yield error("bad-tokenizer", keys.MODEL, "it is missing: the file has no tokenizer")
    if not (isinstance(kind, str) and isinstance(pre, str)) or kind in kinds.WITHOUT_TOKENS:
        return
    if kind not in kinds.ALL:
        cause = f"llama.cpp {LLAMA_CPP_BUILD} does not know {kind!r:.60}"
        yield error("unsupported-tokenizer", keys.MODEL, cause, "use a newer llama.cpp")
    for key in (keys.TOKENS, *([keys.MERGES] if kind in kinds.WITH_MERGES and pre != "kimi-k2" else [])):
        if key not in model.metadata:
            yield error("bad-tokenizer", key, "it is missing")
    if kind not in kinds.WITH_PRE_TOKENIZER:
        return
    if not pre:
        cause = "it is missing, so text may be split wrongly"
        yield warning("tokenizer-differs", keys.PRE, cause, edit("set", f"{keys.PRE}=NAME"))
    elif pre not in NAMES:
        remedy = f"use a newer llama.cpp, or {edit('set', f'{keys.PRE}=NAME')}"
        yield error("unknown-pre-tokenizer", keys.PRE, f"llama.cpp {LLAMA_CPP_BUILD} does not know {pre!r:.60}", remedy)
    elif pre in NEWER_NAMES:
        cause = f"llama.cpp {OLDER_BUILD} does not know {pre!r}"
        yield warning("runtime-differs", keys.PRE, cause, "use a current llama.cpp")


def _check_tokens(model: Model, tokens: list[str]) -> Iterator[Finding]:
    # llama.cpp gives empty tokens names of their own.
    if len(set(tokens)) < len(tokens) and (twice := [t for t, count in Counter(tokens).items() if t and count > 1]):
        cause = f"{len(twice):,} tokens appear more than once, such as {twice[0]!r:.60}"
        yield error("bad-tokenizer", keys.TOKENS, cause)
    for key in (keys.SCORES, keys.TYPES):
        if isinstance(values := model.metadata.get(key), np.ndarray) and len(values) != len(tokens):
            report = error if len(values) < len(tokens) else warning
            yield report("bad-tokenizer", key, f"it has {len(values):,} values for {len(tokens):,} tokens")
    if isinstance(scores := model.metadata.get(keys.SCORES), np.ndarray) and np.isnan(scores).any():
        yield error("bad-tokenizer", keys.SCORES, f"the score of token {np.isnan(scores).argmax()} is NaN")
    for key in model.metadata:
        if key.startswith("tokenizer.ggml.") and key.endswith("_token_id"):
            id = whole_number(model.metadata, key)
            if not 0 <= id < len(tokens):
                remedy = f"{edit('set', f'{key}=ID')}, or remove the key"
                cause = f"it is {id}, and the vocabulary has only {len(tokens):,} tokens"
                yield error("special-token", key, cause, remedy)


def _check_embeddings(model: Model, count: int) -> Iterator[Finding]:
    architecture = architecture_of(model)
    report = warning if architecture.is_partial else error
    for name in ("token_embd.weight", *(["output.weight"] if architecture.outputs_tokens else [])):
        if (tensor := model.tensors.get(name)) and tensor.row_count != count:
            cause = f"it has {tensor.row_count:,} rows, and the vocabulary has {count:,} tokens"
            yield report("wrong-shape", name, cause)


def _check_templates(model: Model) -> Iterator[Finding]:
    budget = MAX_TEMPLATE_CHARACTERS
    for key, text in keys.templates(model.metadata):
        remedy = edit("set-file", f"{key}=chat_template.jinja")
        if (budget := budget - len(text)) < 0:
            cause = f"not parsed: the limit is {MAX_TEMPLATE_CHARACTERS:,} characters in all"
            yield warning("chat-template", key, cause, remedy)
        elif is_jinja(text) and (fault := _syntax_fault(text)):
            yield error("chat-template", key, f"it does not parse: {fault:.200}", remedy)
        elif fault := template_fault(key, text):
            # llama.cpp has ChatML for an empty template; plain text it takes for the whole prompt.
            yield (warning if is_jinja(text) or not text else error)("chat-template", key, fault, remedy)


def _syntax_fault(template: str) -> str:
    import jinja2

    try:
        parse_template(template)
    except jinja2.TemplateSyntaxError as fault:
        return f"line {fault.lineno}: {fault.message}"
    except RecursionError:
        return "it is nested too deeply"
    except (ValueError, SyntaxError) as fault:  # from a literal that Python cannot read
        return str(fault)
    return ""
