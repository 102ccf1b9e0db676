# Python's arrays as plain bytes. Typed memoryviews would refuse unaligned data and double the time of a build.

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer


@cython.final
@cython.internal
@cython.auto_pickle(False)
cdef class Buffer:
    """The memory of a C-contiguous array, held for as long as this object lives."""

    cdef Py_buffer view
    cdef uint8_t* data
    cdef Py_ssize_t size

    def __cinit__(self, array, bint writable=False):
        PyObject_GetBuffer(array, &self.view, PyBUF_WRITABLE if writable else PyBUF_SIMPLE)
        self.data = <uint8_t*>self.view.buf
        self.size = self.view.len

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef Py_ssize_t count(self, Py_ssize_t unit) except -1:
        if unit <= 0 or self.size % unit:
            raise ValueError(f"{self.size} bytes do not divide into units of {unit}")
        return self.size // unit

    cdef uint8_t* exactly(self, Py_ssize_t size) except? NULL:
        if self.size != size:
            raise ValueError(f"expected {size} bytes, got {self.size}")
        return self.data


cdef Job make_job(
    Buffer source, int kind, Py_ssize_t columns, Buffer importance, Buffer target, int size, int nbytes
) except *:
    """`importance` may be None. The job is valid while the buffers live."""
    if columns % size:
        raise ValueError(f"{columns} columns do not fill blocks of {size}")
    cdef Py_ssize_t rows = source.count(columns * float_bytes(kind))
    cdef const uint8_t* weights = NULL
    if importance is not None:
        weights = importance.exactly(4 * columns)
    return Job(source.data, kind, rows, columns, weights, NULL, target.exactly(rows * columns // size * nbytes), size, nbytes)
