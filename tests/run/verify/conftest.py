import re
from functools import cache

import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.decoding.checkpoint import DecodedCheckpoint
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.sources import FileSource
from ggufsmith.run.verify.runtime import Runtime
from ggufsmith.run.verify.source import Source
from support import needs, tiny_models, tokenizers

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: '{{ message.content }}'</s>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def programs():
    return needs.llama_cpp("bin/llama-server").parent


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """The folder of a tiny Llama with a BOS token and a chat template."""
    model = tiny_models.build("llama", max_position_embeddings=128, num_hidden_layers=3)
    model.save_pretrained(folder := tmp_path_factory.mktemp("chat"))
    tokenizers.save_bpe(folder, add_bos=True, chat_template=TEMPLATE)
    return folder


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """The file of a checkpoint, made once for each type. Tests leave it as it is."""

    @cache
    def file(folder, type):
        return ggufsmith.convert_model(folder, tmp_path_factory.mktemp("sound") / "model.gguf", type).path

    return file


@pytest.fixture
def spoiled(converted, tmp_path):
    """A copy of such a file with other keys, under a name that a shell would split."""

    def copy(folder, type, keys=None, remove=()):
        changes = {"general.name": "spoiled"} | (keys or {})
        return ggufsmith.edit_model(
            converted(folder, type), tmp_path / "it's $0.gguf", set=changes, remove=remove
        ).paths[0]

    return copy


@pytest.fixture(scope="session")
def rows_of():
    """The bytes of a file's tensors that match a pattern, to be changed in place."""

    def rows(path, pattern):
        tensors = [each for name, each in read_model(FileSource.open(path)).tensors.items() if re.search(pattern, name)]
        return [np.memmap(path, np.uint8, "r+", each.offset, (each.row_count, each.row_bytes)) for each in tensors]

    return rows


@pytest.fixture(scope="session")
def sides(programs):
    """What one check takes, for tests that need not pay for all five."""

    def both(path, folder):
        runtime = Runtime(read_model(FileSource.open(path)), programs)
        return runtime, Source.of(DecodedCheckpoint.open(folder))

    return both
