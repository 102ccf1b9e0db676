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
