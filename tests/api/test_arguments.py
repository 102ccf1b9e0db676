"""Every public function checks its arguments before it does anything."""

import inspect

import numpy as np
import pytest

import ggufsmith
from ggufsmith.arguments import checked
from ggufsmith.quant.errors import warn
from support import cli
from support.checkpoints import save_llama

FUNCTIONS = [name for name in ggufsmith.__all__ if name.islower() and name != "info"]
ARRAYS = {"x", "blocks", "importance"}


@pytest.fixture
def checkpoint(tmp_path):
    return save_llama(tmp_path / "model")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_argument_of_the_wrong_kind_is_refused_by_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = inspect.signature(function := getattr(ggufsmith, name)).parameters
    required = {key: "1" for key, parameter in parameters.items() if parameter.default is parameter.empty}
    for key in parameters.keys() - ARRAYS:
        for wrong in (object(), [object()], b"bytes"):
            with pytest.raises(ggufsmith.OptionError, match=f"^{key}: it must be"):
                function(**required | {key: wrong})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrong", [{"search": None}, {"threads": 1.5}, {"threads": True}, {"dry_run": "false"}])
def test_a_value_that_would_be_misread_is_refused(checkpoint, tmp_path, wrong):
    half = ggufsmith.convert_model(checkpoint, tmp_path, "F16").path
    for function, source in ((ggufsmith.convert_model, checkpoint), (ggufsmith.quantize_model, half)):
        with pytest.raises(ggufsmith.OptionError, match=next(iter(wrong))):
            function(source, tmp_path / "m.gguf", "Q4_K_M", **wrong)
    assert not (tmp_path / "m.gguf").exists()


def test_numpy_numbers_and_any_iterable_are_taken(checkpoint, tmp_path):
    types = (type for type in ("Q8_0", 15))
    result = ggufsmith.convert_model(checkpoint, tmp_path, types, threads=np.int64(1), dry_run=1, stream=None)
    assert ([output.type for output in result.outputs], result.written) == (["Q8_0", "Q4_K_M"], False)


@pytest.mark.parametrize("size", ["0.3M", "300 kb", 3e5, np.int32(300_000)])
def test_sizes_are_written_as_on_the_command_line(checkpoint, tmp_path, size):
    def plan(size):
        return ggufsmith.convert_model(checkpoint, tmp_path, "Q8_0", split_max_size=size, dry_run=True)

    assert plan(size) == plan(300_000)
    whole = ggufsmith.convert_model(checkpoint, tmp_path, "Q8_0").path
    assert ggufsmith.split_model(whole, tmp_path / "part", size).size == plan(size).outputs[0].size


def test_a_size_target_takes_a_unit(checkpoint, tmp_path):
    (output,) = ggufsmith.convert_model(checkpoint, tmp_path, target_size="0.6M").outputs
    assert 580_000 < output.path.stat().st_size <= 600_000


@pytest.mark.parametrize("size", ["1X", "", 0, -1, float("nan"), float("inf")])
def test_what_is_no_size_is_refused(checkpoint, tmp_path, size):
    with pytest.raises(ggufsmith.OptionError, match="positive size"):
        ggufsmith.convert_model(checkpoint, tmp_path, split_max_size=size)


def test_a_lone_string_is_one_item(checkpoint, tmp_path):
    path = ggufsmith.convert_model(checkpoint, tmp_path, "F16").path
    before = ggufsmith.open_model(path).metadata
    ggufsmith.edit_model(path, remove="general.name")
    assert before.keys() - ggufsmith.open_model(path).metadata.keys() == {"general.name"}


def test_a_refusal_names_arguments_in_python_and_flags_in_the_terminal(model):
    with pytest.raises(ggufsmith.UnsupportedError, match=r"pass `allow_requantize=True`$") as caught:
        ggufsmith.quantize_model(model, None, "Q4_0")
    assert str(caught.value) == str(caught.value.notice)
    assert cli.refusal("quantize", model, "Q4_0").endswith("pass --allow-requantize")
    with pytest.raises(ggufsmith.OptionError, match=r"^include_weights: it and `exclude_weights` cannot"):
        ggufsmith.quantize_model(model, None, "Q4_0", include_weights="a", exclude_weights="b")


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("try `--as llama` (with --output).", "try `as_family='llama'` (with `output`)."),
        ("the model's own, or --resume, is transformers'", "the model's own, or `resume=True`, is transformers'"),
        ("run `ggufsmith edit FILE --resume`", None),
        ("run llama.cpp with --ctx-size 8", None),
        ("'a --resume b' or \"it's --resume \" is in models--resume, or in --resume.gguf", None),
    ],
)
def test_only_the_flags_of_the_function_that_was_called_are_reworded(written, read):
    @checked
    def inner(ctx_size: int = 0) -> None:
        warn("other", "--as", written, written)
        raise ggufsmith.OptionError.of("other", "--as", written, written)

    @checked
    def outer(output: str = "", as_family: str = "", resume: bool = False) -> None:
        inner()

    read = read or written
    with pytest.raises(ggufsmith.OptionError) as refusal, pytest.warns(ggufsmith.GGUFSmithWarning) as warned:
        outer()
    assert refusal.value.notice == warned[0].message.notice == ggufsmith.Notice("other", "as_family", read, read)
