"""Quantized checkpoints, written from the formats' descriptions. `test_decoding_judges` has their own libraries."""

import contextlib
import json
import tracemalloc

import gguf
import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.decoding.checkpoint import DecodedCheckpoint
from ggufsmith.quant import codec
from ggufsmith.quant.errors import FormatError, GGUFSmithError, UnsupportedError
from ggufsmith.quant.trained import restore_grid
from ggufsmith.quant.types import TensorType
from support import llama
from support.checkpoints import llama_weights, save_llama, stored_tensors
from support.cli import refusal
from support.tokenizers import write_json
from support.writers import Quantized, Raw, assert_any_rows, bf16, compressed_config, decoded, save_safetensors, widened

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "checkpoint_format": "gptq_v2"}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}
FP8 = {"quant_method": "fp8", "weight_block_size": [16, 32]}
GPTQMODEL_FP8 = {
    "quant_method": "fp8",
    "method": "fp8",
    "bits": 8,
    "group_size": -1,
    "pack_dtype": "int32",
    "format": "float8_e5m2",
    "weight_scale_method": "row",
    "weight_scale_semantics": "inverse",
}
BNB = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
Q4_0 = gguf.GGMLQuantizationType.Q4_0


def only_weight(tensors):
    assert list(tensors) == ["m.weight"]
    return tensors["m.weight"]


def float8(shape):
    """E5M2 is the upper byte of a float16."""
    codes = np.random.default_rng(0).integers(0, 256, shape).astype(np.uint8) & 0xBF
    return Raw("F8_E5M2", codes), (codes.astype(np.uint16) << 8).view(np.float16).astype(np.float32)


