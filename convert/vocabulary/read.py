"""Finds a checkpoint's tokenizer, tells its kind from its structure, and gathers its GGUF keys."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...architectures.tokenizers.pre_tokenizers import NEWER_NAMES, OLDER_BUILD
from ...formats.gguf import keys
from ...formats.metadata import Value
from ...quant.errors import OptionError, UnsupportedError, warn
from .added import adapt_added_tokens
from .byte_level import read_byte_level
from .character_level import read_character_level
from .checks import expect
from .pipeline import Pipeline, read_pipeline
from .places import Places
from .plain_files import read_vocab_and_merges, read_word_list
from .pre_tokenizers import UNESCAPED
from .recognise import check_name
from .sentencepiece_model import read_sentencepiece
from .settings import TokenizerConfig, read_settings
from .special import special_keys
from .table import PostProcessor, Vocabulary, fit, table_keys
from .tekken import read_tekken
from .templates import report_templates, template_keys
from .tiktoken_model import is_tiktoken, read_tiktoken
from .unescaped import read_unescaped, unescaped_name
from .unigram import read_unigram
from .wordpiece import read_wordpiece

# The tokenizer classes that obey add_bos_token and add_eos_token where tokenizer.json adds nothing.
_OBEYS_ADD_BOS_AND_EOS = ("llama", "codellama", "gemma", "cohere", "gptneox")


def read_vocabulary(
    folder: Path, *, size: int, config: Mapping[str, Any], pre: str | None = None, fallbacks: Sequence[Path] = ()
) -> dict[str, Value]:
    """All the `tokenizer.*` keys for a model whose embedding has `size` rows.

    `folder` holds the tokenizer, or is its main file. `config` is the model's config.json, for its token ids.
    `pre` names the llama.cpp pre-tokenizer to use in place of the recognised one. `fallbacks` are folders with the
    parts that `folder` may lack.
    """
    if pre is not None:
        check_name(pre)
    places = Places.find(folder, fallbacks)
    path, settings = places.main, read_settings(places.settings, config)
    vocabulary = _read(path, settings, pre, size)
    if pre not in (None, vocabulary.extra.get(keys.PRE, "default")):
        raise OptionError.of(
            "option-not-applicable",
            "--pre-tokenizer",
            f"llama.cpp uses none with a tokenizer such as {path}",
            "leave it out",
        )
    if (name := vocabulary.extra.get(keys.PRE)) in NEWER_NAMES:
        warn(
            "runtime-differs",
            path,
            f"llama.cpp {OLDER_BUILD} does not know the pre-tokenizer {name}",
            "run the file in a current build",
        )
    adapt_added_tokens(vocabulary, settings)
    fit(vocabulary, size)
    metadata = table_keys(vocabulary) | special_keys(vocabulary, settings, places.generation)
    metadata |= template_keys(settings if places.templates == places.settings else read_settings(places.templates, {}))
    if segments := config.get("type_vocab_size"):
        metadata[keys.SEGMENT_COUNT] = expect(segments, int, path.with_name("config.json"), "type_vocab_size")
    report_templates(metadata, places.templates)
    if _is_tekken(path) and not keys.templates(metadata):
        warn(
            "chat-template",
            path,
            "this file has no chat template, so llama.cpp will assume ChatML",
            "for a chat model, put its chat_template.jinja beside this file",
        )
    return metadata


def _is_tekken(path: Path) -> bool:
    return "tekken" in path.name and path.suffix == ".json"


def _read(path: Path, settings: TokenizerConfig, pre: str | None, size: int) -> Vocabulary:
    if path.suffix != ".json" and is_tiktoken(path):
        pipeline = read_tiktoken(path, settings, pre, size)
    elif path.suffix not in (".json", ".txt"):
        vocabulary = read_sentencepiece(path, settings)
        vocabulary.added |= settings.added
        return vocabulary
    elif _is_tekken(path):
        pipeline = read_tekken(path)
    elif path.name == "vocab.json":
        pipeline = read_vocab_and_merges(path, settings, pre)
    elif path.suffix == ".txt":
        pipeline = read_word_list(path, settings)
    else:
        pipeline = read_pipeline(path)
    vocabulary = _read_kind(pipeline, settings, pre)
    vocabulary.post_processor = vocabulary.post_processor or pipeline.post_processor
    if (
        vocabulary.post_processor is None
        and path.name != "vocab.json"
        and settings.family not in _OBEYS_ADD_BOS_AND_EOS
    ):
        vocabulary.post_processor = PostProcessor()
    vocabulary.added |= pipeline.added
    vocabulary.roles |= pipeline.roles
    # added_tokens.json can outlive a change of tokenizer.json, so the settings only add what is not there yet.
    known = {token.text for token in vocabulary.added.values()}
    for index, token in settings.added.items():
        if token.text not in known:
            vocabulary.added.setdefault(index, token)
    return vocabulary


def _read_kind(pipeline: Pipeline, settings: TokenizerConfig, pre: str | None) -> Vocabulary:
    if pipeline.kind == "Unigram":
        return read_unigram(pipeline)
    if pipeline.kind == "WordPiece":
        return read_wordpiece(pipeline, settings)
    affixed = pipeline.model.get("continuing_subword_prefix") or pipeline.model.get("end_of_word_suffix")
    if pipeline.kind != "BPE" or affixed:
        kind = "BPE with word affixes" if pipeline.kind == "BPE" else pipeline.kind
        raise UnsupportedError.of(
            "unsupported-tokenizer",
            pipeline.path,
            f"llama.cpp has no tokenizer for {kind}",
            "give a BPE, Unigram or WordPiece one with --tokenizer",
        )
    if any(step["type"] == "ByteLevel" for step in pipeline.pre_tokenizers):
        return read_byte_level(pipeline, settings, pre)
    if (name := pre or unescaped_name(pipeline)) in UNESCAPED:
        return read_unescaped(pipeline, name)
    return read_character_level(pipeline, settings, pre)
