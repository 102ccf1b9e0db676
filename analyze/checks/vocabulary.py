"""The tokenizer, its special tokens and its chat templates."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from ...formats.chat_templates import is_jinja, template_fault
from ...formats.gguf import keys
from ...formats.metadata import whole_number
from ...formats.model import Model
from ..structure import Structure
from .architectures import ARCHITECTURES, LLAMA_CPP_BUILD
from .findings import Finding, edit, error, warning

_WITHOUT_TOKENS = ("none", "no_vocab")
_WITH_MERGES = ("gpt2", "gemma4", "hybriddna")
_KINDS = (*_WITHOUT_TOKENS, *_WITH_MERGES, "llama", "bert", "t5", "rwkv", "plamo2")
_SPLITTING_RULES = """
    a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx deepseek-coder
    deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3 gemma4
    gigachat glm4 gpt-2 gpt-4o gpt3-finnish granite-docling grok-2 hunyuan hunyuan-dense jais jais-2 jina-de jina-es
    jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo lfm2 llada-moe llama-bpe
    llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 modern-bert mpt olmo phi-2 pixtral poro-chat
    qwen2 qwen35 refact roberta-bpe sarvam-moe seed-coder smaug-bpe smollm solar-open stablelm2 starcoder superbpe
    tekken tiny_aya trillion viking youtu
"""
# The longest published templates are near 20 kB, and parsing takes some seconds a megabyte.
_MAX_TEMPLATE_CHARACTERS = 1 << 19
# transformers' own tag, which marks the assistant's text. To the parser it is like any other block.
_GENERATION = re.compile(r"(\{%[-+]?\s*(?:end)?)generation\b")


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


def _check_kind(model: Model) -> Iterator[Finding]:
    kind, rule = model.metadata.get(keys.MODEL), model.metadata.get(keys.PRE, "")
    if kind is None:
        yield error(keys.MODEL, "it is missing: the file has no tokenizer")
    if not (isinstance(kind, str) and isinstance(rule, str)) or kind in _WITHOUT_TOKENS:
        return
    if kind not in _KINDS:
        yield warning(keys.MODEL, f"llama.cpp {LLAMA_CPP_BUILD} does not know {kind!r:.60}", "use a newer llama.cpp")
    for key in (keys.TOKENS, *([keys.MERGES] if kind in _WITH_MERGES and rule != "kimi-k2" else [])):
        if key not in model.metadata:
            yield error(key, "it is missing")
    if kind == "gpt2" and not rule:
        yield warning(keys.PRE, "it is missing, so text may be split wrongly", edit("set", f"{keys.PRE}=NAME"))
    elif kind == "gpt2" and rule not in _SPLITTING_RULES.split():
        yield warning(keys.PRE, f"llama.cpp {LLAMA_CPP_BUILD} does not know {rule!r:.60}", "use a newer llama.cpp")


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
    report = error if Structure(model).architecture in ARCHITECTURES else warning
    for name in ("token_embd.weight", "output.weight"):
        if (tensor := model.tensors.get(name)) and tensor.row_count != count:
            yield report(name, f"it has {tensor.row_count:,} rows, and the vocabulary has {count:,} tokens")


def _check_templates(model: Model) -> Iterator[Finding]:
    budget = _MAX_TEMPLATE_CHARACTERS
    for key, text in keys.templates(model.metadata):
        remedy = edit("set-file", f"{key}=chat_template.jinja")
        if (budget := budget - len(text)) < 0:
            yield warning(key, f"not parsed: the limit is {_MAX_TEMPLATE_CHARACTERS:,} characters in all", remedy)
        elif is_jinja(text) and (fault := _syntax_fault(text)):
            yield error(key, f"it does not parse: {fault:.200}", remedy)
        elif fault := template_fault(key, text):
            # llama.cpp has ChatML for an empty template; plain text it takes for the whole prompt.
            yield (warning if is_jinja(text) or not text else error)(key, fault, remedy)


def _syntax_fault(template: str) -> str:
    """A template is only parsed, never rendered."""
    import jinja2

    try:
        jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(_GENERATION.sub(r"\1with", template))
    except jinja2.TemplateSyntaxError as fault:
        return f"line {fault.lineno}: {fault.message}"
    except RecursionError:
        return "it is nested too deeply"
    except (ValueError, SyntaxError) as fault:  # from a literal that Python cannot read
        return str(fault)
    return ""
