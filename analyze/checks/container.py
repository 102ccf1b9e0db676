"""What our reader takes and ggml's does not."""

from collections.abc import Iterator

from ...architectures.records import architecture_of
from ...formats.gguf import journal, keys, shards, spec
from ...formats.gguf.values import is_utf8, type_of
from ...formats.model import Model
from .findings import REMAKE, Finding, edit, error, warning

_SPLIT_TYPES = {shards.NUMBER: "uint16", shards.COUNT: "uint16", shards.TENSOR_COUNT: "int32"}
_GGML = "llama.cpp and other programs that use ggml's reader"
_OTHER_RUNTIME = "use the runtime that the file was made for, such as ComfyUI-GGUF"


def check(model: Model) -> Iterator[Finding]:
    if journal.saved_header(model.sources[0]):
        cause = "an edit was interrupted"
        yield error("interrupted-edit", model.sources[0].name, cause, "run `ggufsmith edit FILE` to undo it")
    for key, value in model.metadata.items():
        if isinstance(value, tuple):
            yield error("bad-metadata", key, "llama.cpp reads no array of arrays", edit("remove", key))
        if not key:
            yield error("bad-metadata", "metadata", "a key has no name", edit("remove", key))
    for key, wanted in _SPLIT_TYPES.items():
        if key in model.metadata and (found := type_of(model.metadata[key])) != wanted:
            cause = f"it is {found}, and llama.cpp wants {wanted}"
            yield error("bad-metadata", key, cause, "run `ggufsmith edit FILE -o OUT`")
    report, remedy = (error, REMAKE) if architecture_of(model).is_for_llama_cpp else (warning, _OTHER_RUNTIME)
    for name, tensor in model.tensors.items():
        if not spec.is_short(name):
            yield report("over-limit", name, f"{_GGML} load no name longer than {spec.MAX_NAME_BYTES} bytes", remedy)
        if (rank := len(tensor.shape)) > spec.GGML_MAX_RANK:
            cause = f"it has {rank} dimensions, and {_GGML} load {spec.GGML_MAX_RANK} at most"
            yield report("over-limit", name, cause, remedy)
        if not tensor.size:
            yield error("wrong-shape", name, f"its shape is {tensor.shape}, so it holds nothing")


def check_text(model: Model) -> Iterator[Finding]:
    """ggml takes any bytes for a string, but the gguf package and whatever prints JSON do not."""
    for key, value in model.metadata.items():
        if not is_utf8(key):
            yield error("bad-metadata", key, "its name is not UTF-8", edit("remove", key))
        elif not is_utf8(value) and key in (keys.TOKENS, keys.MERGES):
            # Some converters store tokens that are part of a character as they are, and llama.cpp decodes them so.
            yield warning("bad-tokenizer", key, "some of its text is not UTF-8, which not every program can read")
        elif not is_utf8(value):
            yield error("bad-metadata", key, "its text is not UTF-8", edit("set", f"{key}=VALUE"))
    for name in model.tensors:
        if not is_utf8(name):
            yield error("damaged-file", name, "its name is not UTF-8")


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
                remedy = "run `ggufsmith edit FILE -o OUT`, which packs the tensors in order"
                yield error("damaged-file", name, cause, remedy)
                break
            places = {spec.padded(tensor.offset + tensor.nbytes, alignment) for alignment in alignments}
