import json
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from ggufsmith.convert.vocabulary import read_vocabulary
from ggufsmith.formats.gguf import layout
from ggufsmith.formats.metadata import plain
from support import needs


class Read(dict):
    """The keys without their prefixes and in plain types, with the `metadata` as given and the `warnings`."""

    def __init__(self, source, size=320, config=None, pre=None):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.metadata = read_vocabulary(source, size=size, config=config or {}, pre=pre)
        self.warnings = "\n".join(str(warning.message) for warning in caught)
        short = (key.removeprefix("tokenizer.").removeprefix("ggml.") for key in self.metadata)
        super().__init__(zip(short, map(plain, self.metadata.values()), strict=True))


@pytest.fixture
def read():
    return Read


@pytest.fixture(scope="session")
def vocabulary_file(tmp_path_factory):
    def write(metadata):
        path = tmp_path_factory.getbasetemp() / "vocabulary.gguf"
        path.write_bytes(layout({"general.architecture": "llama"} | metadata, []).headers[0])
        return path

    return write


def judge(vocabulary_file, *, older):
    library = needs.llama_cpp("lib/libllama.so", older=older)
    command = [sys.executable, Path(__file__).with_name("libllama.py"), library, "3" if older else "5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(metadata, texts=(), *, may_refuse=False):
            print(json.dumps({"path": str(vocabulary_file(metadata)), "texts": texts}), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline() or "null")
            assert answer or may_refuse, "llama.cpp did not take the vocabulary"
            return answer

        yield ask


@pytest.fixture(scope="session")
def llama(vocabulary_file):
    """Asks llama.cpp for the `ids` of texts, the tokens that it `ends` generation at, and the `warnings` it logs."""
    yield from judge(vocabulary_file, older=False)


@pytest.fixture(scope="session")
def older_llama(vocabulary_file):
    yield from judge(vocabulary_file, older=True)
