"""Matrices with one input, which llama.cpp's converter writes as one tensor in Qwen3.5, and we write apart."""

from collections.abc import Callable, Iterator, Mapping

from ...formats import views
from ...formats.tensors import Tensor

# By the joined tensor's name: its two parts, and the rows of the second, given all its rows and the layer's values.
_JOINED: dict[str, tuple[str, str, Callable[[int, int], int]]] = {
    "attn_qkv_gate.weight": ("attn_qkv.weight", "attn_gate.weight", lambda _, values: values),
    "ssm_beta_alpha.weight": ("ssm_beta.weight", "ssm_alpha.weight", lambda rows, _: rows // 2),
}


def parted(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With the parts in place of each joined tensor. One of a shape that cannot be parted stays."""
    result = dict(tensors)
    for layer, ending in _found(tensors):
        first, second, rows_of_second = _JOINED[ending]
        whole, output = tensors[layer + ending], tensors.get(f"{layer}ssm_out.weight")
        cut = whole.row_count - rows_of_second(whole.row_count, output.columns if output else 0)
        if len(whole.shape) == 2 and 0 < cut < whole.row_count:
            del result[layer + ending]
            result[layer + first] = views.narrow(whole, 0, 0, cut)
            result[layer + second] = views.narrow(whole, 0, cut, whole.row_count)
    return result


def rejoined(tensors: Mapping[str, Tensor], like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Joined where those of `like` are."""
    result = dict(tensors)
    for layer, ending in _found(like):
        result[layer + ending] = views.concatenate([result.pop(layer + part) for part in _JOINED[ending][:2]])
    return result


def _found(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, str]]:
    """The prefix of the layer and the rest of the name, for each joined tensor."""
    return ((name.removesuffix(ending), ending) for name in tensors for ending in _JOINED if name.endswith(ending))
