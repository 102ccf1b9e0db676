"""The kinds of file that a release writes, spelled out byte by byte, so that none has to be committed.

`record` has the installed release write each one, and keeps its digest. That ties these layouts to the release.
"""

import hashlib
import json
import math
import os
import struct
import warnings
from contextlib import suppress
from unittest import mock

import gguf
import numpy as np

import ggufsmith

from . import rwkv
from .checkpoints import save_llama

Q8_0 = gguf.GGMLQuantizationType.Q8_0


def digest(data):
    return hashlib.sha256(data).hexdigest()


def counted(shapes):
    """Positive values that depend on no random generator."""
    return {
        name: ((np.arange(math.prod(shape)) * 37 + 11 * number) % 101 + 1).astype("<f4").reshape(shape) / 256
        for number, (name, shape) in enumerate(shapes.items())
    }


def _string(text):
    return struct.pack("<Q", len(text)) + text.encode()


def _value(value):
    if isinstance(value, list):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(_string, value))
    return struct.pack("<I", 8) + _string(value) if isinstance(value, str) else struct.pack("<II", 4, value)


def _aligned(data):
    return data + bytes(-len(data) % 32)


def _gguf(metadata, tensors):
    """The header, unaligned, and the data of a file of F32 tensors."""
    header, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), b""
    header += b"".join(_string(key) + _value(value) for key, value in metadata.items())
    for name, values in tensors.items():
        header += _string(name) + struct.pack(f"<I{values.ndim}QIQ", values.ndim, *values.shape[::-1], 0, len(data))
        data += _aligned(values.tobytes())
    return header, data


# An in-place edit removes the description, which is long enough to span several sectors.
EDITED = {"general.architecture": "llama", "general.name": "Tiny"}
UNEDITED = EDITED | {"general.description": "A long one. " * 100}
TENSORS = counted({"token_embd.weight": (4, 32), "output_norm.weight": (32,)})
_HEADER, _DATA = _gguf(UNEDITED, TENSORS)


def unedited_gguf():
    return _aligned(_HEADER) + _DATA


def padded_gguf():
    spare = len(_aligned(_HEADER)) - len(_gguf(EDITED | {"edit.padding": ""}, TENSORS)[0])
    return b"".join(_gguf(EDITED | {"edit.padding": " " * spare}, TENSORS))


def half_edited_gguf():
    """The new header is written but for its first 24 bytes, which point to a copy of the old one."""
    old, file = _aligned(_HEADER), padded_gguf() + b"ggufsmith: the header before an edit\n"
    return b"GGUFEDIT" + struct.pack("<QQ", len(file), len(old)) + file[24:] + old


_MATRICES = "attn_k", "attn_output", "attn_q", "attn_v", "ffn_down", "ffn_gate", "ffn_up"
IMPORTANCE = counted({f"blk.{n}.{name}.weight": (1, 256) for n in range(2) for name in _MATRICES})
"""For `save_llama`'s model."""


def imatrix():
    """The header and the data. Only the header has a digest, since measured values differ between machines."""
    metadata = {"general.type": "imatrix", "imatrix.datasets": ["text.txt"]}
    tensors = {}
    for name, means in IMPORTANCE.items():
        tensors |= {f"{name}.in_sum2": 16 * means, f"{name}.counts": np.full((1, 1), 16, "<f4")}
    header, data = _gguf(metadata | {"imatrix.chunk_count": 2, "imatrix.chunk_size": 8}, tensors)
    return _aligned(header), data


def _records(tensors, quantized, q8_0):
    """The tensors of rwkv.cpp and whisper.cpp, which number Q8_0 differently."""
    data = b""
    for name, values in tensors.items():
        type = q8_0 if name in quantized else int(values.dtype == np.float16)
        data += struct.pack(f"<3I{values.ndim}I", values.ndim, len(name), type, *values.shape[::-1]) + name.encode()
        data += (gguf.quantize(values, Q8_0) if name in quantized else values).tobytes()
    return data


def rounded(tensors, quantized):
    """The values that a file holds."""
    return tensors | {name: gguf.dequantize(gguf.quantize(tensors[name], Q8_0), Q8_0) for name in quantized}


