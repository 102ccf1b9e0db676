"""Peak memory at the sizes of a 3B model, whose embedding alone is 671 MB as float32."""

import pytest

from support import needs, rwkv
from support.memory import on_linux, peak_bytes, save_zeros

SIZES = {"hidden": 2560, "layers": 1, "vocabulary": 65536}


@on_linux
@pytest.mark.parametrize(("version", "format"), [("7", "gguf"), ("5.2", "rwkv.cpp")])
def test_memory_does_not_follow_the_size_of_a_tensor(version, format, tmp_path):
    source, path = save_zeros(tmp_path / "rwkv.safetensors", rwkv.shapes(version, **SIZES)), tmp_path / "model"
    tokenizer = needs.shared("data/rwkv/rwkv_vocab_v20230424.txt")
    options = "--format", format, "-t", "Q4_0", "--tokenizer", tokenizer, "--threads", 2
    peak = peak_bytes("convert", source, "-o", path, *options)
    path.unlink()
    print(f"{peak / 1e6:.0f} MB")
    assert peak < 200e6


@on_linux
def test_a_pth_costs_no_more_than_importing_torch(tmp_path):
    torch = needs.module("torch")

    def peak(**sizes):
        zeros = {name: torch.zeros(shape, dtype=torch.bfloat16) for name, shape in rwkv.shapes("6", **sizes).items()}
        source, path = rwkv.save(tmp_path / "rwkv.pth", zeros), tmp_path / "model.bin"
        found = peak_bytes("convert", source, "-o", path, "--format", "rwkv.cpp", "--threads", 2)
        source.unlink()
        path.unlink()
        return found

    small, large = peak(), peak(hidden=1024, layers=1, vocabulary=65536)
    print(f"{small / 1e6:.0f} MB, {large / 1e6:.0f} MB")
    assert large - small < 60e6
