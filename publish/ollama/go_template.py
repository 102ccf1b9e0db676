"""A layout as one of Ollama's Go templates.

Each text is a Go string inside an action, so nothing in it can end an action, or the Modelfile's quotation.
"""

import re
from collections.abc import Sequence
from typing import TypeAlias
from unicodedata import ucd_3_2_0

from .layout import DATE_PARTS, SYSTEM, THINKING_TAGS, YESTERDAY, Layout

Lines: TypeAlias = list[str]

_MONTHS = "January February March April May June July August September October November December"
_DATES = {
    YESTERDAY: "yesterdayDate",
    DATE_PARTS["%Y"]: "slice currentDate 0 4",
    DATE_PARTS["%m"]: "slice currentDate 5 7",
    DATE_PARTS["%d"]: "slice currentDate 8 10",
    DATE_PARTS["%b"]: "slice $month 0 3",
    DATE_PARTS["%B"]: "$month",
}
_MARKS = re.compile(f"([{SYSTEM}{''.join(_DATES)}])")
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n"}
_WHITE_SPACE = r'" " "\n" "\r" "\t"'


def go_template(layout: Layout) -> str:
    return "\n".join(_Writer(layout).lines())


def is_printable(character: str) -> bool:
    """To every version of Go. Ollama drops any other character from a Modelfile, without a word."""
    return character == " " or ucd_3_2_0.category(character)[0] in "LMNPS"


class _Writer:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def lines(self) -> Lines:
        """Ollama joins all system messages into one, and the others by two line breaks where a role repeats."""
        is_last, again = "eq $i $last", self._text("\n\n")
        first = _choice([(is_last, self._join("only_question"))], self._join("first_question"))
        later = _choice([(is_last, self._join("last_question"))], self._join("question"))
        question = _choice([('eq $role ""', first), ('eq $role "user"', again)], later)
        answer = _choice(
            [('eq $role ""', self._join("first_answer")), ('eq $role "assistant"', again)], self._join("answer")
        )
        message = _choice(
            [
                ('eq .Role "assistant"', [*answer, *self._thinking(), *self._content("assistant")]),
                ('ne .Role "system"', [*question, *self._content("user")]),
            ]
        )
        body = [
            _action('$role := ""'),
            *_block("range $i, $_ := .Messages", message),
            *_choice([('eq $role ""', self._join("only_question", only_with_system=True))]),
            *_choice([('ne $role "assistant"', self._join("reply"))]),
        ]
        needed = (lines for use, lines in _definitions().items() if any(use in line for line in body))
        return [*(line for lines in needed for line in lines), *body]

    def _join(self, name: str, *, only_with_system: bool = False) -> Lines:
        def in_mode(plain: Lines, with_system: Lines) -> Lines:
            return with_system if only_with_system else _choice([("$.System", with_system)], plain)

        modes = [in_mode(*(self._text(getattr(joins, name)) for joins in mode)) for mode in self._layout.modes]
        return _choice([("$.Think", modes[-1])], modes[0])

    def _text(self, text: str) -> Lines:
        marks = _DATES | {SYSTEM: self._message("system", "$.System")}
        return [_action(marks.get(part) or _string(part)) for part in _MARKS.split(text) if part]

    def _content(self, role: str) -> Lines:
        return [_action(self._message(role, ".Content")), _action(f'$role = "{role}"')]

    def _message(self, role: str, field: str) -> str:
        return f'template "trim" {field}' if role in self._layout.trimmed else field

    def _thinking(self) -> Lines:
        """Ollama looks for this to learn the tags by which it parts a reply's reasoning from its answer."""
        opening, closing = THINKING_TAGS
        never_written = _action("if false") + opening + "{{ .Thinking }}" + closing + "{{ end }}"
        return [never_written] if len(self._layout.modes) > 1 else []


def _definitions() -> dict[str, Lines]:
    """By the name that shows their use. Ollama's templates have no function to trim, to subtract or to name a month."""
    all_but_one = "(len (slice . 1))"
    trim = [
        ("not .", []),
        (f"eq (slice . 0 1) {_WHITE_SPACE}", [_action('template "trim" slice . 1')]),
        (f"eq (slice . {all_but_one}) {_WHITE_SPACE}", [_action(f'template "trim" slice . 0 {all_but_one}')]),
    ]
    months = [
        _action(f'if eq (slice currentDate 5 7) "{number:02}"') + _action(f'$month = "{name}"') + _action("end")
        for number, name in enumerate(_MONTHS.split(), 1)
    ]
    last = _choice([('eq .Role "user"', [_action("$last = $i")])])
    return {
        'template "trim"': _block('define "trim"', _choice(trim, [_action(".")])),
        "$month": [_action('$month := ""'), *months],
        "$last": [_action("$last := 0"), *_block("range $i, $_ := .Messages", last)],
    }


def _choice(cases: Sequence[tuple[str, Lines]], otherwise: Sequence[str] = ()) -> Lines:
    """An `if`, unless all its branches are the same."""
    if all(lines == list(otherwise) for _, lines in cases):
        return list(otherwise)
    branches = [(f"{'else ' * bool(number)}if {test}", lines) for number, (test, lines) in enumerate(cases)]
    branches += [("else", list(otherwise))] * bool(otherwise)
    return [line for head, lines in branches for line in _block(head, lines)[:-1]] + [_action("end")]


def _block(head: str, lines: Lines) -> Lines:
    return [_action(head), *(f"  {line}" for line in lines), _action("end")]


def _action(code: str) -> str:
    return "{{- " + code + " }}"


def _string(text: str) -> str:
    def escaped(character: str) -> str:
        if is_printable(character):
            return character
        return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="replace"))

    return '"' + "".join(_ESCAPES.get(character) or escaped(character) for character in text) + '"'
