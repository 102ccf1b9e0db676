"""Unsloth's mixtures of experts. bitsandbytes quantizes only linear layers, so each expert was made two of those."""

import re
from collections import defaultdict

from ...formats import views
from ...formats.checkpoint import Checkpoint
from ...formats.tensors import Tensor
from ...quant.errors import FormatError
from ..lora.experts import is_input_first

_EXPERT = re.compile(r"(?P<stack>.+\.experts\.(gate_up|down)_proj)s\.(?P<number>\d{1,4})\.(?P<kind>weight|bias)")
_ROUTER = re.compile(r"(?<=\.router\.)linear\.")


def restacked(tensors: dict[str, Tensor], checkpoint: Checkpoint) -> dict[str, Tensor]:
    """The same weights, with those experts and their routers as transformers has them."""
    stacks: dict[str, dict[int, Tensor]] = defaultdict(dict)
    others = {}
    for name, tensor in tensors.items():
        if found := _EXPERT.fullmatch(name):
            stacks[found["stack"] + "_bias" * (found["kind"] == "bias")][int(found["number"])] = tensor
        else:
            others[name] = tensor
    if not stacks:
        return tensors
    restored = {_ROUTER.sub("", name): tensor for name, tensor in others.items()}
    for name, experts in stacks.items():
        if max(experts) >= len(experts) or len({expert.shape for expert in experts.values()}) > 1:
            cause = "one of these experts is missing, or has another shape"
            raise FormatError.of("missing-tensor", name, cause, "download the weights again")
        stack = views.stack([experts[number] for number in range(len(experts))])
        is_transposed = len(stack.shape) == 3 and is_input_first(checkpoint.config)
        restored[name] = views.swapaxes(stack, 1, 2) if is_transposed else stack
    return restored
