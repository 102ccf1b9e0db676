"""The user's llama.cpp with one model file, and the options under which it is compared."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...architectures.tokenizers import pre_tokenizers
from ...formats.gguf import keys
from ...formats.metadata import plain
from ...formats.model import Model
from ...quant.threads import thread_count
from .check import CannotCheckError, Edits, one_line, spelled
from .server import Server, ServerError, serving

# Seconds without an answer after which llama.cpp is taken to hang: this many, and as many again for each gigabyte.
PATIENCE = 60.0
_WHERE_TO_GET = (
    "get a current build from https://github.com/ggml-org/llama.cpp/releases, or with `brew install llama.cpp`, "
    "and give the folder of its programs with --llama-cpp"
)
_TOO_NEW = re.compile(
    r"unknown model architecture: .*|unknown pre-tokenizer type: .*|unknown projector type.*|invalid argument: -.*"
)
# The limits describe the CPU's arithmetic. Flash attention and a 16-bit cache would add rounding to the file's own,
# and repacking would hold the whole model in memory.
_ARITHMETIC = "--device none --flash-attn off --cache-type-k f32 --cache-type-v f32 --no-repack --fit off --no-warmup"
_SERVING = "--parallel 1 --cache-ram 0 --ctx-checkpoints 0 --no-webui --jinja --no-mmproj-offload"
_LIBRARIES = "libllama.so", "libllama.dylib", "llama.dll"
_OVERRIDE_TYPES = {bool: "bool", int: "int", float: "float", str: "str"}


@dataclass(frozen=True)
class Runtime:
    model: Model
    folder: Path | None
    """Of llama.cpp's programs. None searches PATH."""
    slowness: float = 1
    """How many times as long as usual a request may take."""

    @property
    def file(self) -> str:
        return self.model.sources[0].name

    @property
    def patience(self) -> float:
        return PATIENCE * self.slowness * (1 + sum(source.size for source in self.model.sources) / 1e9)

    def key(self, name: str) -> str:
        return f"{self.model.architecture}.{name}"

    def setting(self, name: str, default: Any = None) -> Any:
        """The value of a key under the architecture's prefix."""
        return plain(self.model.metadata.get(self.key(name), default))

    def find(self, program: str) -> Path | None:
        return find_program(program, self.folder)

    @property
    def is_t5_encoder(self) -> bool:
        return self.model.architecture == "t5encoder"

    @property
    def is_encoder(self) -> bool:
        return self.is_t5_encoder or self.setting("attention.causal") is False

    @property
    def is_encoder_decoder(self) -> bool:
        return "dec.blk.0.attn_q.weight" in self.model.tensors

    def server_command(self) -> list[object]:
        if not (program := self.find("llama-server")):
            place = "on PATH" if self.folder is None else f"in {self.folder}"
            raise CannotCheckError(f"there is no llama-server {place}; {_WHERE_TO_GET}")
        if not self.is_encoder_decoder:
            return [program]
        programs = program.resolve().parent
        for library in (folder / name for folder in (programs, programs.parent / "lib") for name in _LIBRARIES):
            if library.is_file():
                return [sys.executable, "-I", "-S", Path(__file__).with_name("library_server.py"), "--library", library]
        cause = f"llama-server does not run encoder-decoder models, and there is no shared libllama beside {program}"
        raise CannotCheckError(f"{cause}; {_WHERE_TO_GET}")

    def options(self, context: int) -> list[object]:
        """Those that all of llama.cpp's programs take."""
        sizes = ["--ctx-size", context, "--threads", _threads()]
        return ["--model", Path(self.file).absolute(), *sizes, *_ARITHMETIC.split(), "--offline"]

    @contextmanager
    def serve(self, *options: object, context: int = 256, overrides: Edits | None = None) -> Iterator[Server]:
        """`overrides` stand in for the file's keys, so that an edit can be tried before it is suggested."""
        words = [*self.options(context), *_SERVING.split(), *options]
        for key, value in (overrides or {}).items():
            words += ["--override-kv", f"{key}={_OVERRIDE_TYPES[type(value)]}:{spelled(value)}"]
        with ExitStack() as stack:
            try:
                server = stack.enter_context(serving([*self.server_command(), *words], self.patience))
            except OSError as error:
                raise CannotCheckError(f"llama-server cannot be started ({one_line(error)}); {_WHERE_TO_GET}") from None
            except ServerError as error:
                if (lack := _TOO_NEW.search(error.log)) and not ("pre-tokenizer" in lack[0] and self.has_odd_pre):
                    cause = f"this llama.cpp is too old for the file ({lack[0].strip():.200})"
                    raise CannotCheckError(f"{cause}; {_WHERE_TO_GET}") from None
                raise
            yield server

    @contextmanager
    def serve_without_chat(
        self, *options: object, context: int = 256, overrides: Edits | None = None
    ) -> Iterator[Server]:
        """A broken chat template keeps llama-server from starting, and should fail only its own check."""
        with self.serve(*options, "--chat-template", "chatml", context=context, overrides=overrides) as server:
            yield server

    @property
    def has_odd_pre(self) -> bool:
        """Whether the pre-tokenizer is one that no build is known to have."""
        return str(self.model.metadata.get(keys.PRE, "default")) not in pre_tokenizers.NAMES


def find_program(program: str, folder: Path | None) -> Path | None:
    places = None if folder is None else os.pathsep.join(map(str, (folder, folder / "bin")))
    return Path(found).absolute() if (found := shutil.which(program, path=places)) else None


def _threads() -> int:
    """As torch counts them. ggml's threads spin while they wait, so on a busy machine one is far faster than two."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return (stated.isdecimal() and int(stated)) or thread_count()
