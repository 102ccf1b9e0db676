"""Weights packed, and decoded again, by the libraries that define their formats."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.decoding.checkpoint import DecodedCheckpoint
from ggufsmith.convert.decoding.codes import float8_table
from ggufsmith.quant.types import TensorType
from support import export_modelopt, llama, needs, tiny_models
from support.tokenizers import write_json
from support.writers import Quantized, assert_any_rows


@pytest.fixture
def torch():
    torch = needs.module("torch")
    torch.manual_seed(0)
    return torch


def one_file_of(package, path):
    """These packages no longer import beside today's transformers, but the files that hold their formats do."""
    found = importlib.util.find_spec(package) or needs.lacking(f"the package {package}")
    spec = importlib.util.spec_from_file_location("judge", Path(found.origin).parent / path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def our_weight(folder, parts, settings):
    tensors = {f"m.{name}": part.contiguous() for name, part in parts.items()}
    needs.module("safetensors.torch").save_file(tensors, folder / "model.safetensors")
    write_json(folder / "config.json", {"quantization_config": settings})
    ((name, weight),) = DecodedCheckpoint.open(folder).tensors.items()
    assert name == "m.weight"
    return weight


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("E4M3", "e4m3fn"), ("E4M3FNUZ", "e4m3fnuz"), ("E5M2", "e5m2"), ("E5M2FNUZ", "e5m2fnuz"), ("E8M0", "e8m0fnu")],
)
def test_every_float8_code(torch, ours, theirs):
    expected = torch.arange(256).byte().view(getattr(torch, f"float8_{theirs}")).float().numpy()
    np.testing.assert_array_equal(float8_table(f"F8_{ours}"), np.where(np.isinf(expected), np.nan, expected))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e8m0fnu", "uint8"])
def test_transformers_float8(torch, tmp_path, dtype):
    judge = needs.module("transformers.integrations.finegrained_fp8").Fp8Dequantize(None)
    method = "mxfp8" if dtype == "uint8" else "fp8"
    scales = (torch.rand(2, 3, 2) * 10 + 120).to(getattr(torch, dtype))
    parts = {"weight": torch.randn(2, 96, 256).to(torch.float8_e4m3fn), "weight_scale_inv": scales}
    weight = our_weight(tmp_path, parts, {"quant_method": method, "weight_block_size": [32, 128]})
    assert_any_rows(weight, judge._dequantize_one(*parts.values(), torch.float32).numpy())


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("symmetric", "shuffled"), [(True, False), (False, True)])
def test_autogptq(torch, tmp_path, bits, symmetric, shuffled):
    # AutoGPTQ itself cannot store a zero point of 0.
    q = Quantized.random((64, 128), bits, symmetric=symmetric, shuffled=shuffled, lowest_zero=1)
    linear = torch.nn.Linear(128, 64, bias=False)
    linear.weight.data = torch.from_numpy(q.values)
    layer = one_file_of("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py").QuantLinear(bits, 32, 128, 64, False)
    layer.pack(linear, torch.tensor(q.scales).float(), torch.tensor(q.zeros).float(), torch.tensor(q.groups))
    parts = layer.state_dict() | {"scales": layer.scales.half()}
    weight = our_weight(tmp_path, parts, {"quant_method": "gptq", "bits": bits, "group_size": 32, "sym": symmetric})
    assert_any_rows(weight, layer(torch.eye(128)).T.numpy())


def test_autoawq(torch, tmp_path):
    words, zeros = (torch.randint(-(1 << 31), 1 << 31, (rows, 12), dtype=torch.int32) for rows in (256, 4))
    parts = {"qweight": words, "qzeros": zeros, "scales": torch.rand(4, 96).half()}
    expected = one_file_of("awq", "utils/packing_utils.py").dequantize_gemm(
        words, zeros, parts["scales"].float(), 4, 64
    )
    assert_any_rows(our_weight(tmp_path, parts, {"quant_method": "awq", "group_size": 64}), expected.T.numpy())


@pytest.mark.parametrize(
    ("format", "weights", "grid"),
    [
        ("pack-quantized", {"num_bits": 4, "group_size": 32}, (40, 3)),
        ("pack-quantized", {"num_bits": 4, "group_size": 32, "symmetric": False}, (40, 3)),
        ("pack-quantized", {"num_bits": 3, "group_size": 48, "symmetric": False}, (40, 2)),
        ("pack-quantized", {"num_bits": 8, "strategy": "channel"}, (40, 1)),
        ("pack-quantized", {"num_bits": 2, "strategy": "tensor", "symmetric": False}, (1,)),
        ("int-quantized", {"strategy": "channel"}, (40, 1)),
        ("int-quantized", {"strategy": "channel", "symmetric": False}, (40, 1)),
        ("float-quantized", {"type": "float", "strategy": "tensor"}, (1,)),
        ("float-quantized", {"type": "float", "strategy": "channel"}, (40, 1)),
        ("float-quantized", {"type": "float", "strategy": "block", "block_structure": [16, 64]}, (3, 2)),
    ],
)
def test_compressed_tensors(torch, tmp_path, format, weights, grid):
    library = needs.module("compressed_tensors.quantization")
    scheme = library.QuantizationScheme(targets=["Linear"], weights=weights)
    compressor = needs.module("compressed_tensors.compressors").BaseCompressor.get_value_from_registry(format)
    scales = (torch.rand(grid) + 0.1).half()
    state = {"weight": 3 * torch.randn(40, 96), "weight_scale": scales.float()}
    if not scheme.weights.symmetric:
        state["weight_zero_point"] = torch.randint(-2, 2, grid, dtype=torch.int8)
    parts = compressor.compress(state, scheme)
    config = library.QuantizationConfig(config_groups={"group_0": scheme}, format=format).model_dump(mode="json")
    weight = our_weight(tmp_path, parts | {"weight_scale": scales}, config)
    assert_any_rows(weight, compressor.decompress(parts, scheme)["weight"].numpy())


