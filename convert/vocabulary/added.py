"""Added tokens: which are special, how llama.cpp must spell them, and where it matches them differently."""

from ...formats.gguf import keys
from .checks import differs, some
from .settings import Settings
from .table import SPACE, AddedToken, Vocabulary

# llama.cpp's chat parser reads these in Gemma 4's output, and control tokens are not shown to it.
_GEMMA4_MARKUP = frozenset(
    ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", '<|"|>')
)


def settle_added(vocabulary: Vocabulary, settings: Settings) -> None:
    _mark_specials(vocabulary, settings)
    if vocabulary.model != "bert" and keys.ADD_SPACE_PREFIX in vocabulary.extra:
        _respell_spaces(vocabulary)
    if vocabulary.model == "gemma4":
        for index, token in vocabulary.added.items():
            if token.text in _GEMMA4_MARKUP:
                vocabulary.added[index] = token._replace(special=False)
    _report_matching(vocabulary, settings)


def _mark_specials(vocabulary: Vocabulary, settings: Settings) -> None:
    """Tokens that the settings call special are so, even where the tokenizer's own file lists them as ordinary."""
    known = {token.text: index for index, token in vocabulary.added.items()}
    for text in settings.specials & known.keys():
        vocabulary.added[known[text]] = vocabulary.added[known[text]]._replace(special=True)
    if unlisted := settings.specials - known.keys():
        for index, text in enumerate(vocabulary.tokens):
            if text in unlisted:
                vocabulary.added.setdefault(index, AddedToken(text, special=True))


def _respell_spaces(vocabulary: Vocabulary) -> None:
    """llama.cpp matches and prints an added token as it is spelled, so ▁ in one would never stand for a space."""
    for index, token in list(vocabulary.added.items()):
        if token.special or SPACE not in token.text:
            continue
        if token.normalized or vocabulary.types.get(index) == keys.USER_DEFINED:
            vocabulary.added[index] = token._replace(text=token.text.replace(SPACE, " "))
        elif vocabulary.tokens[index : index + 1] == [token.text]:
            # The source reaches it from spaces by merges, as it does any other token.
            del vocabulary.added[index]


def _report_matching(vocabulary: Vocabulary, settings: Settings) -> None:
    added = vocabulary.added.values()
    drops_spaces = vocabulary.model == "bert" or vocabulary.extra.get(keys.SQUEEZE_SPACES)
    if not drops_spaces and (stripping := [token.text for token in added if token.strips_spaces]):
        unless = ", unless general.name contains 'phi-3'" if settings.model_type == "phi3" else ""
        differs(vocabulary.path, f"keeps the white space beside {some(stripping)}{unless}")
    if whole_words := [token.text for token in added if token.single_word]:
        differs(vocabulary.path, f"finds {some(whole_words)} inside words too")
