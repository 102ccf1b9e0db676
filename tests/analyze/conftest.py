import pytest

import ggufsmith
from support import loading
from support.checkpoints import save_llama


@pytest.fixture(scope="session")
def loader():
    with loading.Loader() as running:
        yield running


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """One tiny Llama with a tokenizer, by type. These files are shared, and must not be changed."""
    folder = tmp_path_factory.mktemp("originals")
    source = save_llama(folder / "checkpoint")
    (source / "chat_template.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}" * 20)
    return {type: ggufsmith.convert_model(source, folder / f"{type}.gguf", type).path for type in ("F16", "Q4_K_M")}


@pytest.fixture
def model(originals, tmp_path):
    """A copy of the quantized one."""
    path = tmp_path / "model.gguf"
    path.write_bytes(originals["Q4_K_M"].read_bytes())
    return path
