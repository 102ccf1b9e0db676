"""Files that go with a model: adapters and importance matrices."""

from collections.abc import Iterator

from ...formats import imatrix
from ...formats.model import Model
from .findings import Finding, edit, error

_A, _B = ".lora_a", ".lora_b"


def check_adapter(model: Model) -> Iterator[Finding]:
    if str(model.metadata.get("adapter.type")) != "lora":
        cause = "llama.cpp loads only the type `lora`"
        yield error("unsupported-adapter", "adapter.type", cause, edit("set", "adapter.type=lora"))
    yield from _check_pairs(model, _A, _B)
    for name, tensor in model.tensors.items():
        if name.endswith(_A) and (b := model.tensors.get(name.removesuffix(_A) + _B)):
            # The first factor of an embedding is stored transposed.
            rank = tensor.shape[-1:] if name.endswith(f"token_embd.weight{_A}") else tensor.shape[-2:-1] or (1,)
            if rank != b.shape[-1:]:
                cause = f"its shape {tensor.shape} and the other factor's {b.shape} differ in rank"
                yield error("bad-adapter", name, cause)
        elif not name.endswith((_A, _B, "_norm.weight")):
            cause = "an adapter can hold only pairs of factors"
            yield error("unsupported-adapter", name, cause, "merge the adapter into its base model")


def check_imatrix(model: Model) -> Iterator[Finding]:
    yield from _check_pairs(model, imatrix.SUMS, imatrix.COUNTS)
    for name, sums in model.tensors.items():
        counts = model.tensors.get(name.removesuffix(imatrix.SUMS) + imatrix.COUNTS)
        if counts and counts.size and sums.size % counts.size:
            yield error("wrong-shape", name, f"its shape {sums.shape} does not go with {counts.size} counts")


def _check_pairs(model: Model, *endings: str) -> Iterator[Finding]:
    stems = {name.rpartition(".")[0]: None for name in model.tensors if name.endswith(endings)}
    if not stems:
        yield error("missing-tensor", model.sources[0].name, f"it holds no {' and '.join(endings)} tensors")
    for name in (stem + ending for stem in stems for ending in endings):
        if name not in model.tensors:
            yield error("missing-tensor", name, "it is missing")