def nvfp4(shape):
    """With scales that are powers of two: E4M3 has three bits of mantissa, and a bias of 7."""
    rng = np.random.default_rng(0)
    codes, exponents = rng.integers(0, 16, shape, np.uint8), rng.integers(1, 15, (shape[0], shape[1] // 16), np.uint8)
    numbers = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * np.where(codes < 8, np.float32(1), -1)
    parts = {"m.weight": codes[:, ::2] | codes[:, 1::2] << 4, "m.weight_scale": Raw("F8_E4M3", exponents << 3)}
    scales = np.exp2(exponents.astype(np.float32) - 7) * np.float32(0.3)
    return parts | {"m.weight_scale_2": np.array(0.3, np.float32)}, numbers * scales.repeat(16, axis=1)


def nested_four_bits(**changes):
    """The parts of a bitsandbytes weight, with no meaning to their numbers."""
    state = {"shape": [32, 64], "blocksize": 64, "nested_blocksize": 256, "nested_offset": 0.5} | changes
    parts = {"": np.ones((1024, 1), np.uint8), ".absmax": np.ones(32, np.uint8), ".quant_map": np.ones(16, "f4")}
    parts |= {".nested_absmax": np.ones(1, "f4"), ".nested_quant_map": np.ones(256, "f4")}
    parts[".quant_state.bitsandbytes__nf4"] = np.frombuffer(json.dumps(state).encode(), np.uint8)
    return {f"m.weight{suffix}": part for suffix, part in parts.items()}


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("version", "group", "shuffled"), [(1, 32, False), (2, 96, True), (1, 256, False)])
def test_gptq(tmp_path, bits, version, group, shuffled):
    q = Quantized.random(bits=bits, group=group, shuffled=shuffled)
    settings = GPTQ | {
        "group_size": -1 if group == 256 else group,
        "checkpoint_format": ["gptq", "gptq_v2"][version - 1],
    }
    assert_any_rows(only_weight(decoded(tmp_path, q.gptq(version=version), **settings)), q.values)


def test_awq(tmp_path):
    q = Quantized.random()
    assert_any_rows(only_weight(decoded(tmp_path, q.awq(), **AWQ)), q.values)


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize(("symmetric", "shuffled"), [(True, False), (False, False), (True, True)])
def test_packed_compressed_tensors(tmp_path, bits, symmetric, shuffled):
    q = Quantized.random((37, 100), bits, 20, symmetric=symmetric, shuffled=shuffled)
    settings = compressed_config(num_bits=bits, group_size=20, symmetric=symmetric)
    assert_any_rows(only_weight(decoded(tmp_path, q.compressed(), **settings)), q.values)


@pytest.mark.parametrize(
    ("shape", "grid", "block"),
    [
        ((40, 70), (3, 3), (16, 32)),
        ((3, 40, 70), (3, 3, 3), (16, 32)),
        ((40, 40), (40, 1), (1, 40)),
        ((40, 40), (40,), (1, 40)),
        ((3, 40, 70), (3, 1, 70), (40, 1)),
        ((3, 40, 70), (3,), (40, 70)),
        ((40, 70), (1,), (40, 70)),
        ((40, 70), (), (40, 70)),
    ],
)
def test_float8(tmp_path, shape, grid, block):
    codes, numbers = float8(shape)
    scales = np.asarray(np.random.default_rng(1).uniform(0.5, 2, grid), np.float32)
    spread = np.kron(scales.reshape(*shape[:-2], -(-shape[-2] // block[0]), -1), np.ones(block, np.float32))
    tensors = {"m.weight": codes, "m.weight_scale_inv": scales, "m.input_scale": scales, "attn.k_scale": scales}
    assert_any_rows(only_weight(decoded(tmp_path, tensors, **FP8)), numbers * spread[..., : shape[-2], : shape[-1]])


def quantized_llama(folder, layout, settings, **options):
    """Returns the same model in plain floats."""
    weights, plain = llama_weights(), llama_weights()
    for name in [name for name in weights if "_proj" in name]:
        q = Quantized.random(weights.pop(name).shape, **options)
        weights |= layout(q, name.removesuffix("weight"))
        plain[name] = q.values
    save_llama(folder, quantization_config=settings)
    save_safetensors(folder / "model.safetensors", weights)
    save_safetensors(save_llama(folder.with_name("plain")) / "model.safetensors", plain)
    return folder.with_name("plain")


def converted(folder, type):
    return stored_tensors(ggufsmith.convert_model(folder, folder / "out.gguf", type).path)


def with_zero_biases(q, stem):
    return q.gptq(stem) | {f"{stem}bias": np.zeros(len(q.codes), np.float16)}


@pytest.mark.parametrize(
    ("layout", "settings"),
    [(with_zero_biases, GPTQ), (Quantized.awq, AWQ), (Quantized.compressed, compressed_config(symmetric=False))],
)
def test_a_quantized_model_converts_as_its_plain_numbers_do(tmp_path, layout, settings):
    plain = quantized_llama(tmp_path / "model", layout, settings)
    assert converted(tmp_path / "model", "Q4_K_M") == converted(plain, "Q4_K_M")


@pytest.mark.parametrize("type", ["Q4_0", "Q4_K_M"])
@pytest.mark.parametrize(
    ("layout", "settings", "group"),
    [(Quantized.compressed, compressed_config(), 32), (Quantized.gptq, GPTQ | {"group_size": 128}, 128)],
)
def test_symmetric_four_bits_become_q4_0_without_rounding(tmp_path, layout, settings, group, type):
    expected = converted(quantized_llama(tmp_path / "model", layout, settings, symmetric=True, group=group), "F32")
    kept = {name: data for name, (own, data) in converted(tmp_path / "model", type).items() if own == "Q4_0"}
    assert sum(name.startswith("blk.") for name in kept) == 14
    for name in kept.keys() - {"token_embd.weight"}:
        values = gguf.quants.dequantize(np.frombuffer(kept[name], np.uint8), Q4_0)
        np.testing.assert_array_equal(values, np.frombuffer(expected[name][1], np.float32))


def test_only_what_q4_0_can_hold_is_repacked(tmp_path):
    q = Quantized.random(symmetric=True)
    brain = bf16(q.scales)
    weight = only_weight(decoded(tmp_path, q.compressed() | {"m.weight_scale": brain}, **compressed_config()))
    assert weight.type is TensorType.Q4_0
    assert_any_rows(weight, q._replace(scales=widened(brain)).values)
    for other in (
        q._replace(scales=q.scales.astype(np.float32) / 3),
        Quantized.random(),
        Quantized.random(symmetric=True, shuffled=True),
        Quantized.random(symmetric=True, group=16),
    ):
        weight = only_weight(decoded(tmp_path, other.gptq(), **GPTQ))
        assert weight.type is TensorType.F32
        assert_any_rows(weight, other.values)


@pytest.mark.parametrize("type", [TensorType.F32, TensorType.F16, TensorType.BF16])
@pytest.mark.parametrize("reach", [1, 3, 4, 7, 8])
def test_floats_on_a_grid_are_put_back_on_it(type, reach):
    rng = np.random.default_rng(reach)
    scales = (rng.uniform(0.001, 0.02, (400, 1)) * rng.choice([-1, 1], (400, 1))).astype(np.float16)
    values = (scales.astype(np.float32) * rng.integers(-reach, min(reach, 7) + 1, (400, 32))).astype(np.float32)
    rows = codec.encode(values.reshape(50, 256), type)
    blocks = restore_grid(rows, type, codec.transcode(rows, type, TensorType.Q4_0, search="reference"))
    restored = codec.encode(gguf.quants.dequantize(blocks, Q4_0), type)
    np.testing.assert_array_equal(codec.decode(restored, type), codec.decode(rows, type))


@pytest.mark.parametrize(("search", "is_exact"), [("fast", True), ("best", True), ("reference", False)])
def test_a_checkpoint_of_floats_on_a_grid_is_not_rounded_again(tmp_path, search, is_exact):
    rng, name = np.random.default_rng(0), "model.layers.0.mlp.down_proj.weight"
    scales = rng.uniform(0.001, 0.02, (2048, 1)).astype(np.float16).astype(np.float32)
    values = (scales * rng.integers(-7, 8, (2048, 32), np.int8)).reshape(256, 256)
    source = save_llama(tmp_path / "model", llama_weights() | {name: values})
    _, data = stored_tensors(ggufsmith.convert_model(source, tmp_path, "Q4_0", search=search).path)[
        "blk.0.ffn_down.weight"
    ]
    assert np.array_equal(gguf.quants.dequantize(np.frombuffer(data, np.uint8), Q4_0), values.ravel()) == is_exact


def test_floats_off_any_grid_keep_their_encoding():
    values = np.random.default_rng(0).standard_normal((50, 256), np.float32)
    values[:25, :32] = 0
    blocks = codec.encode(values, TensorType.Q4_0)
    np.testing.assert_array_equal(restore_grid(values.view(np.uint8), TensorType.F32, blocks.copy()), blocks)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quant_method": "hqq"}, "hqq"),
        ({"quant_method": "modelopt", "quant_algo": "W4A16_AWQ"}, "W4A16_AWQ"),
        ({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"m": {"quant_algo": "NVFP4_SVD"}}}, "NVFP4_SVD"),
        ({"group_size": 64, "bits": 4}, "MLX"),
        (GPTQ | {"checkpoint_format": "marlin"}, "marlin"),
        (GPTQ | {"bits": 5}, "bits 5"),
        (GPTQ | {"rotation": "hadamard"}, "hadamard"),
        (AWQ | {"version": "gemv"}, "gemv"),
        (AWQ | {"backend": "llm-awq"}, "llm-awq"),
        (compressed_config("mxfp6-pack-quantized"), "mxfp6"),
        (compressed_config("mixed-precision", type="float", num_bits=6), "num_bits 6"),
        (compressed_config() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        (compressed_config() | {"transform_config": {"config_groups": {}}}, "transform_config"),
    ],
)
def test_other_methods_are_refused_by_name(tmp_path, settings, named):
    assert named in refusal("convert", save_llama(tmp_path, quantization_config=settings), "-o", tmp_path / "m.gguf")
    assert not (tmp_path / "m.gguf").exists()


@pytest.mark.parametrize(
    ("settings", "cause"), [(None, "stored as F8_E5M2"), (FP8, "weight_scale_inv: this tensor is missing")]
)
def test_float8_without_scales_is_never_read_as_plain_numbers(tmp_path, settings, cause):
    save_llama(tmp_path, quantization_config=settings)
    save_safetensors(tmp_path / "model.safetensors", llama_weights() | {"lm_head.weight": float8((320, 256))[0]})
    assert cause in refusal("convert", tmp_path, "-o", tmp_path / "m.gguf")


def test_float8_is_divided_by_scales_that_its_config_calls_inverse(tmp_path):
    codes, numbers = float8((32, 64))
    rows, blocks = (np.random.default_rng(1).uniform(100, 900, shape).astype(np.float32) for shape in (32, (2, 2)))
    tensors = {"m.weight": codes, "m.weight_scale_inv": rows, "n.weight": codes, "n.weight_scale_inv": blocks}
    own = {"+:n": {"weight_scale_method": "block", "weight_block_size": [16, 32]}}
    weights = decoded(tmp_path, tensors, **GPTQMODEL_FP8, dynamic=own)
    assert_any_rows(weights["m.weight"], numbers / rows[:, None])
    assert_any_rows(weights["n.weight"], numbers / np.kron(blocks, np.ones((16, 32), np.float32)))


@pytest.mark.parametrize("settings", [FP8, GPTQ, AWQ, BNB, NVFP4, compressed_config(), {"quant_method": "mxfp4"}])
def test_an_unknown_key_is_refused_unless_it_is_off(tmp_path, settings):
    with pytest.raises(UnsupportedError, match="'columns_reversed'"):
        decoded(tmp_path, {}, **settings, columns_reversed=True)
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="plain floats"):
        decoded(tmp_path, {}, **settings, columns_reversed=None, modules_to_not_convert=["lm_head"])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (GPTQMODEL_FP8 | {"weight_scale_semantics": "other"}, "weight_scale_semantics 'other'"),
        (GPTQMODEL_FP8 | {"weight_scale_semantics": None}, "multiply or divide"),
        (FP8 | {"expert_dtype": "fp4"}, "expert_dtype"),
        (FP8 | {"scale_fmt": "ue5m3"}, "scale_fmt"),
        (GPTQ | {"adapter": {"name": "lora", "path": "eora"}}, "'adapter'"),
        (GPTQ | {"data_type": "mx_fp"}, "mx_fp"),
        (GPTQ | {"dynamic": {"+:.*up_proj": {"format": "gptq"}}}, "format 'gptq'"),
        (GPTQ | {"dynamic": {"+:.*up_proj": {"pack_dtype": "int16"}}}, "int16"),
        (AWQ | {"rotation": "hadamard"}, "hadamard"),
        (AWQ | {"w_bit": 8}, "w_bit"),
        (NVFP4 | {"has_zero_point": True}, "has_zero_point"),
        (compressed_config(sub_block_structure=[1, 8]), "sub_block_structure"),
        (compressed_config(dynamic=True), "'dynamic'"),
        (compressed_config() | {"moe_sparsity_config": {"sparsity": 0.5}}, "moe_sparsity_config"),
    ],
)
def test_settings_that_would_change_decoding_are_refused(tmp_path, settings, named):
    with pytest.raises(UnsupportedError, match=named):
        decoded(tmp_path, {}, **settings)


