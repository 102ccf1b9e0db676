"""Importance matrices in both of llama-imatrix's forms, written without ggufsmith."""

import struct

import gguf
import numpy as np


def random_importance(shapes):
    """(experts, columns) for each matrix of a layer."""
    rng = np.random.default_rng(0)
    return {
        name: rng.lognormal(0, 1, (shape[0] if len(shape) == 3 else 1, shape[-1])).astype(np.float32)
        for name, shape in shapes.items()
        if name.startswith("blk.") and len(shape) > 1
    }


def save_imatrix(path, importance, tokens=3):
    """An expert whose importance is all zero is recorded as never chosen."""
    writer = gguf.GGUFWriter(path, "unused")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["text.txt"])
    writer.add_uint32("imatrix.chunk_count", 3)
    writer.add_uint32("imatrix.chunk_size", 512)
    for name, means in importance.items():
        counts = (np.arange(tokens, tokens + len(means), dtype=np.float32) * means.any(axis=1))[:, None]
        writer.add_tensor(f"{name}.in_sum2", means * counts)
        writer.add_tensor(f"{name}.counts", counts)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def save_legacy_imatrix(path, importance):
    def text(value):
        return struct.pack("<i", len(value)) + value.encode()

    entries = [text(name) + struct.pack("<ii", 3, m.size) + (3 * m).tobytes() for name, m in importance.items()]
    path.write_bytes(struct.pack("<i", len(entries)) + b"".join(entries) + struct.pack("<i", 3) + text("text.txt"))
    return path
