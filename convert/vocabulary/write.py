"""Writes a GGUF's tokenizer as the files that transformers loads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...formats.gguf import keys
from ...formats.metadata import Value
from ...quant.errors import UnsupportedError
from .pipeline import Step
from .pre_tokenizers import GEMMA4
from .rebuild import ADDED_TYPES, BUILDERS
from .settings import ROLES
from .stored import GgufTokenizer
from .table import PostProcessor
from .templates import DEFAULT_FILE, NAMED_FOLDER, safe_name


def write_tokenizer(metadata: Mapping[str, Value], folder: Path) -> None:
    """Writes tokenizer.json, tokenizer_config.json and the chat templates; or nothing, if the keys are refused."""
    model = metadata.get(keys.MODEL)
    if not isinstance(model, str) or model not in BUILDERS:
        raise UnsupportedError.of(
            "unsupported-tokenizer",
            keys.MODEL,
            f"{model!r:.40} is none of {', '.join(BUILDERS)}, the tokenizers that can be exported",
            "take the tokenizer's files from the model's source",
        )
    stored = GgufTokenizer(metadata)
    document = {"version": "1.0", "added_tokens": _added_tokens(stored), "post_processor": _post_processor(stored)}
    files = {
        "tokenizer.json": json.dumps(document | BUILDERS[model](stored), ensure_ascii=False),
        "tokenizer_config.json": json.dumps(_tokenizer_config(stored), ensure_ascii=False, indent=2) + "\n",
    }
    for name, text in (files | _template_files(stored)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="")


def _added_tokens(stored: GgufTokenizer) -> list[dict[str, Any]]:
    with_role = set(stored.roles.values())
    exact = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return [
        {"id": index, "content": stored.tokens[index], **exact, "special": kind != keys.USER_DEFINED}
        for index, kind in enumerate(stored.types)
        if kind in ADDED_TYPES or index in with_role
    ]


def _added_ids(stored: GgufTokenizer) -> PostProcessor:
    if stored.model == "bert":
        return PostProcessor((stored.needed("bos"),), (stored.needed("sep"),), (stored.needed("sep"),))
    before = (stored.needed("bos"),) if stored.flag(keys.ADD_BOS) or stored.pre in GEMMA4 else ()
    after = (stored.needed("eos"),) if stored.flag(keys.ADD_EOS) else ()
    return PostProcessor(before, after, after + ((stored.needed("sep"),) if stored.flag(keys.ADD_SEP) else before))


def _post_processor(stored: GgufTokenizer) -> Step:
    added = _added_ids(stored)

    def run(ids: tuple[int, ...], segment: int = 0) -> list[Step]:
        return [{"SpecialToken": {"id": stored.tokens[index], "type_id": segment}} for index in ids]

    first = [*run(added.before), {"Sequence": {"id": "A", "type_id": 0}}]
    segment = 0 if stored.flag(keys.ADD_SEP) and stored.model != "bert" else 1  # RoBERTa has one segment
    second = [{"Sequence": {"id": "B", "type_id": segment}}, *run(added.after, segment)]
    used = {stored.tokens[index]: index for ids in added for index in ids}
    return {
        "type": "TemplateProcessing",
        "single": first + run(added.after),
        "pair": first + run(added.between) + second,
        "special_tokens": {text: {"id": text, "ids": [index], "tokens": [text]} for text, index in used.items()},
    }


def _tokenizer_config(stored: GgufTokenizer) -> dict[str, Any]:
    # The general class takes tokenizer.json as it is; a model's own class would impose its own steps.
    settings: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    roles = dict(stored.roles)
    if stored.model == "bert":
        roles["cls"] = roles.pop("bos")
        roles.pop("eos", None)
        settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    else:
        settings["model_input_names"] = ["input_ids", "attention_mask"]
    return settings | {f"{role}_token": stored.tokens[roles[role]] for role in ROLES if role in roles}


def _template_files(stored: GgufTokenizer) -> dict[str, str]:
    prefix = keys.TEMPLATE + "."
    files = {
        f"{NAMED_FOLDER}/{safe_name(key.removeprefix(prefix))}.jinja": stored.text(key)
        for key in stored.metadata
        if key.startswith(prefix)
    }
    return files | ({DEFAULT_FILE: stored.text(keys.TEMPLATE)} if keys.TEMPLATE in stored.metadata else {})
