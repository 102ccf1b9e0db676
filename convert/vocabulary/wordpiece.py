"""WordPiece, as in BERT: llama.cpp's model "bert", which marks the start of a word, not its continuation."""

import re

from ...formats.gguf import keys
from ...formats.metadata import Value
from .checks import damaged, differs, optional
from .pipeline import Pipeline, refuse_pre_tokenizers, report_normalizers, take
from .settings import TokenizerConfig
from .table import SPACE, AddedToken, PostProcessor, Vocabulary, by_id

USUAL_TOKENS = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}
# The scripts of India and South-East Asia, and Korean's letters: their words hold combining marks or come apart in NFD.
_DECOMPOSING_SCRIPTS = re.compile("[\u0900-\u11ff]")


def read_wordpiece(pipeline: Pipeline, settings: TokenizerConfig) -> Vocabulary:
    path, ids = pipeline.path, pipeline.ids()
    tokens = by_id(ids, path)
    normalizing = _normalizing_keys(pipeline)
    unknown = optional(pipeline.model.get("unk_token"), settings.roles.get("unk", "[UNK]"), path, "model.unk_token")
    names = USUAL_TOKENS | dict(settings.roles) | {"unk": unknown}
    roles = {role: ids[text] for role, text in names.items() if text in ids}
    post_processor = pipeline.post_processor
    if post_processor and len(post_processor.before) == len(post_processor.after) == 1:
        roles |= {"cls": post_processor.before[0], "sep": post_processor.after[0]}
    elif post_processor:
        differs(path, "puts one CLS and one SEP token around every text")
        post_processor = None
    for role in ("unk", "cls", "sep"):
        if role not in roles:
            raise damaged(path, f"the vocabulary lacks {names[role]!r}, which a WordPiece tokenizer needs")
    added = {ids[text]: AddedToken(text, special=True) for text in {*names.values(), *settings.specials} if text in ids}
    prefix = optional(pipeline.model.get("continuing_subword_prefix"), "##", path, "model.continuing_subword_prefix")
    return Vocabulary(
        path,
        "bert",
        [_mark_word_start(token, prefix) for token in tokens],
        added=added,
        roles=roles,
        post_processor=post_processor or PostProcessor((roles["cls"],), (roles["sep"],), (roles["sep"],)),
        extra={keys.ADD_SPACE_PREFIX: False} | normalizing,
    )


def _mark_word_start(token: str, prefix: str) -> str:
    if token.startswith(prefix) and token != prefix:
        return token.removeprefix(prefix)
    return token and SPACE + token


def _normalizing_keys(pipeline: Pipeline) -> dict[str, Value]:
    """Case and accents have keys, but llama.cpp b9222 does not read them, hence the warning."""
    if not take(pipeline.pre_tokenizers, "BertPreTokenizer"):
        refuse_pre_tokenizers(pipeline)
        differs(pipeline.path, "splits the text at spaces and punctuation")
    refuse_pre_tokenizers(pipeline)
    bert = take(pipeline.normalizers, "BertNormalizer") or {}
    lowercases = bert.get("lowercase") or take(pipeline.normalizers, "Lowercase")
    strips_accents = bert.get("lowercase") if bert.get("strip_accents") is None else bert["strip_accents"]
    if take(pipeline.normalizers, "StripAccents"):
        strips_accents = take(pipeline.normalizers, "NFD") or strips_accents
    imposed = {
        "lowercases the text": lowercases,
        "strips accents": strips_accents,
        "splits Chinese into characters": bert.get("handle_chinese_chars"),
    }
    if unwanted := [action for action, wanted in imposed.items() if not wanted]:
        differs(pipeline.path, f"always {' and '.join(unwanted)}, at least up to build b9222")
    elif any(map(_DECOMPOSING_SCRIPTS.search, pipeline.ids())):
        differs(
            pipeline.path, "mishandles combining marks (as in Hindi or Thai) and cuts Korean syllables to one letter"
        )
    report_normalizers(pipeline)
    return {keys.LOWERCASE: bool(lowercases), keys.STRIP_ACCENTS: bool(strips_accents)}
