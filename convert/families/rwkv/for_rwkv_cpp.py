"""RWKV as rwkv.cpp holds it: training's names, with the decays worked out and the low-rank pairs transposed."""

from collections.abc import Iterator

from ....formats import rwkv_cpp
from ....formats.model import Model
from ...mapping.rules import Group, Rule, Weight, apply_rules
from ...mapping.steps import Reshape, Scale, Step, Transpose
from .transforms import BoundedExp, Fuse
from .weights import LERPS, Sizes, Weights

_LOG_DECAY = (BoundedExp(), Scale(-1))
_DECAY = (*_LOG_DECAY, BoundedExp(ceiling=1))


def write(weights: Weights) -> Model:
    s = weights.sizes
    metadata = rwkv_cpp.metadata_of(s.version, s.vocabulary, s.hidden, s.layers)
    return Model("rwkv.cpp", metadata, apply_rules(_rules(s), weights.tensors))


def read(model: Model) -> Weights:
    unused = {f"blocks.0.{name}" for name in rwkv_cpp.VALUE_RESIDUAL}
    tensors = {name: tensor for name, tensor in model.tensors.items() if name not in unused}
    sizes = Sizes.measure(tensors, file := model.sources[0].name)
    return Weights.restore(sizes, _rules(sizes), tensors, file)


def _rules(s: Sizes) -> Iterator[Rule]:
    def same(*names: str) -> Iterator[Rule]:
        return (Weight(name, name, shapes[name]) for name in names)

    shapes = s.shapes()
    yield from same("emb.weight", "blocks.0.ln0.weight", "blocks.0.ln0.bias")
    for number in range(s.layers):
        yield Group(f"blocks.{number}.", f"blocks.{number}.", _block(s, number))
    yield from same("ln_out.weight", "ln_out.bias", "head.weight")


def _block(s: Sizes, number: int) -> Iterator[Rule]:
    shapes, steps = s.block(number), _steps(s)
    renamed = {"att.time_faaaa": "att.time_first"} if s.version == "5.1" else {}
    fused = [f"att.x_{letter}" for letter in LERPS["7"] if s.version == "7"]
    if fused:
        yield Fuse(fused, "att.x_rwkvag", (len(fused), 1, s.hidden))
    for name, shape in shapes.items():
        if name not in fused:
            yield Weight(name, renamed.get(name, name), shape, steps.get(name, ()))


def _steps(s: Sizes) -> dict[str, tuple[Step, ...]]:
    by_head = Reshape((s.heads, 1 if s.version == "5.1" else s.head_size, 1))
    match s.version:
        case "4":
            return {"att.time_decay": _LOG_DECAY}
        case "5.1" | "5.2":
            # rwkv.cpp's norm of each head has 1/64 of the epsilon that version 5 is trained with. A head's output is
            # linear in its values, so 1/8 of those gives the trained result.
            values = (Scale(1 / 8),)
            return {"att.time_decay": (by_head, *_DECAY), "att.time_faaaa": (by_head,), "att.value.weight": values}
        case "6":
            own: dict[str, tuple[Step, ...]] = {"att.time_decay": (by_head,), "att.time_faaaa": (by_head,)}
        case _:
            vectors = ("att.w0", "att.a0", "att.v0", "att.k_k", "att.k_a", "ffn.x_k")
            own = dict.fromkeys(vectors, (Reshape((1, 1, s.hidden)),))
    return own | {f"att.{stem}{half}": (Transpose(),) for stem in s.ranks for half in "12"}
