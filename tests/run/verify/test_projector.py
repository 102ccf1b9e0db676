import pytest

import ggufsmith
from support import needs, tiny_models, tokenizers
from support.projector_cases import CASES

MARKERS = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
QWEN_TEMPLATE = (
    "{% for message in messages %}{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ part.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}"
    "{% endif %}{% endfor %}"
)

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")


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


def test_a_tower_for_any_size_gets_an_image_of_several_windows(programs, tmp_path):
    needs.module("PIL")
    case, folder = CASES["qwen2.5 vl"], tmp_path / "qwen"
    ids = {"vision_start_token_id": 316, "vision_end_token_id": 317, "image_token_id": 318, "video_token_id": 319}
    longer = {"text_config": case.settings["text_config"] | {"max_position_embeddings": 512}}
    case.save(tiny_models.build(case.model_type, **case.settings | ids | longer), folder)
    tokenizer = tokenizers.save_bpe(folder, 316)
    tokenizer.add_special_tokens(["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"])
    tokenizers.save(folder, tokenizer, eos_token="</s>")
    (folder / "chat_template.jinja").write_text(QWEN_TEMPLATE)
    classes = {"processor_class": "Qwen2_5_VLProcessor", "image_processor_type": "Qwen2VLImageProcessor"}
    tokenizers.update_json(folder / "preprocessor_config.json", **classes)
    result = ggufsmith.convert_model(folder, tmp_path / "model.gguf", "F16", mmproj=True)
    text, projector = (output.path for output in result.outputs)
    ggufsmith.edit_model(projector, unwindowed := tmp_path / "other.gguf", set={"clip.vision.n_wa_pattern": 1})
    sound, wrong = (
        ggufsmith.verify_model(text, folder, mmproj=path, llama_cpp=programs).checks[-1]
        for path in (projector, unwindowed)
    )
    assert (sound.status, wrong.status) == ("pass", "fail"), (sound, wrong)


def test_a_projector_that_llama_cpp_runs_otherwise_is_skipped_and_not_failed(programs, tmp_path):
    case = CASES["llava"]
    folder = case.save(tiny_models.build(case.model_type, **case.settings), tmp_path / "llava")
    result = ggufsmith.convert_model(folder, tmp_path / "model.gguf", "F16", mmproj=True)
    found = ggufsmith.verify_model(result.outputs[0].path, folder, mmproj=result.outputs[1].path, llama_cpp=programs)
    assert (found.checks[-1].status, found.ok) == ("skipped", False)
    assert "class token" in found.checks[-1].detail


def test_a_release_has_the_projector_and_leaves_it_out_if_it_fails(gemma, programs, out):
    options = {"llama_cpp": programs, "no_imatrix": True, "no_measure": True}
    sound = ggufsmith.release_model(gemma[0], out, "Q8_0", **options)
    model, projector = sound.artifacts
    assert (out / projector.name).read_bytes() == gemma[2].read_bytes()
    assert [(check.name, check.status) for check in projector.checks] == [("projector", "pass")]
    assert projector.name in (out / "Modelfile").read_text()

    wrong = {"clip.vision.attention.layer_norm_epsilon": 5.0}
    spoiled = ggufsmith.release_model(gemma[0], out, "Q8_0", override_kv=wrong, **options)
    assert (sound.ok, spoiled.ok, spoiled.made) == (True, False, (projector.name,))
    assert (out / "SHA256SUMS").read_text().split()[1::2] == [model.name]
