"""llama.cpp's loader as a judge, and hollow models of any architecture, with the tensors that it asks for."""

import json
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np

from . import needs

SIZES = {
    "vocab_size": 96,
    "context_length": 4096,
    "embedding_length": 256,
    "block_count": 8,
    "feed_forward_length": 192,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_epsilon": 1e-5,
    "attention.layer_norm_rms_epsilon": 1e-5,
}


class Loader:
    def __init__(self, *, older=False):
        library = needs.llama_cpp("lib/libllama.so", older=older)
        command = [sys.executable, "-I", Path(__file__).with_name("libllama_loader.py"), library]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(command, text=True, **pipes)
        self.log = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def loads(self, path):
        return bool(self._ask(job="load", path=str(path)))

    def shapes(self, path):
        found = self._ask(job="shapes", path=str(path))
        assert found, self.log[-300:]
        return found

    def allocated(self, path, context):
        """The MiB that llama.cpp logs for its KV caches, and for recurrent state."""
        self._ask(job="load", path=str(path), context=context)
        assert "n_ctx_seq" in self.log, self.log[-300:]
        return tuple(
            sum(map(float, re.findall(rf"{owner}size = *([\d.]+) MiB", self.log)))
            for owner in ("llama_kv_cache: ", "(?:llama_memory_recurrent: |llama_dsv4_comp_state: .*, )")
        )

    def _ask(self, **request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        lines = []
        while (line := self._process.stdout.readline()).strip():
            lines.append(json.loads(line))
        assert line, "the loader ended"
        self.log = "".join(entry.get("log", "") for entry in lines)
        return lines[-1].get("answer") if lines else None


def save_hollow(path, architecture, keys, shapes=()):
    """A file whose F32 tensors are holes. Keys go under the architecture's prefix, unless they have their own."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in ({"tokenizer.ggml.model": "none"} | keys).items():
        key = key if key.startswith(("tokenizer.", "general.", "xielu.")) else f"{architecture}.{key}"
        if type(value) is int:
            writer.add_uint32(key, value)
        elif isinstance(value, np.generic):
            writer.add_key_value(key, value.item(), gguf.GGUFValueType[value.dtype.name.upper()])
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    size = 0
    for name, shape in dict(shapes).items():
        writer.add_tensor_info(name, shape, np.dtype(np.float32), nbytes := 4 * int(np.prod(shape)))
        size += writer.ggml_pad(nbytes, 32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(writer.ggml_pad(path.stat().st_size, 32) + size)
    return path
