"""Checkpoints that bitsandbytes quantized, against the weights that it decodes from them."""

import copy

import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert.decoding.checkpoint import DecodedCheckpoint
from support import needs, tiny_models
from support.cases import CASES
from support.checkpoints import stored_tensors
from support.tokenizers import update_json, write_json
from support.writers import assert_any_rows

NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}


@pytest.fixture
def torch():
    torch = needs.module("torch")
    torch.manual_seed(0)
    with torch.compiler.set_stance("force_eager"):  # or bitsandbytes compiles a kernel for some shapes
        yield torch


def four_bits(name, weight, **options):
    """The tensors that are saved for a weight, and what bitsandbytes decodes from them."""
    functional = needs.module("bitsandbytes.functional")
    packed, state = functional.quantize_4bit(weight.contiguous(), **{"quant_type": "nf4"} | options)
    parts = {name: packed} | {f"{name}.{key}": part for key, part in state.as_dict(packed=True).items()}
    return parts, functional.dequantize_4bit(packed, state)


def our_weight(folder, parts, **settings):
    needs.module("safetensors.torch").save_file(parts, folder / "model.safetensors")
    config = needs.module("transformers").BitsAndBytesConfig(**settings).to_dict()
    write_json(folder / "config.json", {"quantization_config": config})
    (weight,) = DecodedCheckpoint.open(folder).tensors.values()
    return weight


def converted(folder):
    return stored_tensors(ggufsmith.convert_model(folder, folder.with_suffix(".gguf"), "F32").path)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((192, 128), {"compress_statistics": True}),
        ((37, 75), {"compress_statistics": True}),
        ((3, 40, 96), {"compress_statistics": True, "blocksize": 32}),
        ((96, 128), {"blocksize": 4096}),
        ((64, 96), {"quant_storage": "bfloat16"}),
        ((64, 96), {"quant_storage": "float32"}),
        ((64, 256), {"quant_type": "fp4", "blocksize": 128}),
        ((192, 128), {"quant_type": "fp4", "compress_statistics": True}),
    ],
)
def test_four_bits(torch, tmp_path, shape, options, dtype):
    storage = {"quant_storage": getattr(torch, options.get("quant_storage", "uint8"))}
    parts, expected = four_bits("m.weight", torch.randn(shape).to(getattr(torch, dtype)), **options | storage)
    weight = our_weight(tmp_path, parts, load_in_4bit=True)
    if "quant_type" in options:  # its kernels have FP4's values built in, to fewer digits than it saves
        np.testing.assert_allclose(weight.numpy(), expected.float(), rtol=torch.finfo(expected.dtype).eps, atol=1e-6)
    assert_any_rows(weight, weight.numpy() if "quant_type" in options else expected.float().numpy())


def test_a_scale_that_is_not_a_number_outlives_the_rounding(torch, tmp_path):
    parts, _ = four_bits("m.weight", torch.randn(4, 64).bfloat16())
    parts["m.weight.absmax"][2] = torch.nan
    values = our_weight(tmp_path, parts, load_in_4bit=True).numpy()
    assert list(np.isnan(values).any(axis=1)) == [False, False, True, False]


def test_eight_bits(torch, tmp_path):
    bitsandbytes = needs.module("bitsandbytes")
    layer = bitsandbytes.nn.Linear8bitLt(96, 40, bias=False, has_fp16_weights=False).to("cpu")
    parts = layer.state_dict(prefix="m.")
    expected = bitsandbytes.functional.int8_vectorwise_dequant(parts["m.weight"], parts["m.SCB"])
    assert_any_rows(our_weight(tmp_path, parts, load_in_8bit=True), expected.numpy())
    with pytest.raises(ggufsmith.UnsupportedError, match="tiles"):
        our_weight(tmp_path, parts | {"m.weight_format": torch.tensor(2, dtype=torch.uint8)}, load_in_8bit=True)


@pytest.mark.parametrize(
    ("case", "dtype", "settings"),
    [
        # Unsloth's dynamic checkpoints leave the most sensitive modules as they were.
        ("llama", "bfloat16", NF4 | {"llm_int8_skip_modules": ["lm_head", "model.layers.1.mlp"]}),
        ("gpt-neox", "float16", NF4),
        ("qwen3 moe", "float32", {"load_in_8bit": True}),
    ],
)
def test_a_model_gives_the_file_of_its_dequantized_self(torch, saved, tmp_path, case, dtype, settings):
    transformers = needs.module("transformers")
    quantization = transformers.BitsAndBytesConfig(**copy.deepcopy(settings))
    model = transformers.AutoModelForCausalLM.from_pretrained(
        saved(case), dtype=getattr(torch, dtype), device_map="cpu", quantization_config=quantization
    )
    ours = converted(tiny_models.save(model, tmp_path / "quantized"))
    assert ours != converted(saved(case))
    assert ours == converted(tiny_models.save(model.dequantize(getattr(torch, dtype)), tmp_path / "decoded"))


@pytest.mark.parametrize(("case", "is_input_first"), [("gpt-oss", True), ("gemma 4, experts", False)])
def test_experts_that_unsloth_made_linear_layers(torch, tmp_path, case, is_input_first):
    plain, linear = (CASES[case].save(tmp_path / name) for name in ("plain", "linear"))
    decoded, stored = tiny_models.weights(plain), {}
    for name, tensor in decoded.items():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            for number, expert in enumerate(tensor.transpose(1, 2) if is_input_first else tensor):
                parts, expert[:] = four_bits(f"{name}s.{number}.weight", expert)
                stored |= parts
        elif name.endswith("_proj_bias"):
            stored |= {f"{name.removesuffix('_bias')}s.{number}.bias": bias for number, bias in enumerate(tensor)}
        else:
            stored[name.replace("mlp.router.", "mlp.router.linear.")] = tensor
    update_json(linear / "config.json", quantization_config=NF4)
    expected = converted(tiny_models.rewrite(plain, lambda _: decoded))
    assert converted(tiny_models.rewrite(linear, lambda _: stored)) == expected

    tiny_models.rewrite(linear, lambda weights: {n: w for n, w in weights.items() if "down_projs.1." not in n})
    with pytest.raises(ggufsmith.FormatError, match="experts is missing"):
        converted(linear)