RWKV = counted({name: s[-1:] if s[0] == 1 else s for name, s in rwkv.shapes("4", hidden=32, layers=2).items()})
RWKV |= {name: -values for name, values in RWKV.items() if name.endswith("time_decay")}  # stored as -exp(w)
RWKV_MATRICES = [name for name, values in RWKV.items() if values.ndim == 2 and name.startswith("blocks.")]


def rwkv_cpp(*, quantized=True):
    header = b"fmgg" + struct.pack("<5I", 101, 256, 32, 2, 9 * quantized)
    return header + _records(RWKV, RWKV_MATRICES * quantized, 9)


def _whisper_shapes(width=32):
    def module(name, *shape):
        return {f"{name}.weight": shape, f"{name}.bias": (shape[0], 1) if len(shape) == 3 else shape[:1]}

    shapes = {"encoder.positional_embedding": (8, width), "decoder.positional_embedding": (4, width)}
    shapes |= module("encoder.conv1", width, 80, 3) | module("encoder.conv2", width, width, 3)
    shapes |= {"decoder.token_embedding.weight": (16, width)}
    shapes |= module("encoder.ln_post", width) | module("decoder.ln", width)
    for stem in ("encoder.blocks.0.attn", "decoder.blocks.0.attn", "decoder.blocks.0.cross_attn"):
        shapes |= module(f"{stem}_ln", width) | {f"{stem}.key.weight": (width, width)}
        for part in ("query", "value", "out"):
            shapes |= module(f"{stem}.{part}", width, width)
    for stem in ("encoder.blocks.0.mlp", "decoder.blocks.0.mlp"):
        shapes |= module(f"{stem}_ln", width) | module(f"{stem}.0", 4 * width, width)
        shapes |= module(f"{stem}.2", width, 4 * width)
    return shapes


WHISPER = counted(_whisper_shapes())
WHISPER_MATRICES = [name for name, values in WHISPER.items() if values.ndim == 2 and name.endswith(".weight")]


def whisper_cpp(*, quantized=True):
    header = b"lmgg" + struct.pack("<13I", 16, 8, 32, 2, 1, 4, 32, 2, 1, 80, 2007 * quantized, 80, 201)
    header += counted({"filters": (80, 201)})["filters"].tobytes()
    header += struct.pack("<I", 3) + b"".join(struct.pack("<I", len(token)) + token for token in (b" ", b"a", b"\xff"))
    tensors = {name: v.astype("<f2") if quantized and v.ndim == 3 else v for name, v in WHISPER.items()}
    return header + _records(tensors, WHISPER_MATRICES * quantized, 8)


def digests():
    files = {
        "edited GGUF": padded_gguf(),
        "interrupted edit": half_edited_gguf(),
        "imatrix header": imatrix()[0],
        "rwkv.cpp": rwkv_cpp(),
        "whisper.cpp": whisper_cpp(),
    }
    return {name: digest(data) for name, data in files.items()}


def save_text(folder):
    (folder / "text.txt").write_text("the quick brown fox jumps over the lazy dog " * 9)
    return folder / "text.txt"


def record(folder):
    """What the installed release makes of the same inputs."""
    checkpoint, path, synced = save_llama(folder / "Tiny-1M"), folder / "input", []
    path.write_bytes(unedited_gguf())
    with mock.patch.object(os, "fsync", lambda _: synced.append(path.read_bytes())):
        ggufsmith.edit_model(path, remove=["general.description"])
    written = {"edited GGUF": path.read_bytes(), "interrupted edit": synced[2]}

    matrix = ggufsmith.compute_imatrix(checkpoint, save_text(folder), folder / "imatrix", chunks=2, context=8).path
    written["imatrix header"] = matrix.read_bytes()[: -len(imatrix()[1])]
    for name, spelled in (("rwkv.cpp", rwkv_cpp), ("whisper.cpp", whisper_cpp)):
        path.write_bytes(spelled(quantized=False))
        written[name] = ggufsmith.quantize_model(path, folder / name, "Q8_0", search="reference").path.read_bytes()

    stop_after_two_chunks = mock.Mock(side_effect=[None, KeyboardInterrupt])
    with suppress(KeyboardInterrupt), warnings.catch_warnings(action="ignore"):
        ggufsmith.convert_model(checkpoint, folder / "m.gguf", resume=True, progress=stop_after_two_chunks)
    return {
        "digests": {name: digest(data) for name, data in written.items()},
        "resume record": json.loads((folder / "m.gguf.resume").read_text()),
    }
