"""llama.cpp's pre-tokenizers for byte-level BPE: each `tokenizer.ggml.pre`, its regexes, and what else it switches on.

The regexes are spelled as tokenizer.json files spell them. Each is applied to the pieces that the one before left.
"""

from typing import NamedTuple


class PreTokenizer(NamedTuple):
    splits: tuple[str, ...]  # regexes
    ignore_merges: bool = False  # a piece that is a token is not built up by merges
    adds_bos: bool = False  # unless the file says otherwise
    cleans_spaces: bool = False  # decoding drops the space before punctuation, at least in build b9222
    flaw: str = ""  # where llama.cpp departs from the regexes


CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
DIGIT = r"\p{N}"
DIGITS = r"\p{N}+"
THREE_ASCII_DIGITS = "[0-9][0-9][0-9]"
PUNCTUATION = r"[\p{P}\$\+<=>\^~\|`]"
ONE_PUNCTUATION = r"[\p{P}!-/:-@\[-`{-~]"

_LEAD = r"[^\r\n\p{L}\p{N}]?"
_WORD = CONTRACTION + "|" + _LEAD + r"\p{L}+"
_THREE_DIGITS = r"\p{N}{1,3}"
_THOUSANDS = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
_SYMBOLS_AND_SLASH = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = (f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*")
_CASED_CONTRACTED = tuple(f"{word}{CONTRACTION}?" for word in _CASED)
_NOT_HAN = r"&&[^\p{Han}]]"
_HAN_AND_KANA = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
_DEEPSEEK_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
_DEEPSEEK_LETTERS = (
    "A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376\u0377"
    "\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556"
    "\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a"
    "\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4"
    "\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc"
    "\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f"
    "\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b"
    "\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a"
    "\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2"
    "\U000118a0-\U000118df\U0001e900-\U0001e943"
)


def _any(*choices: str) -> str:
    return "|".join(choices)


_LLAMA3 = _any(_WORD, _THREE_DIGITS, _SYMBOLS, _SPACES)
_QWEN2 = _any(_WORD, DIGIT, _SYMBOLS, _SPACES)
_QWEN35 = _any(CONTRACTION, _LEAD + r"[\p{L}\p{M}]+", DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", _SPACES)
_GPT4O = _any(*_CASED_CONTRACTED, _THREE_DIGITS, _SYMBOLS_AND_SLASH, _SPACES)
_TEKKEN = _any(*_CASED, DIGIT, _SYMBOLS_AND_SLASH, _SPACES)
_SEED = _any(_WORD, DIGIT, r" ?[^\s\p{L}\p{N}\r\n]+", _SPACES)
_EXAONE = _any(CONTRACTION, _LEAD + r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+", DIGIT, r" ?[^\s\p{L}\p{N}]+[\r\n/]?", _SPACES)
_JAIS2 = _any(
    _WORD,
    _THREE_DIGITS,
    _SYMBOLS,
    r"\s*[\r\n]+",
    *(rf"\s{{{count}}}(?!\S)" for count in (512, 256, 128, 64, 32, 16, 8, 4, "1,2")),
    r"\s{1}",
)
_KIMI = _any(
    r"[\p{Han}]+",
    *(word.replace(r"\p{M}]", r"\p{M}" + _NOT_HAN) for word in _CASED_CONTRACTED),
    _THREE_DIGITS,
    _SYMBOLS,
    _SPACES,
)
_K2_HORIZON = _any(CONTRACTION, _LEAD + r"(?:\p{L}|\p{M}|\u200C|\u200D)+", _THREE_DIGITS, _SYMBOLS, _SPACES)
_DEEPSEEK3_WORDS = _any(r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+""", r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+")
_DEEPSEEK3_SYMBOLS = r" ?[\p{P}\p{S}]+[\r\n]*"
_DEEPSEEK3 = _any(_DEEPSEEK3_WORDS, _DEEPSEEK3_SYMBOLS, _SPACES)
_SPARK = _any(_DEEPSEEK3_WORDS, r" ?[\p{P}\p{S}]+", r"[\r\n]", r"\s+(?!\S)", r"\s+")
_YOUTU_HANGUL = "[\uac00-\ud7a3\u3131-\u318e]+"
_YOUTU_CHINESE = _any(
    "[\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a\uff1b\uff0c\u3001-\u303f\ufe30-\ufe4f]+",
    "[\u3105-\u312f]+",
    _HAN_AND_KANA,
)
_YOUTU = _any(*_CASED_CONTRACTED, DIGIT, _SYMBOLS_AND_SLASH, _SPACES)
_AFMOE_SCRIPTS = (
    "[\u4e00-\u9fff\u3400-\u4dbf\u8c48-\ufaff\u3040-\u309f\u30a0-\u30ff\uff65-\uff9f\u2f00-\u2fdf\u0e40-\u0e7f"
    "\u0e80-\u0eff\u1780-\u17ff\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff\uac00-\ud7af\u1100-\u11ff]+"
)
_CHAMELEON = (
    "<sentinel:[0-9]+>",
    "(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z",
    r"([\t\n]|    |  )",
    DIGIT,
    ONE_PUNCTUATION,
    GPT2,
)
_DEEPSEEK = (
    r"[\r\n]",
    rf"\s?[{_DEEPSEEK_LETTERS}]+",
    "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
    r"\s+$",
    _DEEPSEEK_CJK,
    DIGITS,
)
_BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"

_CASE_FLAW = "sees case in ASCII letters only, and in build b9222 splits words at combining marks"
_NO_CASE_FLAW = "sees no letter case"
_TILDE_FLAW = "in build b9222 does not count ~ as a symbol"
_WIDE_SPACE_FLAW = "splits differently beside spaces beyond ASCII, such as U+3000"

# Of the names that fit a tokenizer equally well, the first is written: it is the one that most runtimes know.
_BY_NAMES = {
    "gpt-2 phi-2 mpt olmo jais exaone4 gigachat a.x-4.0 mellum modern-bert roberta-bpe jina-es jina-de jina-v1-en "
    "jina-v2-es jina-v2-de jina-v2-code": PreTokenizer((GPT2,), cleans_spaces=True),
    "trillion granite-docling": PreTokenizer((GPT2,)),
    "smollm command-r mellum2": PreTokenizer((DIGIT, GPT2)),
    "starcoder refact codeshell exaone minerva-7b": PreTokenizer((DIGIT, GPT2), cleans_spaces=True),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano": PreTokenizer(
        (_LLAMA3,), ignore_merges=True, adds_bos=True, cleans_spaces=True
    ),
    "glm4 glm5": PreTokenizer((_LLAMA3,), ignore_merges=True, cleans_spaces=True),
    "dbrx smaug-bpe chatglm-bpe": PreTokenizer((_LLAMA3,), cleans_spaces=True),
    "minicpm5": PreTokenizer((_THREE_DIGITS, _any(_WORD, DIGITS, _SYMBOLS, _SPACES)), ignore_merges=True),
    "k2-horizon": PreTokenizer((_K2_HORIZON,)),
    "qwen2 deepseek-r1-qwen kormo f2llmv2 hunyuan solar-open grok-2 bailingmoe bailingmoe2 llada-moe "
    "domyn-edge": PreTokenizer((_QWEN2,)),
    "stablelm2 megrez": PreTokenizer((_QWEN2,), cleans_spaces=True),
    "qwen35": PreTokenizer((_QWEN35,)),
    "ufakzeka": PreTokenizer((_QWEN2.removeprefix(CONTRACTION + "|"),)),
    "laguna": PreTokenizer((r"[^\n]+|[\n]+", _QWEN2)),
    "gpt-4o llama4 kanana2 minimax-m2 talkie": PreTokenizer((_GPT4O,), flaw=_CASE_FLAW),
    "inkling2 granite-embed-multi-97m": PreTokenizer((_GPT4O,), ignore_merges=True, flaw=_CASE_FLAW),
    "tekken pixtral nemotron-3.5-embed": PreTokenizer((_TEKKEN,), ignore_merges=True, adds_bos=True, flaw=_CASE_FLAW),
    "tekken-num3": PreTokenizer(
        (_any(*_CASED, _THOUSANDS, r"\p{N}{1,2}", _SYMBOLS_AND_SLASH, _SPACES),),
        ignore_merges=True,
        adds_bos=True,
        flaw="sees case in ASCII letters only",
    ),
    "youtu": PreTokenizer((_any(_YOUTU_HANGUL, _YOUTU_CHINESE), _YOUTU), ignore_merges=True, flaw=_NO_CASE_FLAW),
    "flint": PreTokenizer(
        (_THREE_DIGITS, _HAN_AND_KANA, _any(*_CASED_CONTRACTED, _DEEPSEEK3_SYMBOLS, _SPACES)), flaw=_NO_CASE_FLAW
    ),
    "tiny_aya cohere2moe": PreTokenizer(
        (r"\d{1,3}(?=(?:\d{3})*\b)", _GPT4O), flaw="sees no letter case, and groups all digits from the right"
    ),
    "kimi-k2": PreTokenizer((_KIMI,), flaw="splits words at combining marks, and sees no letter case"),
    "seed-coder": PreTokenizer((_SEED,)),
    "exaone-moe": PreTokenizer((_EXAONE,), cleans_spaces=True),
    "jais-2": PreTokenizer((_JAIS2,), cleans_spaces=True),
    "deepseek-v3 hunyuan-dense joyai-llm hy_v4": PreTokenizer(
        (_THREE_DIGITS, _HAN_AND_KANA, _DEEPSEEK3), flaw=_TILDE_FLAW
    ),
    "spark2_5": PreTokenizer((_THREE_DIGITS, _HAN_AND_KANA, _SPARK, DIGIT)),
    "afmoe": PreTokenizer(
        (_THOUSANDS, _AFMOE_SCRIPTS, _DEEPSEEK3), flaw=f"splits runs of spaces before a number, and {_TILDE_FLAW}"
    ),
    "deepseek-llm": PreTokenizer(_DEEPSEEK, flaw=_WIDE_SPACE_FLAW),
    "deepseek-coder": PreTokenizer(
        (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_CJK, DIGIT), flaw=_WIDE_SPACE_FLAW
    ),
    "falcon": PreTokenizer((PUNCTUATION + "+", GPT2, THREE_ASCII_DIGITS), cleans_spaces=True),
    "default": PreTokenizer((r"[\p{P}\$\+<=>\^~\|]+", GPT2, DIGITS, THREE_ASCII_DIGITS), cleans_spaces=True),
    "poro-chat": PreTokenizer((_BLOOM,)),
    "bloom gpt3-finnish": PreTokenizer((_BLOOM,), cleans_spaces=True),
    "viking": PreTokenizer((_BLOOM, DIGIT)),
    "chameleon": PreTokenizer(_CHAMELEON, adds_bos=True),
    "superbpe": PreTokenizer((DIGITS, r"(?=(\d{3})+(?!\d))"), flaw="groups only ASCII digits"),
    "zonos3": PreTokenizer((_any(_THREE_DIGITS, r" ?[^\s\p{L}\p{N}]{2,}[\r\n/]*", r" +(?!\S)"),)),
}
PRE_TOKENIZERS = {name: pre_tokenizer for names, pre_tokenizer in _BY_NAMES.items() for name in names.split()}

_TRINITY = (
    r"\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))|\G\p{Nd}{510}",
    r"\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z)",
    r"\A\p{Nd}{3}|\G\p{Nd}{3}",
    r"(?:[\u4E00-\u9FFF\u3040-\u309F\u30A0-\u30FF\u3400-\u4DBF\uf900-\uFAFF\uFF65-\uFF9F\u2F00-\u2FDF]+"
    r"|[\u0E00-\u0E7F]+|[\u0E80-\u0EFF]+|[\u1780-\u17FF]+|[\u1000-\u109F\uAA60-\uAA7F\uA9E0-\uA9FF]+"
    r"|[\uAC00-\uD7AF\u1100-\u11FF]+)",
    _DEEPSEEK3,
)
# Published regexes that llama.cpp only approximates: the nearest pre-tokenizer, and where it departs from them.
APPROXIMATED: dict[tuple[str, ...], tuple[str, str]] = {
    (r"(?:\r?\n)+(?!\r?\n) merged with the next", _QWEN2): ("laguna", "splits a CR from the LF after it"),
    (_any(r"\p{Hangul}+", _YOUTU_CHINESE), _YOUTU): ("youtu", "does not count conjoining jamo as Hangul"),
    **dict.fromkeys([_TRINITY, (DIGITS, *_TRINITY)], ("afmoe", "does not split between Asian scripts")),
}

# BPE over characters with ▁ for a space, not over bytes. The first two always get a BOS token.
GEMMA4 = ("gemma4", "granite-embed-multi-311m")
CHARACTER_LEVEL = (*GEMMA4, "sarvam-moe", "domyn-small", "mmbert")
# BPE over characters as they are.
UNESCAPED = ("soprano", "whitespace")
