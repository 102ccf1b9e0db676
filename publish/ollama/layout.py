"""A chat template as the fixed texts that it writes between the messages."""

from typing import NamedTuple

# Unicode's noncharacters, which no template holds, stand for what is known only when a chat is laid out.
SYSTEM, YESTERDAY = "\ufdd0", "\ufdd1"
DATE_PARTS = {"%Y": "\ufdd2", "%m": "\ufdd3", "%d": "\ufdd4", "%b": "\ufdd5", "%B": "\ufdd6"}
THINKING_TAGS = "<think>", "</think>"


class Joins(NamedTuple):
    """A question is a message of the user, and an answer one of the assistant."""

    first_question: str
    """What precedes it, if more follow. Like the others, this may hold the system message."""
    only_question: str
    first_answer: str
    """In a chat that opens with one, as it does once Ollama has dropped the oldest message."""
    answer: str
    question: str
    last_question: str
    reply: str
    """What follows the last question: the generation prompt."""


class Mode(NamedTuple):
    without_system: Joins
    with_system: Joins


class Layout(NamedTuple):
    modes: tuple[Mode, ...]
    """One; or for a model that thinks, that without thinking and that with it."""
    trimmed: tuple[str, ...]
    """The roles whose messages lose the white space at their ends."""
    closing: str
    """What follows an answer that ends a chat."""


class NoLayoutError(Exception):
    """The chat template cannot be restated. The message says why."""