@pytest.mark.parametrize("settings", [BNB, {"load_in_8bit": True}, GPTQ, FP8, {"quant_method": "mxfp4"}])
def test_floats_under_a_stale_quantization_config_convert_with_a_warning(tmp_path, settings):
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="plain floats"):
        stale = converted(save_llama(tmp_path / "stale", quantization_config=settings), "F16")
    assert stale == converted(save_llama(tmp_path / "clean"), "F16")


@pytest.mark.parametrize("apart", [False, True])
def test_modelopt_is_known_by_its_config_or_its_own_file(tmp_path, apart):
    tensors, expected = nvfp4((24, 64))
    smoothing = np.linspace(0.5, 2, 64, dtype=np.float32)
    tensors |= {"m.pre_quant_scale": smoothing, "m.input_scale": smoothing[:1], "attn.k_proj.k_bias": smoothing}
    decoded(tmp_path, tensors, **NVFP4)
    if apart:
        write_json(tmp_path / "config.json", {})
        with pytest.raises(FormatError, match="no quantization_config"):
            only_weight(DecodedCheckpoint.open(tmp_path).tensors)
        stated = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4_AWQ", "group_size": 16}}
        write_json(tmp_path / "hf_quant_config.json", stated)
    assert_any_rows(only_weight(DecodedCheckpoint.open(tmp_path).tensors), expected * smoothing)


