"""Each projector against transformers, with llama.cpp's libmtmd as the judge."""

import re
from types import SimpleNamespace

import pytest

import ggufsmith
from ggufsmith.convert.projectors import all_projectors
from support import llama
from support.checkpoints import stored_tensors
from support.projector_cases import CASES
from support.projectors import TOLERANCE, save_image, save_sound

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")


@pytest.fixture(scope="module", params=CASES)
def tiny(request, tmp_path_factory):
    """A row of `CASES`: built by transformers, saved, and converted to F32 with its projector."""
    case, place = CASES[request.param], tmp_path_factory.mktemp("tiny")
    model = case.build()
    folder = case.save(model, place / "source")
    result = ggufsmith.convert_model(folder, place / "model.gguf", "F32", mmproj_type="F32")
    text, projector = (output.path for output in result.outputs)
    files = {"folder": folder, "text": text, "projector": projector}
    return SimpleNamespace(case=case, model=model, expected=case.expected(model), warnings=result.warnings, **files)


def worst_error(tiny, projector):
    """Over the tokens, in each build of llama.cpp that runs it."""
    runs = [llama.embed_image(tiny.text, projector, tiny.case.image, older=older) for older in {False, tiny.case.older}]
    expected = tiny.case.load_warning
    assert [line for run in runs for line in run.load_warnings if not (expected and re.search(expected, line))] == []
    return max(llama.row_errors(run.values, tiny.expected).max() for run in runs)


def test_every_projector_has_a_row():
    assert {projector.architectures[0] for projector in all_projectors()} == {c.model_type for c in CASES.values()}


def test_only_real_differences_are_warned_of(tiny):
    said = [f"{warning.cause}; {warning.remedy}" for warning in tiny.warnings]
    assert {bool(re.search(tiny.case.warning or "^$", line)) for line in said} == (
        {True} if tiny.case.warning else set()
    )


def test_f32_gives_the_embeddings_of_transformers(tiny):
    assert worst_error(tiny, tiny.projector) < TOLERANCE
    assert ggufsmith.check_model(tiny.projector).findings == ()


@pytest.mark.parametrize(("type", "tolerance"), [(None, TOLERANCE), ("BF16", 5e-3), ("Q8_0", 0.015)])
def test_smaller_types_load_and_stay_close(tiny, type, tolerance, tmp_path):
    path = ggufsmith.convert_model(tiny.folder, tmp_path, mmproj_only=True, mmproj_type=type).path
    tensors = ggufsmith.open_model(path).tensors
    matrices = [name for name in tensors if name.endswith(".attn_out.weight")] or ["mm.input_projection.weight"]
    assert {tensors[name].type for name in matrices} == {type or "F16"}
    assert ggufsmith.check_model(path).findings == ()
    assert worst_error(tiny, path) < tolerance * tiny.case.sensitivity


def test_llama_mtmd_cli_takes_an_image_or_a_sound_with_both_files(tiny, tmp_path):
    kind, save = ("audio", save_sound) if tiny.case.image.ndim == 1 else ("image", save_image)
    save(tiny.case.image, tmp_path / kind)
    files = "-m", tiny.text, "--mmproj", tiny.projector, f"--{kind}", tmp_path / kind
    quickly = "--ctx-size", 1024, "--predict", 2, "--threads", 1, "--no-warmup", "--fit", "off"
    asking = "-p", "What is it?", "--chat-template", "chatml", "--verbose"
    assert f"{kind} decoded" in llama.run("llama-mtmd-cli", *files, *asking, *quickly, until=f"{kind} decoded")


def test_the_names_that_transformers_has_in_memory_give_the_same_tensors(tiny, tmp_path):
    folder = tiny.case.save(tiny.model, tmp_path / "source", save_original_format=False, max_shard_size="1MB")
    path = ggufsmith.convert_model(folder, tmp_path, mmproj_only=True, mmproj_type="F32").path
    assert stored_tensors(path) == stored_tensors(tiny.projector)
