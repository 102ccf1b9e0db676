import pytest

import ggufsmith
from support import needs, tiny_models, tokenizers
from support.projector_cases import CASES

MARKERS = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    """A tiny Gemma 3 with the files that transformers' processor needs; its text model; and its projector."""
    needs.module("PIL")
    case, folder = CASES["gemma 3"], tmp_path_factory.mktemp("gemma")
    ids = {"boi_token_index": 317, "eoi_token_index": 318, "image_token_index": 319}
    case.save(tiny_models.build(case.model_type, **case.settings, **ids), folder)
    tokenizer = tokenizers.save_bpe(folder, 317)
    tokenizer.add_special_tokens(list(MARKERS.values()))
    tokenizers.save(folder, tokenizer, eos_token="</s>", extra_special_tokens=MARKERS)
    size = {"size": {"height": 48, "width": 48}, "image_processor_type": "Gemma3ImageProcessor"}
    tokenizers.update_json(folder / "preprocessor_config.json", **size)
    tokenizers.write_json(
        folder / "processor_config.json", {"processor_class": "Gemma3Processor", "image_seq_length": 9}
    )
    result = ggufsmith.convert_model(folder, tmp_path_factory.mktemp("files") / "model.gguf", "Q8_0", mmproj=True)
    return folder, *(output.path for output in result.outputs)


def test_a_sound_projector_passes(gemma, programs):
    folder, text, projector = gemma
    found = ggufsmith.verify_model(text, folder, mmproj=projector, llama_cpp=programs)
    assert found.ok, found.checks
    assert found.checks[-1].status == "pass"


def test_a_wrong_mean_fails_only_the_projector(gemma, programs, tmp_path):
    folder, text, projector = gemma
    ggufsmith.edit_model(projector, path := tmp_path / "mmproj.gguf", set={"clip.vision.image_mean": [0.5] * 3})
    found = ggufsmith.verify_model(text, folder, mmproj=path, llama_cpp=programs)
    assert [check.name for check in found.checks if check.status == "fail"] == ["projector"]
    assert not found.ok
