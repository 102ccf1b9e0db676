# Kernels bound to their settings: checked once, with the GIL, and then run on any number of rows without it.

from cpython.pycapsule cimport PyCapsule_New
from cpython.pyport cimport PY_SSIZE_T_MAX

include "row_coder.pxi"


@cython.internal
@cython.auto_pickle(False)
cdef class Coder:
    cdef RowCoder shared

    def __cinit__(self):
        self.shared = RowCoder(run_coder, <void*>self, source_bytes=0, target_bytes=0, rows=PY_SSIZE_T_MAX)

    cdef Py_ssize_t run(
        self, const uint8_t* source, Py_ssize_t first, Py_ssize_t count, uint8_t* target
    ) noexcept nogil:
        return first

    @property
    def capsule(self):
        """Valid while this object lives."""
        return PyCapsule_New(&self.shared, CAPSULE_NAME, NULL)

    def __call__(self, source, target):
        cdef Buffer given = Buffer(source), result = Buffer(target, writable=True)
        cdef Py_ssize_t count = given.count(self.shared.source_bytes), refused
        cdef uint8_t* rewritten = result.exactly(count * self.shared.target_bytes)
        if count > self.shared.rows:
            raise ValueError(f"{count} rows are more than {self.shared.rows}")
        with nogil:
            refused = self.run(given.data, 0, count, rewritten)
        return refused


cdef Py_ssize_t run_coder(
    void* coder, const uint8_t* source, Py_ssize_t first, Py_ssize_t count, uint8_t* target
) noexcept nogil:
    return (<Coder>coder).run(source, first, count, target)


@cython.auto_pickle(False)
cdef class FloatConverter(Coder):
    """Between F32, F16 and BF16. It refuses a row with a magnitude that is not under `limit`."""

    cdef int kind, target_kind
    cdef Py_ssize_t columns
    cdef double limit

    def __init__(self, int kind, Py_ssize_t columns, int target_kind, double limit):
        self.kind, self.columns, self.target_kind, self.limit = kind, columns, target_kind, limit
        self.shared.source_bytes = columns * float_bytes(kind)
        self.shared.target_bytes = columns * float_bytes(target_kind)

    cdef bint convert(self, const uint8_t* source, Py_ssize_t count, uint8_t* target) noexcept nogil:
        return convert_floats(source, self.kind, target, self.target_kind, count * self.columns) < self.limit

    cdef Py_ssize_t run(
        self, const uint8_t* source, Py_ssize_t first, Py_ssize_t count, uint8_t* target
    ) noexcept nogil:
        if self.convert(source, count, target):
            return -1
        while self.convert(source, 1, target):
            source, first = source + self.shared.source_bytes, first + 1
        return first


@cython.internal
@cython.auto_pickle(False)
cdef class Quantizer(Coder):
    """From F32, F16 or BF16 to blocks. It refuses a row that they cannot store."""

    cdef Job job
    cdef Buffer importance
    cdef Py_ssize_t height, skipped

    cdef int prepare(self, int kind, Py_ssize_t columns, importance, int size, int nbytes) except -1:
        """`importance` is None, or a `codec.Weighting`."""
        if columns <= 0 or columns % size:
            raise ValueError(f"{columns} columns do not fill blocks of {size}")
        self.job = Job(NULL, kind, 0, columns, NULL, NULL, NULL, size, nbytes)
        self.shared.source_bytes, self.shared.target_bytes = columns * float_bytes(kind), columns // size * nbytes
        self.height = PY_SSIZE_T_MAX
        if importance is not None:
            self.importance = Buffer(importance.matrices)
            self.height, self.skipped = importance.height, importance.skipped
            if not 0 <= self.skipped < self.height:
                raise ValueError(f"cannot skip {self.skipped} of {self.height} rows")
            self.shared.rows = self.importance.count(4 * columns) * self.height - self.skipped
            self.job.importance = self.importance.data
        return 0

    cdef Py_ssize_t encode(self, Job job) noexcept nogil:
        return 0

    cdef Py_ssize_t run(
        self, const uint8_t* source, Py_ssize_t first, Py_ssize_t count, uint8_t* target
    ) noexcept nogil:
        cdef Job job = self.job
        cdef Py_ssize_t done = 0, place, refused
        while done < count:
            place = self.skipped + first + done
            job.rows = min(count - done, self.height - place % self.height, <Py_ssize_t>MAX_ROWS)
            job.source, job.target = source + done * self.shared.source_bytes, target + done * self.shared.target_bytes
            if job.importance:
                job.importance = self.job.importance + place // self.height * 4 * job.columns
            refused = self.encode(job)
            if refused >= 0:
                return first + done + refused
            done += job.rows
        return -1


@cython.auto_pickle(False)
cdef class BlockQuantizer(Quantizer):
    """To the types in FORMATS. It also refuses a row with under `min_distinct` distinct values in its first 32."""

    cdef int type_id, search, min_distinct

    def __init__(self, int kind, Py_ssize_t columns, importance, int type_id, int search, int min_distinct):
        cdef const Format* format = format_of(type_id)
        if not REFERENCE <= search <= BEST:
            raise ValueError(f"no search {search}")
        cdef const Budget* budget = &BUDGETS[type_id][search][importance is not None]
        if budget.candidates + budget.mirrored > MAX_CANDIDATES:
            raise ValueError(f"a budget has over {MAX_CANDIDATES} candidates")
        self.type_id, self.search, self.min_distinct = type_id, search, min_distinct
        self.prepare(kind, columns, importance, format.size, format.nbytes)

    cdef Py_ssize_t encode(self, Job job) noexcept nogil:
        cdef Py_ssize_t coarse = find_coarse_row(&job, self.min_distinct) if self.min_distinct else -1
        return coarse if coarse >= 0 else encode_blocks(job, self.type_id, self.search)
