"""What conversion refuses before it writes, judged by llama.cpp's loader."""

from dataclasses import replace

import pytest

from ggufsmith import UnsupportedError
from ggufsmith.architectures.conformance import require_loadable
from ggufsmith.formats.containers import read_model
from ggufsmith.formats.sources import FileSource
from ggufsmith.quant.errors import collecting_warnings
from support.hollow import build, keys_of
from support.loading import save_hollow


def opened(path):
    return read_model(FileSource.open(path))


@pytest.mark.parametrize(
    ("architecture", "without", "code", "subject"),
    [
        ("llama", "context_length", "bad-config", "llama.context_length"),
        ("gpt-oss", "attention.sliding_window", "bad-config", "gpt-oss.attention.sliding_window"),
        ("olmo2", "output.", "missing-tensor", "output.weight"),
        ("qwen3", "blk.5.attn_k_norm.", "missing-tensor", "blk.5.attn_k_norm.weight"),
        ("mamba2", "blk.7.", "missing-tensor", "blk.7"),
    ],
)
def test_what_llama_cpp_would_miss_is_refused(architecture, without, code, subject, loader, tmp_path):
    shapes = build(loader, path := tmp_path / "a.gguf", architecture, keys := keys_of(architecture))
    shapes = {name: shape for name, shape in shapes.items() if not name.startswith(without)}
    assert not loader.loads(save_hollow(path, architecture, keys | {without: None}, shapes))
    with pytest.raises(UnsupportedError) as refusal:
        require_loadable(opened(path))
    assert (refusal.value.notice.code, refusal.value.notice.subject) == (code, subject)


def test_only_gguf_models_with_a_full_record_are_held_to_it(tmp_path):
    bare = opened(save_hollow(tmp_path / "a.gguf", "llama", {}, {"x": [4]}))
    with pytest.raises(UnsupportedError):
        require_loadable(bare)
    require_loadable(replace(bare, format="rwkv.cpp"))
    for changes in {"general.type": "adapter"}, {"general.architecture": "clip"}, {"general.architecture": "novel"}:
        require_loadable(replace(bare, metadata=bare.metadata | changes))


def test_an_architecture_that_the_older_build_lacks_is_noted(tmp_path):
    with collecting_warnings() as notices:
        require_loadable(opened(save_hollow(tmp_path / "a.gguf", "kokoro", {}, {"x": [4]})))
    assert [notice.code for notice in notices] == ["runtime-differs"]
