"""The tokenizer, its special tokens and its chat templates."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ...architectures.records import ARCHITECTURES, LLAMA_CPP_BUILD
from ...architectures.structure import Structure
from ...architectures.tokenizers.chat_templates import MAX_TEMPLATE_CHARACTERS, is_jinja, parse_template, template_fault
from ...architectures.tokenizers.end_tokens import missed_ends
from ...architectures.tokenizers.pre_tokenizers import NAMES, NEWER_NAMES, OLDER_BUILD
from ...formats.gguf import keys
from ...formats.metadata import whole_number
from ...formats.model import Model
from .findings import Finding, edit, error, warning

_WITHOUT_TOKENS = ("none", "no_vocab")
_WITH_PRE_TOKENIZER = ("gpt2", "hybriddna", "whitespace")
_WITH_MERGES = (*_WITH_PRE_TOKENIZER, "gemma4")
_KINDS = (*_WITHOUT_TOKENS, *_WITH_MERGES, "llama", "bert", "t5", "rwkv", "plamo2", "plamo3", "test")
_HEAD_IS_NOT_TOKENS = ("gemma-embedding2", "qwen3tts")


def check(model: Model) -> Iterator[Finding]:
    structure = Structure(model)
    kind, tokens = model.metadata.get(keys.MODEL), model.metadata.get(keys.TOKENS)
    if structure.architecture in ARCHITECTURES:
        yield from _check_kind(model)
    if isinstance(tokens, list):
        yield from _check_tokens(model, tokens)
        yield from _check_embeddings(model, len(tokens))
    elif isinstance(kind, str) and kind in _WITHOUT_TOKENS and (count := structure.number("vocab_size")):
        yield from _check_embeddings(model, count) if structure.architecture != "wavtokenizer-dec" else ()
    yield from _check_templates(model)
    for missed in missed_ends(model.metadata):
        yield warning(missed.key, f"it {missed.cause}", edit("set", missed.setting))


def _check_kind(model: Model) -> Iterator[Finding]:
    kind, rule = model.metadata.get(keys.MODEL), model.metadata.get(keys.PRE, "")
    if kind is None:
        yield error(keys.MODEL, "it is missing: the file has no tokenizer")
    if not (isinstance(kind, str) and isinstance(rule, str)) or kind in _WITHOUT_TOKENS:
        return
    if kind not in _KINDS:
        yield error(keys.MODEL, f"llama.cpp {LLAMA_CPP_BUILD} does not know {kind!r:.60}", "use a newer llama.cpp")
    for key in (keys.TOKENS, *([keys.MERGES] if kind in _WITH_MERGES and rule != "kimi-k2" else [])):
        if key not in model.metadata:
            yield error(key, "it is missing")
    if kind not in _WITH_PRE_TOKENIZER:
        return
    if not rule:
        yield warning(keys.PRE, "it is missing, so text may be split wrongly", edit("set", f"{keys.PRE}=NAME"))
    elif rule not in NAMES:
        remedy = f"use a newer llama.cpp, or {edit('set', f'{keys.PRE}=NAME')}"
        yield error(keys.PRE, f"llama.cpp {LLAMA_CPP_BUILD} does not know {rule!r:.60}", remedy)
    elif rule in NEWER_NAMES:
        yield warning(keys.PRE, f"llama.cpp {OLDER_BUILD} does not know {rule!r}", "use a current llama.cpp")


def _check_tokens(model: Model, tokens: list[str]) -> Iterator[Finding]:
    # llama.cpp gives empty tokens names of their own.
    if len(set(tokens)) < len(tokens) and (twice := [t for t, count in Counter(tokens).items() if t and count > 1]):
        yield error(keys.TOKENS, f"{len(twice):,} tokens appear more than once, such as {twice[0]!r:.60}")
    for key in (keys.SCORES, keys.TYPES):
        if isinstance(values := model.metadata.get(key), np.ndarray) and len(values) != len(tokens):
            report = error if len(values) < len(tokens) else warning
            yield report(key, f"it has {len(values):,} values for {len(tokens):,} tokens")
    if isinstance(scores := model.metadata.get(keys.SCORES), np.ndarray) and np.isnan(scores).any():
        yield error(keys.SCORES, f"the score of token {np.isnan(scores).argmax()} is NaN")
    for key in model.metadata:
        if key.startswith("tokenizer.ggml.") and key.endswith("_token_id"):
            id = whole_number(model.metadata, key)
            if not 0 <= id < len(tokens):
                remedy = f"{edit('set', f'{key}=ID')}, or remove the key"
                yield error(key, f"it is {id}, and the vocabulary has only {len(tokens):,} tokens", remedy)


def _check_embeddings(model: Model, count: int) -> Iterator[Finding]:
    architecture = Structure(model).architecture
    report = error if architecture in ARCHITECTURES else warning
    for name in ("token_embd.weight", *(() if architecture in _HEAD_IS_NOT_TOKENS else ("output.weight",))):
        if (tensor := model.tensors.get(name)) and tensor.row_count != count:
            yield report(name, f"it has {tensor.row_count:,} rows, and the vocabulary has {count:,} tokens")


def _check_templates(model: Model) -> Iterator[Finding]:
    budget = MAX_TEMPLATE_CHARACTERS
    for key, text in keys.templates(model.metadata):
        remedy = edit("set-file", f"{key}=chat_template.jinja")
        if (budget := budget - len(text)) < 0:
            yield warning(key, f"not parsed: the limit is {MAX_TEMPLATE_CHARACTERS:,} characters in all", remedy)
        elif is_jinja(text) and (fault := _syntax_fault(text)):
            yield error(key, f"it does not parse: {fault:.200}", remedy)
        elif fault := template_fault(key, text):
            # llama.cpp has ChatML for an empty template; plain text it takes for the whole prompt.
            yield (warning if is_jinja(text) or not text else error)(key, fault, remedy)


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
