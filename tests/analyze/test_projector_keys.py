"""`check` fails a projector for the keys without which llama.cpp's libmtmd refuses it."""

import pytest

import ggufsmith
from support import llama
from support.projector_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    case, folder = CASES["gemma 3"], tmp_path_factory.mktemp("projector")
    source = case.save(case.build(), folder / "source")
    return [output.path for output in ggufsmith.convert_model(source, folder / "m.gguf", "F16", mmproj=True).outputs]


@pytest.mark.parametrize(
    "edit",
    [
        {"remove": "clip.projector_type"},
        {"remove": "clip.vision.projection_dim"},
        {"remove": "clip.vision.image_std"},
        {"set": {"clip.vision.image_mean": [0.5]}},
        {"set": {"clip.vision.patch_size:int32": 4}},
        {"set": {"clip.has_audio_encoder": True}},
    ],
    ids=str,
)
def test_a_key_that_every_encoder_needs(edit, files, tmp_path):
    text, projector = files
    (edited,) = ggufsmith.edit_model(projector, tmp_path / "mmproj.gguf", **edit).paths
    assert ggufsmith.check_model(projector).ok and not ggufsmith.check_model(edited).ok
    with pytest.raises(llama.Refused):
        llama.embed_image(text, edited, CASES["gemma 3"].image)
