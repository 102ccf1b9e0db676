"""The built-in inputs."""

import random
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

TEXTS = (
    "The tide turns at noon, and the ferry won't wait.",
    "I'm told they'll say it's what we've done; DON'T ask, he'd've gone. O'Neill's 'quoted' word.",
    "7 42 365 2048 86400 1234567 3.14159 -0.5 1,000,000 $19.99 50% 2031-04-05 23:59 v2.10 x86_64 4k",
    "in 1999,2000 and  2001:\n10\n\n200\t3000",
    "two  spaces,   three,    four,        eight",
    "lines\n\n\nwith\r\nends \n \n\tand\t\ttabs.\n",
    "def mean(xs):\n    if not xs:\n        return None  # empty\n\n    return sum(xs) / len(xs)\n",
    'for (int i = 0; i < n; ++i) {\n\tpath += "/usr/lib/";\n}\n// parseHTTPHeader snake_case a->b::c != d',
    '<p class="x">&amp;</p> https://example.org/a?b=1#c me@example.org **bold** `code` \\frac{a}{b} ...!?',
    "Größe und Übermut; où est l'été? ¿Qué año? Zażółć gęślą.",
    "Прилив начнётся в полдень. Η παλίρροια γυρίζει.",
    "渡轮中午出发，请勿迟到。フェリーは正午に出ます。",
    "تغادر العبارة ظهرا המעבורת יוצאת",
    "Launch 🚀 and smile 😀😀 👍",
)
# llama.cpp splits these otherwise for some tokenizers, whatever the file says: it applies no Unicode normalizer,
# has its own rules for combining marks, and treats spaces at the ends of a text in one fixed way.
DELICATE_TEXTS = (
    " a space first",
    "   spaces at both ends   ",
    "नौका दोपहर को चलती है",
    "เรือออกตอนเที่ยง",
    "배는 정오에 떠납니다",
    "cafe\u0301 nai\u0308ve",
    "ＡＢＣ １２３ ١٢٣٤ ﬁ ™ … ² a\u00a0b\u3000c",
    "👨\u200d👩\u200d👧 ❤️ 🇫🇷 👍🏽",
)


class Conversation(NamedTuple):
    name: str
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None = None
    thinking: bool | None = None
    is_plain: bool = True
    """llama-server rewrites tool calls and reasoning before the template sees them, so only the rest must be equal."""


def _says(role: str, content: str, **more: object) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


QUESTION, ANSWER = _says("user", "When does the ferry leave?"), _says("assistant", "It leaves at noon")
_AGAIN = _says("user", "And the next one?")
_PORT = {"type": "object", "properties": {"port": {"type": "string", "description": "Its name"}}, "required": ["port"]}
_TOOLS = [{"type": "function", "function": {"name": "timetable", "description": "Departures", "parameters": _PORT}}]
_CALL = {"type": "function", "id": "a1b2c3d4e", "function": {"name": "timetable", "arguments": {"port": "Oban"}}}
_CALLED = [_says("assistant", "", tool_calls=[_CALL]), _says("tool", "12:00", tool_call_id=_CALL["id"])]
_REASONED = ANSWER | {"reasoning_content": "The timetable says 12:00."}

CONVERSATIONS = (
    Conversation("one question", [QUESTION]),
    Conversation("a system message", [_says("system", "Answer briefly."), QUESTION]),
    Conversation("several turns", [QUESTION, ANSWER, _AGAIN]),
    Conversation("tools", [QUESTION], _TOOLS, is_plain=False),
    Conversation("a tool call", [QUESTION, *_CALLED], _TOOLS, is_plain=False),
    Conversation("thinking on", [QUESTION, _REASONED, _AGAIN], thinking=True, is_plain=False),
    Conversation("thinking off", [QUESTION], thinking=False, is_plain=False),
)

STORY = (
    "The harbour master kept a ledger of every boat that came in before the winter storms. She wrote down what each "
    "one carried and where it tied up, because the owners always asked, weeks later, and never remembered themselves. "
    "Her nephew, who was studying mathematics in the city, once offered to replace the book with a short program:\n\n"
    "def total(boats):\n    return sum(boat.crates for boat in boats if boat.docked)\n\n"
    "She thanked him, and asked whether it would still work when the power failed. Le lendemain, il a plu sans arrêt. "
    "These are the entries for that autumn.\n\n"
)
_BOATS = ("Heron", "Marigold", "Osprey", "Juniper", "Petrel", "Saffron", "Tern", "Willow", "Curlew", "Bramble")
_CARGOES = ("salt", "herring", "timber", "wool", "apples", "slate", "rope", "barley", "coal", "candles", "tea")
_ENTRIES = (
    "The {boat} brought {crates} crates of {cargo} to pier {pier}.",
    "At pier {pier}, the crew of the {boat} unloaded {cargo}, {crates} crates in all.",
    "Fog held up the {boat}, whose {crates} crates of {cargo} reached pier {pier} after dark.",
    "Nobody came for the {cargo} that the {boat} left on pier {pier}, so {crates} crates went to auction.",
)


def ledger() -> Iterator[str]:
    """An endless text, in which lines quote far earlier ones, so that a model has to attend over long distances."""
    chance, entries = random.Random(0), []
    yield STORY
    for number in count(1):
        facts = {"crates": chance.randrange(12, 990), "pier": chance.randrange(1, 30)}
        entries.append(
            chance.choice(_ENTRIES).format(boat=chance.choice(_BOATS), cargo=chance.choice(_CARGOES), **facts)
        )
        yield f"Entry {number}: {entries[-1]}\n"
        if number % 3 == 0:
            earlier = chance.randrange(number // 3)
            yield f"An owner asked about entry {earlier + 1}, and she read it out: {entries[earlier]}\n"