@pytest.mark.parametrize(
    ("preset", "format"),
    [("NVFP4", "nvfp4-pack-quantized"), ("MXFP4", "mxfp4-pack-quantized"), ("MXFP8", "mxfp8-quantized")],
)
def test_compressed_tensors_small_floats(torch, tmp_path, preset, format):
    library = needs.module("compressed_tensors.quantization")
    scheme = library.preset_name_to_scheme(preset, ["Linear"])
    compressor = needs.module("compressed_tensors.compressors").BaseCompressor.get_value_from_registry(format)
    state = {"weight": 3 * torch.randn(40, 96), "weight_scale": 2.0 ** torch.randint(-2, 2, (40, 3))}
    if preset == "NVFP4":
        state |= {"weight_scale": torch.randint(4, 16, (40, 6)).float(), "weight_global_scale": torch.tensor([7.3])}
    parts = compressor.compress(state, scheme)
    config = library.QuantizationConfig(config_groups={"group_0": scheme}, format=format).model_dump(mode="json")
    weight = our_weight(tmp_path, parts | {"input_global_scale": torch.ones(1)}, config)
    assert (weight.type is TensorType.MXFP4) == (preset == "MXFP4")
    expected = compressor.decompress(parts, scheme)["weight"]
    assert torch.equal(torch.from_numpy(weight.numpy()).to(expected.dtype), expected)
    assert_any_rows(weight, weight.numpy())


@pytest.mark.parametrize("name", ["GPTQConfig", "AwqConfig", "FineGrainedFP8Config", "FbgemmFp8Config", "Mxfp4Config"])
def test_every_key_that_transformers_writes_is_known(torch, tmp_path, name):
    kind = getattr(needs.module("transformers"), name)
    settings = kind(4, dataset="c4") if name == "GPTQConfig" else kind()
    with pytest.warns(ggufsmith.GGUFSmithWarning, match="plain floats"):
        our_weight(tmp_path, {"weight": torch.ones(2, 2)}, json.loads(settings.to_json_string()))


def test_models_that_modelopt_exports(tmp_path):
    """In a process of its own, since importing ModelOpt patches transformers and PEFT."""
    importlib.util.find_spec("modelopt") or needs.lacking("the package nvidia-modelopt")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-m", export_modelopt.__name__, tmp_path], check=True, env=environment)
    for name, (_, _, loss) in export_modelopt.CASES.items():
        plain, ours = (
            {t.name: t.data for t in gguf.GGUFReader(ggufsmith.convert_model(folder, folder, "F32").path).tensors}
            for folder in (tmp_path / name / "plain", tmp_path / name / "quantized")
        )
        assert ours.keys() == plain.keys()
        assert loss / 2 < max(llama.relative_error(ours[key], plain[key]) for key in plain) < loss, name
    weight = DecodedCheckpoint.open(tmp_path / "NVFP4" / "quantized").tensors[export_modelopt.WEIGHT]
    assert_any_rows(weight, np.load(tmp_path / "NVFP4" / "decoded.npy"))


def test_a_float8_model_gives_the_logits_of_transformers(torch, tmp_path):
    model = tiny_models.build("llama")
    folder = tiny_models.save(model, tmp_path / "model")
    tensors = model.state_dict()
    for name in [name for name in tensors if "_proj" in name]:
        tensors[name] = (tensors[name] * 100).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = (torch.rand(len(tensors[name]) // 128, 2) + 0.5) / 100
    needs.module("safetensors.torch").save_file(tensors, folder / "model.safetensors")
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128], "activation_scheme": "dynamic"}
    write_json(folder / "config.json", model.config.to_dict() | {"quantization_config": settings})
    # With no GPU, transformers decodes the weights as it loads them.
    loaded = type(model).from_pretrained(folder, dtype=torch.float32)
    tokens, logits = llama.logits(ggufsmith.convert_model(folder, tmp_path, "F32").path, "The quick brown fox")
    assert llama.relative_error(logits, tiny_models.logits(loaded, tokens)) < 1e-4
