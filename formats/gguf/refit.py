"""Fits new metadata into a file's existing header, so that an in-place edit moves no tensor.

ggml wants the first tensor at the first aligned byte after the header, so a shorter header cannot leave a gap. The
room is taken up by a key that holds only spaces, and which later edits shrink again.
"""

from ..metadata import Metadata
from ..model import Entry, Model
from ..tensors import Stored
from . import spec
from .writer import layout


def refitted_header(file: Model, metadata: Metadata) -> bytes | None:
    """A header, with its padding, under which no tensor of this one file moves. None if there is no such header."""
    tensors = {name: tensor for name, tensor in file.tensors.items() if isinstance(tensor, Stored)}
    if not tensors:
        return None
    entries = [Entry(name, tensor.type, tensor.shape, tensor.nbytes) for name, tensor in tensors.items()]
    offsets = {name: tensor.offset for name, tensor in tensors.items()}
    start = min(offsets.values())
    metadata = {key: value for key, value in metadata.items() if key != spec.FILLER}
    if (laid := layout(metadata, entries)).offsets != offsets:
        spare = start - len(layout(metadata | {spec.FILLER: ""}, entries).headers[0])
        if spare < 0 or start > spec.MAX_HEADER_BYTES:
            return None
        laid = layout(metadata | {spec.FILLER: " " * spare}, entries)
    return laid.headers[0].ljust(start, b"\0") if laid.offsets == offsets else None
