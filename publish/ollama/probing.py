"""Finds a chat template's layout by rendering chats of marks, and holds it to the template on other chats.

A template is a program from the source. It runs in Jinja's sandbox, as in transformers, and in a process of its own,
since the sandbox bounds neither time nor memory. That process imports no NumPy, whose buffers for each core would count
against its limit.
"""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import cycle
from typing import Any, NoReturn, Self

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from .layout import DATE_PARTS, SYSTEM, THINKING_TAGS, YESTERDAY, Joins, Layout, Mode, NoLayoutError

_MAX_SECONDS, _MAX_MEMORY, _MAX_PROMPT = 20, 1 << 30, 1 << 16
_MARK = "\ufdef"
_DATE_FORMAT = re.compile(r"""strftime_now\(\s*['"]([^'"]+)""")
_PROBE_DAY, _TRIAL_DAY = datetime(2087, 11, 23, 4, 56), datetime(2031, 4, 5, 19, 8)
_TRIAL_SYSTEM = 'Answer "briefly".\nUse <b>no</b> lists.'
_TRIAL_TEXTS = [f'{number}: Is it "noon" in Köln & <Oban>?\n\n  A \\ b.' for number in range(7)]


def find_layout(template: str, special_tokens: Mapping[str, str]) -> Layout:
    """`special_tokens` are the variables of a template, such as `bos_token`."""
    command, request = [sys.executable, "-P", "-m", __name__], json.dumps([template, special_tokens])
    try:
        done = subprocess.run(command, input=request.encode(), capture_output=True, timeout=_MAX_SECONDS, check=True)
    except subprocess.SubprocessError:
        raise NoLayoutError("it runs out of time or memory") from None
    if isinstance(found := json.loads(done.stdout), str):
        raise NoLayoutError(found)
    modes, trimmed, closing = found
    return Layout(tuple(Mode(Joins(*plain), Joins(*system)) for plain, system in modes), tuple(trimmed), closing)


@dataclass(frozen=True)
class _Renderer:
    template: Template
    variables: Mapping[str, object]
    date_formats: Sequence[str]
    as_parts: bool = False
    """Some multimodal templates take a message's content only as a list."""

    def setting(self, **variables: object) -> Self:
        return replace(self, variables={**self.variables, **variables})

    def prompt(self, system: str, texts: Sequence[str], day: datetime = _PROBE_DAY) -> str | None:
        """`texts` are questions and answers in turn, and an empty one is left out. None if the template refuses."""
        said = [("system", system), *zip(cycle(("user", "assistant")), texts)]
        messages = [{"role": role, "content": self._content(text)} for role, text in said if text]
        try:
            prompt = self.template.render(self.variables, messages=messages, strftime_now=day.strftime)
        except Exception:
            return None
        return prompt if len(prompt) <= _MAX_PROMPT else None

    def around(self, system: str, texts: Sequence[str]) -> list[str] | None:
        """The prompt's pieces around each `_MARK`, with marks for today's date. None unless all marks get through."""
        prompt = self.prompt(system, texts) or ""
        for date_format in self.date_formats:
            marked = re.sub("%.", lambda part: DATE_PARTS.get(part[0], part[0]), date_format)
            prompt = prompt.replace(_PROBE_DAY.strftime(date_format), marked)
        pieces = prompt.replace(_yesterday(_PROBE_DAY), YESTERDAY).split(_MARK)
        return pieces if len(pieces) == texts.count(_MARK) + 1 else None

    def _content(self, text: str) -> object:
        return [{"type": "text", "text": text}] if self.as_parts else text


