"""The template and the parameters with which Ollama chats as the source does."""

from collections.abc import Mapping
from typing import NamedTuple

from ...architectures.tokenizers.chat_templates import GENERATION_TAG, MAX_TEMPLATE_CHARACTERS, is_jinja
from ...architectures.tokenizers.end_tokens import ends_by_name
from ...convert.vocabulary.stored import GgufTokenizer
from ...formats.gguf import keys
from ...formats.metadata import Value, plain
from ...quant.errors import FormatError
from ..purpose import purpose
from .go_template import go_template
from .layout import Joins, Layout, Mode, NoLayoutError

RUNS_JINJA = "0.30.0"
"""The first Ollama that can use a file's own chat template, and that takes shards."""

# Ollama does not read these keys, which are under general.sampling.
_SAMPLING = {
    "temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p", "penalty_repeat": "repeat_penalty",
}  # fmt: skip


class Settings(NamedTuple):
    sampling: Mapping[str, float]
    stops: tuple[str, ...] = ()
    template: str = ""
    fault: str = ""
    """Why there is no `template`, though the file has a chat template."""


def settings(metadata: Mapping[str, Value]) -> Settings:
    if purpose(metadata) != "chat":
        return Settings(_sampling(metadata))
    try:
        tokenizer = GgufTokenizer(metadata)
        layout = _layout(tokenizer)
    except FormatError as error:
        return Settings(_sampling(metadata), fault=f"{error.notice.subject} is {error.notice.cause}")
    except NoLayoutError as error:
        return Settings(_sampling(metadata), fault=str(error))
    return Settings(_sampling(metadata), _stops(tokenizer, layout), go_template(layout))


def _layout(tokenizer: GgufTokenizer) -> Layout:
    from .probing import find_layout

    if not is_jinja(template := tokenizer.text(keys.TEMPLATE)):
        raise NoLayoutError("it is not Jinja")
    if len(template) > MAX_TEMPLATE_CHARACTERS:
        raise NoLayoutError("it is too long")
    special = {f"{role}_token": tokenizer.tokens[index] for role, index in tokenizer.roles.items()}
    layout = find_layout(GENERATION_TAG.sub(r"\1with", template), special)
    added = special.get("bos_token", "") if tokenizer.flag(keys.ADD_BOS) else ""

    def after_bos(joins: Joins) -> Joins:
        """Ollama adds that token even to a prompt that starts with it."""
        openings = "first_question", "only_question", "first_answer"
        return joins._replace(**{name: getattr(joins, name).removeprefix(added) for name in openings})

    return layout._replace(modes=tuple(Mode(*map(after_bos, mode)) for mode in layout.modes))


def _stops(tokenizer: GgufTokenizer, layout: Layout) -> tuple[str, ...]:
    """Those of llama.cpp, of which Ollama's own engine knows only EOS; and whatever else ends an answer.

    A stop is matched as text, so no ordinary token may be one.
    """
    controls = [token for token, type in zip(tokenizer.tokens, tokenizer.types, strict=True) if type == keys.CONTROL]
    stated = [tokenizer.tokens[index] for role, index in tokenizer.roles.items() if role in ("eos", "eot", "eom")]
    ends = sorted({*stated, *ends_by_name(tokenizer.tokens)}.intersection(controls) - {""})
    to_question = layout.modes[0].without_system.question
    if any(end in layout.closing + to_question for end in ends):
        return tuple(ends)
    closers = [token for token in controls if token and token in layout.closing]
    closer = max(closers, key=layout.closing.rindex, default=to_question.rstrip())
    return (*ends, closer) if closer else tuple(ends)


def _sampling(metadata: Mapping[str, Value]) -> dict[str, float]:
    stated = {name: plain(metadata.get(f"general.sampling.{key}", "")) for key, name in _SAMPLING.items()}
    return {
        name: int(value) if name == "top_k" else float(f"{value:.6g}")
        for name, value in stated.items()
        if type(value) in (int, float) and abs(value) < 1 << 31
    }
