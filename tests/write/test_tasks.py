import numpy as np

from ggufsmith.formats.sources import MemorySource
from ggufsmith.formats.tensors import Stored
from ggufsmith.quant.types import TensorType
from ggufsmith.write.chunks import Division, Transfer
from ggufsmith.write.context import WriteContext
from ggufsmith.write.tasks import Backlog


def test_tasks_of_any_size_from_any_point_cover_each_row_once_and_in_order():
    rng = np.random.default_rng(0)
    for _ in range(300):
        by_matrix, values, transfers = bool(rng.integers(2)), int(rng.integers(1, 200)), []
        for name in "abc":
            tensor = Stored(TensorType.F32, tuple(rng.integers(1, 9, rng.integers(4)).tolist()), MemorySource(b""), 0)
            transfers.append(Transfer(name, tensor, Division.of(tensor, values, by_matrix=by_matrix), ()))
        every = [(each, chunk) for each in transfers for chunk in range(each.division.chunks)]
        finished = int(rng.integers(len(every) + 1))
        backlog = Backlog(transfers, finished, ())
        tasks = list(backlog.tasks(*rng.integers(1, [200, 500, 9]).tolist()))
        assert [(span.transfer, chunk) for task in tasks for span in task.spans for chunk in span.chunks] == every[
            finished:
        ]
        assert sum(task.run(WriteContext()).size for task in tasks) == backlog.size
        for each in transfers:
            edges = np.array([each.division.start_of(chunk) for chunk in range(each.division.chunks + 1)])
            height, lengths = (1, 1, *each.tensor.shape)[-2], np.diff(edges)
            assert (edges[0], edges[-1]) == (0, each.tensor.row_count)
            assert 0 < lengths.min() <= lengths.max() <= max(1, values // each.tensor.columns)
            assert not by_matrix or (edges[:-1] // height == (edges[1:] - 1) // height).all()
