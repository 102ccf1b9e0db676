"""What llama.cpp allocates to work in, beside weights and caches: on a CPU, with flash attention, as by default.

ggml gives a tensor's memory to later ones, so a compute buffer holds only the fullest moment of a micro-batch: its
widest layer, or its logits. The factors here allow for the gaps in between, and err on the high side.
"""

import re
from collections import Counter

from ..formats.metadata import whole_number
from ..formats.model import Model
from ..quant.types import TensorType
from . import projectors
from .cache import MICRO_BATCH, cells
from .hparams import HParams
from .records import architecture_of

_FLOAT_BYTES = 4
_EMBEDDING, _HEAD = "token_embd.weight", "output.weight"
_LAYER = re.compile(r"(.*\bblk\.\d+\.)(?!nextn\.)(ffn_)?")
# How many vectors of the model's width lie beside a layer's own values, and beside the logits.
_STREAMS_IN_LAYER, _STREAMS_AT_HEAD = 6, 8
# The types whose matrices the x86 backend copies into a layout of its own.
_REPACKED = frozenset(TensorType[name] for name in ("Q2_K", "Q4_0", "Q4_K", "IQ4_NL", "MXFP4"))


def copies(model: Model, name: str, type: TensorType) -> int:
    """How often a tensor is in memory. A tied embedding that is repacked as the head also stays, as the table."""
    is_tied = name == _EMBEDDING and _HEAD not in model.tensors and architecture_of(model).reads(_HEAD)
    return 2 if is_tied and type in _REPACKED else 1


def of_text_model(model: Model, hparams: HParams, context: int) -> int:
    """In bytes, the compute buffer and the output buffer."""
    architecture, tensors = hparams.architecture, model.tensors
    head = tensors.get(_HEAD) or tensors.get(_EMBEDDING)
    logits = head.row_count if head and architecture.reads(_HEAD) else 0
    # Each kind of cache has a mask in F16. Layers that share another's cache take a copy of it.
    sizes = {cells(block, context) for block in hparams.blocks if block.cached and block.attends}
    masks = sum(sizes) // (1 if hparams.number("attention.shared_kv_layers") else 2)
    scores = max(sizes, default=0) * architecture.cache.scores(hparams)
    table = tensors.get(f"per_layer_{_EMBEDDING}")
    per_layer_inputs = 4 * table.columns if table else 0  # the rows, a projection, its norm and their sum
    in_layer = _widest_layer(model, "", hparams.experts_used) + scores + _STREAMS_IN_LAYER * hparams.width
    at_head = logits + _STREAMS_AT_HEAD * hparams.width
    per_token = masks + per_layer_inputs + max(in_layer, at_head)
    return _FLOAT_BYTES * (min(context, MICRO_BATCH) * per_token + logits)


def of_projector(model: Model) -> int:
    """In bytes, the compute buffer for the image or the sound that llama.cpp warms up with. The towers share it."""
    values = 0
    for modality in ("vision", "audio"):
        if width := whole_number(model.metadata, f"clip.{modality}.embedding_length"):
            tower = projectors.warm_up(model.metadata, modality)
            in_layer = _widest_layer(model, f"{modality[0]}.", 1) + _STREAMS_IN_LAYER * width
            values = max(values, tower.positions * (tower.values + in_layer))
    return _FLOAT_BYTES * values


def _widest_layer(model: Model, prefix: str, experts_used: int) -> int:
    """For each token, the most values that attention, a recurrent layer or a feed-forward layer holds at once.

    These are what its matrices give, and what is made of that: the gated product, rotated keys, or a scan's results.
    """
    outputs = Counter[tuple[str, bool]]()
    for name, tensor in model.tensors.items():
        if len(tensor.shape) > 1 and name.startswith(prefix) and (layer := _LAYER.match(name)):
            is_experts = len(tensor.shape) == 3 and "exps." in name
            outputs[layer[1], bool(layer[2])] += experts_used * tensor.shape[1] if is_experts else tensor.row_count
    return max((3 * count // 2 if is_ffn else 2 * count for (_, is_ffn), count in outputs.items()), default=0)
