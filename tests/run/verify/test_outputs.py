"""`outputs`: rounding passes, however coarse, and faults fail, however small beside it."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import ggufsmith
from ggufsmith.quant.errors import collecting_warnings
from support import needs, tiny_models, tokenizers
from support.cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::ggufsmith.GGUFSmithWarning")


@pytest.fixture
def outputs(sides):
    needs.module("torch")
    from ggufsmith.run.verify.outputs import check_outputs

    return lambda path, folder: check_outputs(*sides(path, folder), lambda *_: None)


def with_module(folder, kind, **settings):
    tokenizers.write_json(folder / "modules.json", [{"type": f"sentence_transformers.models.{kind}", "path": "1"}])
    (folder / "1").mkdir()
    tokenizers.write_json(folder / "1" / "config.json", settings)
    return folder


# Their matrices are stacked, transposed, split by head, and reordered by column.
@pytest.mark.parametrize("case", ["mixtral", "gpt2", "deepseek v3", "qwen3.5"])
def test_a_sound_file_passes_with_its_rounding_cancelled(case, saved, converted, outputs):
    found = outputs(converted(saved(case), "Q2_K"), saved(case))
    assert found.status == "pass", found.detail
    assert found.error < 0.1  # Q2_K itself changes these models' logits by half their size


# Scales folded into rows, a table of integers, and a RoPE base for each layer.
@pytest.mark.parametrize("case", ["falcon-h1", "qwen4 exp", "granite swa"])
def test_a_sound_file_passes_whatever_its_converter_had_to_change(case, saved, converted, outputs):
    found = outputs(converted(saved(case), "Q4_K_M"), saved(case))
    assert found.status == "pass", found.detail


def test_a_calibrated_file_passes(chat, text, outputs, tmp_path):
    path = ggufsmith.convert_model(chat, tmp_path / "m.gguf", "Q2_K", calibrate=text, chunks=2, context=64).path
    assert outputs(path, chat).status == "pass"


@pytest.mark.parametrize(
    ("case", "key", "value", "mended"),
    [
        ("llama", "llama.rope.freq_base", 5e5, "llama.rope.freq_base=10000.0"),
        ("llama", "llama.rope.scaling.factor", 1.0, "llama.rope.scaling.factor=2.0"),
        ("llama", "llama.attention.layer_norm_rms_epsilon", 1e-5, "layer_norm_rms_epsilon=1e-06"),
        ("gemma 3", "gemma3.attention.sliding_window", 10, "gemma3.attention.sliding_window=5"),
        ("mixtral", "llama.expert_used_count", 3, "llama.expert_used_count=2"),
    ],
)
def test_a_wrong_key_fails_with_its_remedy(case, key, value, mended, saved, spoiled, outputs):
    found = outputs(spoiled(saved(case), "Q2_K", {key: value}), saved(case))
    assert found.status == "fail"
    assert found.command.endswith(mended)
    assert ("by less than rounding" if "epsilon" in key else "With that changed, the two agree") in found.detail


def test_a_window_that_llama_cpp_lacks_is_a_warning(saved, converted, outputs):
    path = converted(saved("mistral"), "F16")
    with collecting_warnings() as given:
        assert outputs(path, saved("mistral")).status == "pass"
    assert "past 100 tokens" in given[0].cause


def unpermute(q, k):
    for rows in (q, k):
        rows[:] = rows.reshape(-1, 32, 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape).copy()


def swap(first, second):
    first[:], second[:] = second.copy(), first.copy()


def add_one(norm):
    norm.view(np.float32)[:] += 1


def enlarge(matrix):
    matrix.view(np.float16).reshape(-1, 72)[:, :2] *= 1.2  # the two scales of each Q4_K block


def erase(matrix):
    matrix[:] = 0


@pytest.mark.parametrize(
    ("pattern", "spoil", "said"),
    [
        (r"1\.attn_[qk]\.", unpermute, "how Q and K are permuted"),
        (r"1\.ffn_(gate|up)", swap, "blk.1.ffn_up.weight holds the source's model.layers.1.mlp.gate_proj.weight"),
        (r"[12]\.attn_output", swap, "blk.2.attn_output.weight holds the source's model.layers.1.self_attn.o_proj"),
        (r"1\.ffn_norm", add_one, "blk.1.ffn_norm.weight is too large by 1"),
        (r"1\.attn_output", enlarge, "blk.1.attn_output.weight is 1.2 times the source's"),
        (r"1\.ffn_down", erase, "nothing like blk.1.ffn_down.weight"),
    ],
)
def test_a_wrong_tensor_fails_and_its_layer_is_named(pattern, spoil, said, chat, spoiled, rows_of, outputs):
    spoil(*rows_of(path := spoiled(chat, "Q4_K_M"), pattern))
    found = outputs(path, chat)
    assert found.status == "fail"
    assert said in found.detail
    assert "The first layer that diverges is 1." in found.detail


@pytest.mark.parametrize(("type", "rank", "said"), [("Q8_0", 2, "matrices are further"), ("Q2_K", 1, "norms")])
def test_a_fine_tune_is_not_taken_for_rounding(type, rank, said, chat, converted, outputs, tmp_path):
    def tuned(tensors):
        return {n: t * (1 + 0.03 * t.roll(1).sign()) if t.ndim == rank else t for n, t in tensors.items()}

    sibling = tiny_models.rewrite(shutil.copytree(chat, tmp_path / "sibling"), tuned)
    found = outputs(converted(sibling, type), chat)
    assert found.status == "fail"
    assert said in found.detail


@pytest.mark.parametrize(
    ("moved", "calibrated", "status"),
    [("1.mlp.down_proj", True, "pass"), ("1.mlp.down_proj", False, "fail"), ("_proj", True, "fail")],
)
def test_only_calibration_may_move_a_few_matrices_far(moved, calibrated, status, chat, spoiled, outputs, tmp_path):
    def move(tensors):
        return {n: t * (1 + 0.02 * t.roll(1).sign()) if moved in n else t for n, t in tensors.items()}

    sibling = tiny_models.rewrite(shutil.copytree(chat, tmp_path / "sibling"), move)
    keys = {"quantize.calibration.method": "error feedback"} if calibrated else {}
    found = outputs(spoiled(sibling, "Q8_0", keys), chat)
    assert found.status == status, found.detail
    assert ("matrices are further" in found.detail) == (status == "fail")


def test_an_embedder_must_pool_as_its_source_does(converted, spoiled, outputs, tmp_path):
    folder = with_module(CASES["bert"].save(tmp_path / "bert"), "Pooling", pooling_mode_mean_tokens=True)
    assert outputs(converted(folder, "Q4_K_M"), folder).status == "pass"
    found = outputs(spoiled(folder, "Q4_K_M", {"bert.pooling_type": 2}), folder)
    assert found.command.endswith("bert.pooling_type=1")


@pytest.mark.parametrize(
    ("name", "setting", "architecture"),
    [("embeddinggemma", "sliding_window", "gemma-embedding"), ("modernbert", "local_attention", "modern-bert")],
)
def test_an_encoders_window_is_its_whole_width(name, setting, architecture, converted, spoiled, outputs, tmp_path):
    case, key = CASES[name], f"{architecture}.attention.sliding_window"
    folder = case._replace(settings=case.settings | {setting: 256, "max_position_embeddings": 512}).save(tmp_path / "m")
    assert outputs(converted(folder, "Q8_0"), folder).status == "pass"
    found = outputs(spoiled(folder, "F16", {key: 4096}), folder)
    assert found.command.endswith(f"{key}=256")
    assert "With that changed, the two agree" in found.detail


def test_one_answer_of_nan_is_beyond_any_limit():
    needs.module("torch")
    from ggufsmith.run.verify.probe import compare

    assert compare(np.array([0.0] * 67 + [np.inf]), np.ones(68), 16).excess > 1


def test_a_reranker_must_give_its_sources_scores(converted, spoiled, rows_of, outputs, tmp_path):
    folder = with_module(CASES["qwen3"].save(tmp_path / "qwen"), "LogitScore", true_token_id=300, false_token_id=40)
    assert outputs(converted(folder, "Q8_0"), folder).status == "pass"
    swap(*rows_of(path := spoiled(folder, "Q8_0"), "^cls.output")[0])
    assert "The scores differ" in outputs(path, folder).detail


def test_an_embedder_must_have_its_sources_dense_modules(converted, outputs, tmp_path):
    bare = with_module(CASES["embeddinggemma"].save(tmp_path / "bare"), "Pooling", pooling_mode="mean")
    folder = shutil.copytree(bare, tmp_path / "dense")
    modules = [("Transformer", ""), ("Pooling", "1"), ("Dense", "2"), ("Dense", "3")]
    tokenizers.write_json(folder / "modules.json", [{"type": kind, "path": path} for kind, path in modules])
    for path, shape in {"2": (512, 256), "3": (256, 512)}.items():
        (folder / path).mkdir()
        settings = {"out_features": shape[0], "in_features": shape[1], "bias": False}
        tokenizers.write_json(folder / path / "config.json", settings | {"activation_function": "torch.nn.Identity"})
        matrix = np.random.default_rng(int(path)).normal(0, 0.07, shape).astype(np.float32)
        save_file({"linear.weight": matrix}, folder / path / "model.safetensors")
    found = outputs(converted(folder, "Q4_K_M"), folder)
    assert (found.status, found.limit < 0.2) == ("pass", True)
    assert outputs(converted(bare, "Q4_K_M"), folder).status == "fail"


def test_an_encoder_decoder_runs_in_the_users_libllama(converted, spoiled, rows_of, outputs, programs, tmp_path):
    tokenizers.save_unigram(folder := CASES["t5"].save(tmp_path / "t5"))
    found = ggufsmith.verify_model(converted(folder, "Q4_K_M"), folder, llama_cpp=programs)
    assert [check.name for check in found.checks if check.status == "pass"] == ["tokens", "stop", "outputs"]
    swap(*rows_of(path := spoiled(folder, "Q4_K_M"), r"enc\.blk\.1\.attn_[qk]\."))
    assert "The logits differ" in outputs(path, folder).detail


def test_t5s_encoder_alone_is_an_embedder(saved, converted, outputs):
    found = outputs(converted(saved("t5 encoder"), "Q8_0"), saved("t5 encoder"))
    assert (found.status, "embeddings" in found.detail) == ("pass", True)