def _layout(template: str, special_tokens: Mapping[str, str]) -> Layout:
    variables = {"add_generation_prompt": True, "tools": None, "documents": None, **special_tokens}
    date_formats = sorted({"%Y-%m-%d", *_DATE_FORMAT.findall(template)}, key=lambda each: (-len(each), each))
    renderer = _Renderer(_compiled(template), variables, date_formats)
    if not renderer.around("", [_MARK]):
        renderer = replace(renderer, as_parts=True)
    thinks = all(tag in template for tag in THINKING_TAGS)
    renderers = [renderer.setting(enable_thinking=on) for on in (False, True)] if thinks else [renderer]
    ended = renderer.setting(add_generation_prompt=False).around("", [_MARK] * 2) or [""]
    return Layout(tuple(map(_mode, renderers)), _trimmed(renderer), ended[-1])


def _mode(renderer: _Renderer) -> Mode:
    plain = _joins(renderer, "", "")
    if renderer.prompt(SYSTEM, [_MARK]) is not None:
        return Mode(plain, _joins(renderer, SYSTEM, _TRIAL_SYSTEM))
    # Gemma 2's template refuses a system message. Ollama has no way to, and by custom puts it into the first question.
    first, only = (f"{opening}{SYSTEM}\n\n" for opening in (plain.first_question, plain.only_question))
    return Mode(plain, plain._replace(first_question=first, only_question=only, first_answer=first + plain.answer))


def _joins(renderer: _Renderer, system: str, trial_system: str) -> Joins:
    short, long = (renderer.around(system, [_MARK] * count) for count in (1, 5))
    if not (short and long):
        raise NoLayoutError("it refuses a plain chat, or leaves out some of its messages")
    first_question, answer, question, _, last_question, reply = long
    # A template that wants a question first gets an empty one.
    first_answer, *_ = renderer.around(system, ["", _MARK, _MARK]) or [first_question + answer]
    joins = Joins(first_question, short[0], first_answer, answer, question, last_question, reply)
    for texts in (_TRIAL_TEXTS[:count] for count in (1, 3, 5, 7)):
        if _laid_out(joins, trial_system, texts) != renderer.prompt(trial_system, texts, _TRIAL_DAY):
            raise NoLayoutError("what it writes depends on the time, or on the number or the text of the messages")
    return joins


def _laid_out(joins: Joins, system: str, texts: Sequence[str]) -> str:
    """As the Go template will do it."""
    between = [joins.first_question, *[joins.answer, joins.question] * (len(texts) // 2)]
    between[-1] = joins.last_question if len(texts) > 1 else joins.only_question
    prompt = "".join(join + text for join, text in zip(between, texts, strict=True)) + joins.reply
    values = {mark: _TRIAL_DAY.strftime(part) for part, mark in DATE_PARTS.items()}
    return prompt.translate(str.maketrans(values | {SYSTEM: system, YESTERDAY: _yesterday(_TRIAL_DAY)}))


def _trimmed(renderer: _Renderer) -> tuple[str, ...]:
    padded = f" \n{_MARK}\n "
    system = SYSTEM if renderer.prompt(SYSTEM, [_MARK]) else ""
    chats = {
        "system": (padded.replace(_MARK, SYSTEM), [_MARK, _MARK, _MARK]),
        "user": (system, [_MARK, _MARK, padded]),
        "assistant": (system, [_MARK, padded, _MARK]),
    }
    plain = renderer.prompt(system, [_MARK] * 3)
    return tuple(role for role, chat in chats.items() if renderer.prompt(*chat) == plain)


def _yesterday(day: datetime) -> str:
    return f"{day - timedelta(days=1):%Y-%m-%d}"


def _compiled(template: str) -> Template:
    """With the settings and the additions of transformers."""

    def refuse(message: str) -> NoReturn:
        raise TemplateError(message)

    def to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.globals["raise_exception"], environment.filters["tojson"] = refuse, to_json
    try:
        return environment.from_string(template)
    except (TemplateError, SyntaxError, RecursionError):
        raise NoLayoutError("it is not valid Jinja") from None


def _main() -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    try:
        json.dump(_layout(*json.load(sys.stdin)), sys.stdout)
    except NoLayoutError as error:
        json.dump(str(error), sys.stdout)


if __name__ == "__main__":
    _main()
