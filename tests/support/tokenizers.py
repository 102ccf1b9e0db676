"""Tiny tokenizers of each kind, saved into a folder as transformers saves them.

Each builder makes exactly `size` tokens. The start token is id 1 and the end token id 2, except where it says so.
"""

import functools
import io
import json
import os
import random
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from . import needs

TEXTS = (
    "Hello world! The quick brown fox jumps over the lazy dog.",
    "I'm sure they'll say it's what we've done, DON'T you think? He'd go; you're RIGHT.",
    "def area(radius):\n\tif radius <= 0:\n\t\treturn None  # empty\n\treturn 3.14159 * radius**2\n",
    'for (int i = 0; i < n; ++i) {\r\n    path += "/usr/lib/";\r\n}\r\n//camelCaseName HTTPServer snake_case',
    "1 12 123 1234 12345 1234567 3.5% $1,000,000 on 2024-02-29 at 10:45, x86 and 4k",
    "Größe und Übermut; où est le café? El niño comió. Zażółć gęślą jaźń.",
    "Привет, мир! Как дела? Γειά σου κόσμε.",
    "你好，世界。今天天气很好！こんにちは、カタカナ。",
    "مرحبا بالعالم שלום עולם",
    "Launch 🚀 and smile 😀😀, thumbs 👍 up",
    "two  spaces,   three    four\n\n\nlines \n \n\t\ttabs and a tail   ",
    "   indented start",
    "",
)
# Texts with combining marks or with case beyond ASCII, on which some of llama.cpp's tokenizers are known to differ.
MARKED_TEXTS = (
    "नमस्ते दुनिया, कैसे हो?",
    "สวัสดีครับ ยินดี",
    "안녕하세요 세계",
    "cafe\u0301 nai\u0308ve",
    "ПриветМир ÉcoleNormale",
)
_ATOMS = (*"aebtT   \n\n\t\r12'.,/-é你。я😀$~`(|²", "the", "'s", "  ", "\u00a0", "\u3000")
_random = random.Random(0)
SCRAMBLED_TEXTS = tuple("".join(_random.choices(_ATOMS, k=_random.randint(1, 14))) for _ in range(150))
ALL_TEXTS = (*TEXTS, *MARKED_TEXTS, *SCRAMBLED_TEXTS, "a <s> b</s>c", "👨‍👩‍👧 ❤️ 🇫🇷", "ＡＢＣ ４５６７ ١٢٣٤ ﬁ ™ …")
CHAT_TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"

_SPECIALS = ["<unk>", "<s>", "</s>"]
_ROLES = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}


