"""What a tensor's name says of its place in a model, in any of the formats."""

import re
from typing import NamedTuple

_IN_BLOCK = re.compile(r"(?<![^.])(?:blk|blocks|layers)\.(\d{1,9})\.")
# Files from before experts were stacked number them in the name.
_ROUTED = re.compile(r"_(?:ch)?exps\.|ffn_(?:gate|up|down)\.\d")

# The first pattern that is found in a name gives its role.
_ROLES = {
    "norms": re.compile(r"norm|(?<![a-z])ln(?![a-z])"),
    "embeddings": re.compile(r"embd|embed|^emb\.|token_types"),
    "output": re.compile(r"^(output|head|lm_head|cls)\."),
    "experts": _ROUTED,
    "shared experts": re.compile("_shexp"),
    "routers": re.compile("ffn_gate_inp|exp_probs"),
    "recurrent": re.compile(r"ssm_|time_mix|shortconv|\.att\."),
    "attention": re.compile("attn"),
    "feed-forward": re.compile("ffn|mlp|channel_mix"),
}


class Place(NamedTuple):
    stack: str
    """What comes before the block number, such as `blk` or `encoder.blocks`."""
    block: int
    part: str
    """What comes after it."""


def place_of(name: str) -> Place | None:
    found = _IN_BLOCK.search(name)
    return found and Place(name[: found.start(1) - 1], int(found[1]), name[found.end() :])


def role_of(name: str) -> str:
    return next((role for role, pattern in _ROLES.items() if pattern.search(name)), "other")
