import json
import subprocess
import sys
from pathlib import Path

import pytest

from ggufsmith.formats.gguf import layout
from support import needs


@pytest.fixture(scope="session")
def vocabulary_file(tmp_path_factory):
    def write(metadata):
        path = tmp_path_factory.getbasetemp() / "vocabulary.gguf"
        path.write_bytes(layout({"general.architecture": "llama"} | metadata, []).headers[0])
        return path

    return write


@pytest.fixture(scope="session")
def llama(vocabulary_file):
    """Asks llama.cpp for the `ids` of texts and for the tokens that it `ends` generation at."""
    command = [sys.executable, Path(__file__).with_name("libllama.py"), needs.llama_cpp("lib/libllama.so")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as judge:

        def ask(metadata, texts=()):
            print(json.dumps({"path": str(vocabulary_file(metadata)), "texts": texts}), file=judge.stdin, flush=True)
            answer = json.loads(judge.stdout.readline() or "null")
            assert answer, "llama.cpp did not take the vocabulary"
            return answer

        yield ask