def published(name):
    """The folder of a published model's tokenizer, without its weights."""
    if not os.environ.get("GGUFSMITH_TEST_MODELS"):
        needs.lacking(f"GGUFSMITH_TEST_MODELS=1, to download the tokenizer of {name}")
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.model"], ignore_patterns=["*/*"]))


def differing(llama, vocabulary, source, texts=ALL_TEXTS):
    """The texts for which llama.cpp's ids are not those of `source`, a tokenizer or a function that encodes."""
    encode = (lambda text: source.encode(text).ids) if isinstance(source, Tokenizer) else source
    answers = llama(vocabulary.metadata, texts)["ids"]
    return [text for text, ids in zip(texts, answers, strict=True) if ids != encode(text)]


def write_json(path, value):
    path.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")


def update_json(path, **changes):
    write_json(path, (json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}) | changes)


def edit_tokenizer(folder, change):
    """Applies a function to the parsed tokenizer.json, and saves it again."""
    path = folder / "tokenizer.json"
    document = json.loads(path.read_text(encoding="utf-8"))
    change(document)
    write_json(path, document)


def save(folder, tokenizer, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"} | settings)
    return tokenizer


def _filled(tokens, size):
    assert len(tokens) <= size, f"this kind needs a size of {len(tokens)} or more"
    return {token: index for index, token in enumerate([*tokens, *(f"<spare{n}>" for n in range(size - len(tokens)))])}


def _start_with_bos(tokenizer):
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s> $B", special_tokens=[("<s>", 1)]
    )


@functools.cache
def _trained_bytes(size, texts):
    # Trained on unsplit text, so that tokens span every boundary and a wrong split changes the ids.
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=_SPECIALS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=8,
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return _filled(list(model["vocab"]), size), [tuple(merge) for merge in model["merges"]]


def save_bpe(folder, size=320, *, splits=None, ignore_merges=False, add_bos=False, texts=TEXTS, **settings):
    """Byte-level BPE, with GPT-2's splits unless others are given. `size` is at least 259."""
    tokenizer = Tokenizer(models.BPE(*_trained_bytes(size, texts), ignore_merges=ignore_merges))
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splits or ()]
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=splits is None)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, byte_level])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIALS)
    if add_bos:
        _start_with_bos(tokenizer)
    return save(folder, tokenizer, **_ROLES | settings)


@functools.cache
def _trained_pieces(size, texts, **options):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts * 3), model_writer=model, vocab_size=size, minloglevel=2, num_threads=1, **options
    )
    return model.getvalue()


def _pieces(model):
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    return processor, [(processor.id_to_piece(index), processor.get_score(index)) for index in range(len(processor))]


def _llama_model(size, add_space):
    return _trained_pieces(
        size,
        (*TEXTS[:2], "a  b,   c    d      e   ", "мир über", "the others were there with nothing further to report"),
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        add_dummy_prefix=add_space,
    )


def save_sentencepiece_model(folder, size=320, *, add_space=True, **settings):
    """SentencePiece BPE as tokenizer.model alone. `size` is from 320 to 450."""
    model = _llama_model(size, add_space)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.model").write_bytes(model)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer"} | _ROLES | settings)
    return _pieces(model)[0]


def save_sentencepiece(folder, size=320, *, add_space=True, **settings):
    """SentencePiece BPE as tokenizer.json alone: Llama 2's form, or Gemma's without `add_space`. `size` is 320 up."""
    ids = _filled([piece for piece, _ in _pieces(_llama_model(min(size, 450), add_space))[1]], size)
    cuts = ((piece[:cut], piece[cut:]) for piece in ids for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    replace = normalizers.Replace(" ", "▁")
    if add_space:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), replace])
    else:
        tokenizer.normalizer = replace
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.add_special_tokens(_SPECIALS)
    _start_with_bos(tokenizer)
    return save(folder, tokenizer, **_ROLES | settings)


def _unigram_model():
    return _trained_pieces(250, TEXTS, model_type="unigram", hard_vocab_limit=False)


def save_unigram_model(folder, **settings):
    """Unigram as XLM-RoBERTa's sentencepiece.bpe.model alone. The model has two more tokens than this file."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sentencepiece.bpe.model").write_bytes(_unigram_model())
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "XLMRobertaTokenizer"} | settings)
    return _pieces(_unigram_model())[0]


def save_unigram(folder, size=320, *, charsmap=True, **settings):
    """Unigram as in XLM-RoBERTa: <s>, <pad>, </s> and <unk> first, <mask> last. `size` is at least 252."""
    from sentencepiece import sentencepiece_model_pb2

    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    scores = dict.fromkeys(specials, 0.0) | dict(_pieces(_unigram_model())[1][3:])
    entries = [(token, scores.get(token, -20.0)) for token in _filled(list(scores), size - 1)]
    tokenizer = Tokenizer(models.Unigram([*entries, ("<mask>", 0.0)], unk_id=3))
    spec = sentencepiece_model_pb2.ModelProto.FromString(_unigram_model()).normalizer_spec
    if charsmap:
        tokenizer.normalizer = normalizers.Precompiled(spec.precompiled_charsmap)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.add_special_tokens([*specials, "<mask>"])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    roles = _ROLES | {"pad_token": "<pad>", "mask_token": "<mask>", "cls_token": "<s>", "sep_token": "</s>"}
    return save(folder, tokenizer, **roles | settings)


def save_wordpiece(folder, size=320, *, lowercase=True, **settings):
    """WordPiece as in BERT: [PAD], [CLS], [SEP], [UNK] and [MASK] first. `size` is at least 77."""
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "cls", "sep", "unk", "mask")}
    normalizer, splitter = normalizers.BertNormalizer(lowercase=lowercase), pre_tokenizers.BertPreTokenizer()
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    words = [word for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(" ".join(TEXTS)))]
    stems = (piece for word in words for piece in (word[:3], "##" + (word[3:] or word)))
    tokens = dict.fromkeys([*roles.values(), *letters, *(f"##{letter}" for letter in letters), *stems])
    tokenizer = Tokenizer(models.WordPiece(_filled(list(tokens)[:size], size), unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.add_special_tokens(list(roles.values()))
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return save(folder, tokenizer, **roles | settings)
