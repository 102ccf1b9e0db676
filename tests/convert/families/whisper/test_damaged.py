import struct

import pytest

import ggufsmith
from ggufsmith.formats import whisper_cpp
from ggufsmith.formats.sources import MemorySource
from support.cli import refusal

WEIGHT_TYPE, FILTERS = 44, 48
TOKENS = FILTERS + 8 + 4 * 80 * 201


@pytest.fixture(scope="module")
def sound(seeded, tmp_path_factory):
    return ggufsmith.convert_model(seeded(width=64, bands=80), tmp_path_factory.mktemp("sound"), "Q4_0").path


@pytest.mark.parametrize(
    ("offset", "number", "said"),
    [
        (4, 1 << 31, "past the limits"),
        (4, 51_866, "has the shape (51865, 64), where (51866, 64) is expected"),
        (12, 128, "the encoder is 128 wide and the decoder 64"),
        (16, 0, "head_count is 0"),
        (20, 2, "is missing"),
        (WEIGHT_TYPE, 2005, "unknown weight type 2005"),
        (WEIGHT_TYPE, 1002, "Q4_0, in the retired block layout"),
        (WEIGHT_TYPE, 2008, "is Q4_0, where the header implies Q5_0"),
        (FILTERS, 1 << 30, "the mel filters have the shape"),
        (FILTERS + 8, 0x7FC00000, "the mel filters hold NaN"),
        (TOKENS, 1 << 31, "it claims 2,147,483,648 tokens"),
        (TOKENS + 4, 1 << 31, "cut short or damaged: the vocabulary"),
    ],
)
def test_a_wrong_field_gets_one_line(sound, offset, number, said, tmp_path):
    data = bytearray(sound.read_bytes())
    struct.pack_into("<I", data, offset, number)
    (path := tmp_path / "model.bin").write_bytes(data)
    assert said in refusal("inspect", path)
    assert said in refusal("quantize", path, "Q8_0")
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_cut_anywhere_is_refused(sound):
    data, ends = sound.read_bytes(), [t.offset + t.nbytes for t in ggufsmith.open_model(sound).tensors.values()]
    for length in [*range(4, 64), TOKENS, TOKENS + 100, *ends[:-1:5], ends[-2], ends[-1] - 1]:
        with pytest.raises(ggufsmith.FormatError, match="cut short"):
            whisper_cpp.read(MemorySource(data[:length]))
