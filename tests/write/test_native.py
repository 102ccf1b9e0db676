"""The path without the GIL gives the bytes of the one in Python, and leaves every fault to that one."""

import os
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ggufsmith
from ggufsmith.convert import loading  # noqa: F401  (defines the decoded and merged tensors)
from ggufsmith.convert.decoding.scaled import Block, Scaling
from ggufsmith.formats import views
from ggufsmith.formats.sources import FileSource
from ggufsmith.formats.tensors import Foreign, Stored, Tensor, constant
from ggufsmith.quant import codec, isa, trained
from ggufsmith.quant.threads import on_threads
from ggufsmith.quant.types import TensorType
from ggufsmith.write import chunks, native
from ggufsmith.write.context import WriteContext
from ggufsmith.write.plan import Placement

COLUMNS, PAD = 256, 7
TARGETS = [TensorType[name] for name in ("F32", "F16", "BF16", "Q4_0", "Q5_1", "Q8_0", "Q4_K", "Q6_K", "IQ3_S")]


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    """For each stored type, a file of such numbers, from which tensors are cut at any offset."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("pools")
    values = rng.standard_normal((1024, COLUMNS), np.float32)
    data = {type: codec.encode(values, type) for type in TARGETS[:3]}
    data[TensorType.I8] = rng.integers(0, 256, values.shape, np.uint8) & 0xBF
    for type, rows in data.items():
        (folder / type.name).write_bytes(rows.tobytes())
    return {type: FileSource.open(folder / type.name) for type in data}


def leaf(rng, pools, type, shape):
    offset = int(rng.integers(1000)) * type.block_bytes
    if type is not TensorType.I8:
        return Stored(type, shape, pools[type], offset)
    scales = constant(rng.uniform(0.5, 2, (*shape[:-2], -(-shape[-2] // 2), 3)))
    return Scaling(Foreign(type, shape, pools[type], offset, "F8_E4M3"), scales, Block(2, 100)).tensor()


def rearranged(rng, pools):
    """Rows of one file, moved about whole."""
    type = list(pools)[rng.integers(len(pools))]
    tensor = leaf(rng, pools, type, (*rng.integers(1, 5, rng.integers(1, 3)).tolist(), COLUMNS))
    for _ in range(rng.integers(5)):
        *lengths, _ = tensor.shape
        axis, other = rng.integers(len(lengths), size=2).tolist()
        start = int(rng.integers(lengths[axis]))
        second = leaf(rng, pools, type, tensor.shape)
        tensor = [
            views.narrow(tensor, axis, start, int(rng.integers(start, lengths[axis])) + 1),
            views.swapaxes(tensor, axis, other),
            views.concatenate([tensor, second], axis),
            views.stack([second, tensor]),
            views.reshape(tensor, (*rng.permutation(lengths).tolist(), COLUMNS)),
            views.widen(tensor),
        ][rng.integers(6)]
    return tensor


def place_in(path, tensor, type, importance=None, search="fast"):
    path.write_bytes(bytes(PAD + type.nbytes(tensor.size) + PAD))
    return Placement(0, path, PAD, type, importance, search)


def written(*arguments, stopped=0):
    (context := WriteContext()).stopped[0] = stopped
    return native.write_natively(*arguments, context)


def expected(tensor, place, start, stop):
    rows = np.zeros((tensor.row_count, place.type.nbytes(COLUMNS)), np.uint8)
    for row in range(start, stop):
        expert = row // tensor.shape[-2]
        weights = place.importance and place.importance.numpy()[expert % place.importance.row_count]
        rows[row] = codec.encode(tensor.values(row, row + 1), place.type, importance=weights, search=place.search)
    return bytes(PAD) + rows.tobytes() + bytes(PAD)


@pytest.mark.parametrize("seed", range(4))
def test_any_rows_of_any_rearrangement_reach_several_outputs(pools, tmp_path, seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        tensor, places = rearranged(rng, pools), []
        for name in "ab":
            experts = [1, tensor.row_count // tensor.shape[-2]][rng.integers(2)]
            importance = constant(rng.lognormal(size=(experts, COLUMNS))) if rng.integers(2) else None
            type, search = TARGETS[rng.integers(len(TARGETS))], codec.SEARCHES[rng.integers(3)]
            places.append(place_in(tmp_path / name, tensor, type, importance, search))
        places.append(place_in(tmp_path / "c", tensor, *places[0][3:]))
        start, last = np.sort(rng.integers(tensor.row_count, size=2)).tolist()
        assert written(tensor, start, last + 1, places, int(rng.integers(1, 40)))
        for place in places:
            assert place.path.read_bytes() == expected(tensor, place, start, last + 1)


def test_rows_that_are_changed_or_scattered_are_left_to_python(pools, tmp_path):
    half, other = (Stored(type, (COLUMNS, COLUMNS), pools[type], 0) for type in (TensorType.F16, TensorType.BF16))
    for tensor in (
        views.apply(half, "add", 1),
        views.swapaxes(half, 0, 1),
        views.narrow(half, 1, 32, 64),
        views.concatenate([half, half], 1),
        views.concatenate([half, other]),
        views.concatenate([half, replace(half, source=other.source)]),
        views.reshape(views.widen(half), (2 * COLUMNS, COLUMNS // 2)),
        views.widen(replace(half, type=TensorType.Q8_0)),
        constant(half.numpy()),
    ):
        place = place_in(tmp_path / "a", tensor, TensorType.Q8_0)
        assert not written(tensor, 0, tensor.row_count, [place], 9)


def test_no_tensor_inherits_a_place_for_rows_that_it_makes_otherwise():
    def below(parent):
        return [each for child in parent.__subclasses__() for each in (child, *below(child))]

    inheriting = [each for each in below(Tensor) if each.locate is not Tensor.locate and "locate" not in vars(each)]
    assert Foreign in inheriting
    assert not [each for each in inheriting if "rows" in vars(each)]


@pytest.mark.parametrize("distinct", [trained.LEVELS - 1, trained.LEVELS])
def test_a_row_that_may_lie_on_q4_0s_grid_is_left_to_python(tmp_path, distinct):
    values = np.random.default_rng(0).standard_normal((37, COLUMNS), np.float32)
    values[35, :32] = np.arange(32) % distinct
    values.tofile(tmp_path / "source")
    tensor = Stored(TensorType.F32, values.shape, FileSource.open(tmp_path / "source"), 0)
    place = place_in(tmp_path / "a", tensor, TensorType.Q4_0)
    for name in isa.available():
        with isa.forced(name):
            assert written(tensor, 0, 37, [place], 37) == (distinct == trained.LEVELS)


@pytest.mark.parametrize("fault", ["none", "NaN", "cut short", "saved again", "disk full", "output gone", "stopped"])
def test_no_fault_passes_for_success(tmp_path, fault):
    values, source = np.ones((8, COLUMNS), np.float32), tmp_path / "source"
    values[7, 9] = np.nan if fault == "NaN" else 2
    values.tofile(source)
    tensor = Stored(TensorType.F32, values.shape, FileSource.open(source), 0)
    place = place_in(tmp_path / "a", tensor, TensorType.Q8_0)
    if fault == "cut short":
        os.truncate(source, values.nbytes - 1)
    os.utime(source, ns=(0, 0 if fault == "saved again" else tensor.source.modified))
    if fault in ("disk full", "output gone"):
        place = place._replace(path=Path("/dev/full") if fault == "disk full" else tmp_path / "gone")
    assert written(tensor, 0, 8, [place], 3, stopped=fault == "stopped") == (fault == "none")


def test_a_usual_checkpoint_needs_no_python_and_gets_its_bytes(checkpoint, out, tmp_path, monkeypatch):
    types = ["Q4_K_M", "Q4_K_S", "Q4_0", "F16"]
    with monkeypatch.context() as patch:
        patch.setattr(chunks, "write_at", None)
        natively = ggufsmith.convert_model(checkpoint, out, types).outputs
    monkeypatch.setattr(chunks, "write_natively", lambda *_: False)
    in_python = ggufsmith.convert_model(checkpoint, tmp_path, types).outputs
    assert [each.path.read_bytes() for each in natively] == [each.path.read_bytes() for each in in_python]


def test_a_run_that_ends_early_stops_the_work_in_flight():
    context, started = WriteContext(), threading.Event()

    def work(is_long):
        if not is_long:
            return started.wait(30)
        started.set()
        deadline = time.monotonic() + 30
        while not context.stopped[0] and time.monotonic() < deadline:
            time.sleep(0.001)
        stopped_in_time.append(context.stopped[0])
        return None

    stopped_in_time = []
    with closing(on_threads(work, [False, True], 2, context.stop)) as results:
        assert next(results)
    assert stopped_in_time == [1]


def test_threads_share_the_descriptor_of_an_output_and_leave_none_open(checkpoint, out, monkeypatch):
    meeting, met, pump = threading.Barrier(4), {}, native.pump

    def meet_once(*arguments):
        if threading.get_ident() not in met:
            met[threading.get_ident()] = frozenset(descriptor for descriptor, *_ in arguments[4])
            meeting.wait(30)
        return pump(*arguments)

    monkeypatch.setattr(native, "pump", meet_once)
    ggufsmith.convert_model(checkpoint, out, ["Q4_K_M", "Q8_0"], threads=4)
    (shared,) = set(met.values())
    assert (len(met), len(shared)) == (4, 2)
    for descriptor in shared:
        with pytest.raises(OSError, match="Bad file descriptor"):
            os.fstat(descriptor)
