"""Added tokens: which are special, how llama.cpp must spell them, and where it matches them differently."""

from ...architectures.tokenizers.end_tokens import ENDS_BY_NAME, NEWER_ENDS_BY_NAME
from ...formats.gguf import keys
from .checks import differs, some
from .settings import TokenizerConfig
from .table import SPACE, AddedToken, Vocabulary

# llama.cpp's chat parser reads these in Gemma 4's output, and control tokens are not shown to it.
_GEMMA4_MARKUP = frozenset(("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", '<|"|>'))
# The names by which llama.cpp finds its fill-in-the-middle tokens: prefix, suffix, middle, pad, repository, separator.
_FIM_TOKENS = (
    "<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> ▁<PRE> "
    "<|code_prefix|> <|prefix|> <|plamo:fim_prefix|>",
    "<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> ▁<SUF> "
    "<|code_suffix|> <|suffix|> <|plamo:fim_suffix|>",
    "<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> ▁<MID> "
    "<|code_middle|> <|middle|> <|plamo:fim_middle|>",
    "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]",
    "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>",
    "<|file_sep|> <|plamo:file_separator|>",
)


def adapt_added_tokens(vocabulary: Vocabulary, settings: TokenizerConfig) -> None:
    _mark_specials(vocabulary, settings.specials | _control_by_name(vocabulary))
    if vocabulary.model != "bert" and keys.ADD_SPACE_PREFIX in vocabulary.extra:
        _respell_spaces(vocabulary)
    if vocabulary.model == "gemma4":
        for index, token in vocabulary.added.items():
            if token.text in _GEMMA4_MARKUP:
                vocabulary.added[index] = token._replace(special=False)
    _report_matching(vocabulary, settings)


def _control_by_name(vocabulary: Vocabulary) -> set[str]:
    """llama.cpp makes control tokens of these whatever their type, and warns of each that was not one."""
    added = {token.text for token in vocabulary.added.values()}
    roles = [set(names.split()) for names in _FIM_TOKENS]
    ends = ENDS_BY_NAME | NEWER_ENDS_BY_NAME
    present = added | ends.union(*roles).intersection(vocabulary.tokens)
    controls = present & ends
    if "<|tool_response>" in present:  # as in Gemma 4, where </s> is HTML
        controls.discard("</s>")
    for names in roles:
        # It takes only one for each role, so an ordinary token that has a rival may well stay ordinary.
        controls |= names & (present if len(names & present) == 1 else added)
    return controls


def _mark_specials(vocabulary: Vocabulary, specials: frozenset[str]) -> None:
    """These tokens are special even where the tokenizer's own file lists them as ordinary."""
    known = {token.text: index for index, token in vocabulary.added.items()}
    for text in specials & known.keys():
        vocabulary.added[known[text]] = vocabulary.added[known[text]]._replace(special=True)
    if unlisted := specials - known.keys():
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


def _report_matching(vocabulary: Vocabulary, settings: TokenizerConfig) -> None:
    added = vocabulary.added.values()
    drops_spaces = vocabulary.model == "bert" or vocabulary.extra.get(keys.SQUEEZE_SPACES)
    if not drops_spaces and (stripping := [token.text for token in added if token.strips_spaces]):
        unless = ", unless general.name contains 'phi-3'" if settings.model_type == "phi3" else ""
        differs(vocabulary.path, f"keeps the white space beside {some(stripping)}{unless}")
    if whole_words := [token.text for token in added if token.single_word]:
        differs(vocabulary.path, f"finds {some(whole_words)} inside words too")
