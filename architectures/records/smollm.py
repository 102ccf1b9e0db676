"""Hugging Face's SmolLM3. The earlier ones are in `llama`."""

from .. import parts as p
from ..architecture import Architecture, Pruning
from ..layers import Cycle

RECORDS = (Architecture("smollm3", p.LLAMA | p.TIED, pruning=Pruning(without_rope=Cycle(4))),)
