"""The choice of kernels, and what they promise to Python."""

import ast
import inspect
from pathlib import Path

import numpy as np
import pytest

from ggufsmith.quant import isa
from ggufsmith.quant.errors import OptionError
from ggufsmith.quant.types import TensorType


def test_the_fastest_is_used_unless_another_is_named(monkeypatch):
    monkeypatch.delenv("GGUFSMITH_ISA", raising=False)
    assert isa.active() == isa.available()[-1]
    monkeypatch.setenv("GGUFSMITH_ISA", "baseline")
    assert isa.kernels().__name__.endswith(".baseline")


@pytest.mark.parametrize(("name", "cause"), [("avx512", "is not available"), ("mmx", "is not an instruction set")])
def test_a_wrong_choice_is_refused_before_it_is_imported(monkeypatch, name, cause):
    monkeypatch.setattr(isa, "available", lambda: ("baseline",))
    monkeypatch.setenv("GGUFSMITH_ISA", name)
    with pytest.raises(OptionError, match=f"{name} {cause}.*choose from baseline"):
        isa.kernels()


def test_the_protocol_and_the_stub_describe_the_module(every_isa):
    def names_in(function):
        return [name for name in inspect.signature(function).parameters if name != "self"]

    def parameters(owner):
        functions = {name: each for name, each in vars(owner).items() if callable(each) and name[0] != "_"}
        # A compiled class has no signature.
        return {name: name.islower() and names_in(function) for name, function in functions.items()}

    assert parameters(isa.kernels()) == parameters(isa.Kernels)
    stub = ast.parse(Path(isa.kernels().__file__).with_name("baseline.pyi").read_text())
    assert {line.targets[0].id for line in stub.body if isinstance(line, ast.Assign)} == set(parameters(isa.Kernels))


def test_the_kernels_check_the_sizes_of_their_arrays(every_isa):
    values, q4_k = np.zeros((2, 256), np.float32), TensorType.Q4_K.id
    with pytest.raises(ValueError, match="expected 288 bytes"):
        isa.kernels().BlockQuantizer(0, 256, None, q4_k, 0, 0)(values, np.zeros(287, np.uint8))
    with pytest.raises(ValueError, match="units of 1024"):
        isa.kernels().BlockQuantizer(0, 256, isa.Weighting(values[0, 1:]), q4_k, 0, 0)
    with pytest.raises(ValueError, match="2 rows are more than 1"):
        isa.kernels().BlockQuantizer(0, 256, isa.Weighting(values[0], 1), q4_k, 0, 0)(values, np.zeros(288, np.uint8))
    with pytest.raises(ValueError, match="row 1 has no scales"):
        isa.kernels().ByteDecoder(256, values[0], values[:, :1].copy(), np.array([1, 2], np.int64), 256, False)
    with pytest.raises(ValueError, match="expected 3072 bytes"):
        isa.kernels().decode(np.zeros(3 * 144, np.uint8), q4_k, values)
