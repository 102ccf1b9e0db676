"""What our reader takes and ggml's does not."""

from collections.abc import Iterator

from ...formats.gguf import journal, shards, spec
from ...formats.model import Model
from .findings import Finding, edit, error, warning


def check(model: Model) -> Iterator[Finding]:
    if journal.saved_header(model.sources[0]):
        yield error(model.sources[0].name, "an edit was interrupted", "run `ggufsmith edit FILE` to undo it")
    for key, value in model.metadata.items():
        if isinstance(value, tuple):
            yield error(key, "llama.cpp reads no array of arrays", edit("remove", key))
        if not key:
            yield error("metadata", "a key has no name", edit("remove", key))
    for name, tensor in model.tensors.items():
        if not spec.is_short(name):
            cause = f"llama.cpp loads no name longer than {spec.MAX_NAME_BYTES} bytes"
            yield warning(name, cause, "use the runtime that the file was made for")
        if not tensor.size:
            yield error(name, f"its shape is {tensor.shape}, so it holds nothing")


def check_packing(model: Model) -> Iterator[Finding]:
    for number, tensors in enumerate(shards.tensors_by_file(model)):
        if not tensors:
            continue
        # A later shard need not repeat the first one's alignment, and then has the default.
        alignments = {spec.alignment_of(model.metadata, ""), *([spec.DEFAULT_ALIGNMENT] if number else [])}
        places = {min(tensor.offset for tensor in tensors.values())}
        for name, tensor in tensors.items():
            if tensor.offset not in places:
                cause = "it does not follow the tensor listed before it, as llama.cpp requires"
                yield error(name, cause, "run `ggufsmith edit FILE -o OUT`, which packs the tensors in order")
                break
            places = {spec.padded(tensor.offset + tensor.nbytes, alignment) for alignment in alignments}