@pytest.mark.parametrize("older", [False, True])
def test_a_dense_mxfp4_model_keeps_its_blocks_and_runs(tmp_path, older):
    rng, weights = np.random.default_rng(0), llama_weights()
    for name in [name for name in weights if "_proj" in name]:
        height, width = weights.pop(name).shape
        weights[f"{name}_packed"] = rng.integers(0, 256, (height, width // 2), np.uint8)
        weights[f"{name}_scale"] = rng.integers(119, 122, (height, width // 32), np.uint8)
    save_llama(tmp_path, weights, quantization_config=compressed_config("mxfp4-pack-quantized", type="float"))
    floats, kept = ggufsmith.convert_model(tmp_path, tmp_path, ["F32", "Q8_0"]).outputs
    assert sum(type == "MXFP4" for type, _ in stored_tensors(kept.path).values()) == 14
    ours, expected = (llama.logits(output.path, "The quick brown fox", older=older)[1] for output in (kept, floats))
    assert llama.relative_error(ours, expected) < 0.02


def test_gptq_settings_in_a_file_of_their_own(tmp_path):
    q = Quantized.random()
    with pytest.raises(FormatError, match="no quantization_config"):
        decoded(tmp_path, q.gptq(version=1))
    write_json(tmp_path / "quantize_config.json", {"bits": 4, "group_size": 32})
    assert_any_rows(only_weight(DecodedCheckpoint.open(tmp_path).tensors), q.values)


def test_gpt2_gets_its_matrices_transposed_as_it_stores_them(tmp_path):
    q = Quantized.random((64, 64))
    decoded(tmp_path, q.gptq("h.0.attn.c_proj."), **GPTQ)
    write_json(tmp_path / "config.json", {"model_type": "gpt2", "quantization_config": GPTQ})
    assert_any_rows(DecodedCheckpoint.open(tmp_path).tensors["h.0.attn.c_proj.weight"], q.values.T)


def test_mxfp4_is_left_to_its_family(tmp_path):
    tensors = dict.fromkeys(("down_proj_blocks", "down_proj_scales"), np.zeros((2, 16), np.uint8))
    assert decoded(tmp_path, tensors, quant_method="mxfp4") == DecodedCheckpoint.open(tmp_path).stored


def test_parts_that_could_be_read_in_two_ways_are_refused(tmp_path):
    q = Quantized.random(shuffled=True)
    unordered = {name: part for name, part in q.gptq().items() if name != "m.g_idx"}
    with pytest.raises(FormatError, match="g_idx: this tensor is missing"):
        decoded(tmp_path, unordered, **GPTQ, desc_act=True)
    with pytest.raises(FormatError, match="outside the 8"):
        decoded(tmp_path, q.gptq() | {"m.g_idx": q.groups + 1}, **GPTQ)
    with pytest.raises(FormatError, match="zero_point: this tensor is missing"):
        decoded(tmp_path, Quantized.random(symmetric=True).compressed(), **compressed_config(symmetric=False))
    with pytest.raises(FormatError, match="g_idx: this tensor is missing"):
        decoded(tmp_path, Quantized.random(symmetric=True).compressed(), **compressed_config(actorder="group"))
    settings = compressed_config()
    settings["config_groups"]["other"] = compressed_config(group_size=33)["config_groups"]["group_0"]
    with pytest.raises(UnsupportedError, match="several"):
        decoded(tmp_path, q.compressed(), **settings)


@pytest.mark.parametrize("key", ["shape", "blocksize", "nested_blocksize", "nested_offset", "layout"])
@pytest.mark.parametrize("value", ["x", [64, 64], 1e99])
def test_a_bitsandbytes_state_that_makes_no_sense_is_refused(tmp_path, key, value):
    assert only_weight(decoded(tmp_path, nested_four_bits(), **BNB)).shape == (32, 64)
    with pytest.raises(GGUFSmithError):
        decoded(tmp_path, nested_four_bits(**{key: value}), **BNB)


@pytest.mark.filterwarnings("ignore:.*plain floats")
def test_parts_of_any_shape_and_any_settings_are_refused_or_decode(tmp_path):
    rng = np.random.default_rng(0)
    q = Quantized.random((32, 64), shuffled=True)
    cases = [
        (q.gptq(), GPTQ),
        (q.awq(), AWQ),
        (q.compressed(), compressed_config()),
        ({"m.weight": float8((32, 64))[0], "m.weight_scale": np.ones((2, 2), np.float32)}, FP8),
        (nvfp4((32, 64))[0], NVFP4),
        (nested_four_bits(), BNB),
        ({"m.weight": np.ones((32, 64), np.int8), "m.SCB": np.ones(32, np.float32)}, BNB),
    ]
    oddities = [None, -1, 0, 4.0, 1 << 70, "x", [], [0, 1], {"a": 1}, True]
    for trial in range(700):
        tensors, settings = map(dict, cases[trial % len(cases)])
        if rng.random() < 0.3:
            settings[rng.choice(list(settings))] = oddities[rng.integers(len(oddities))]
        else:
            name = rng.choice([name for name, part in tensors.items() if not isinstance(part, Raw)])
            shape = rng.choice([0, 1, 2, 4, 8, 32, 64], rng.integers(4))
            tensors[name] = rng.integers(-1, 70, shape).astype(rng.choice([tensors[name].dtype.name] * 4 + ["int8"]))
        with contextlib.suppress(GGUFSmithError):
            if weight := decoded(tmp_path, tensors, **settings).get("m.weight"):
                assert weight.numpy().shape == weight.shape


@pytest.mark.parametrize("layout", ["gptq", "awq"])
def test_memory_follows_the_rows_asked_for(tmp_path, layout):
    size = 6144
    words = np.zeros((size // 8, size) if layout == "gptq" else (size, size // 8), np.int32)
    tensors = {"m.qweight": words, "m.qzeros": np.zeros((1, size // 8), np.int32), "m.scales": np.ones((1, size), "f2")}
    weight = only_weight(decoded(tmp_path, tensors, quant_method=layout, bits=4, group_size=-1))
    tracemalloc.start()
    weight.rows(100, 132)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < words.nbytes / 3
