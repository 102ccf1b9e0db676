# How another extension calls a kernel without the GIL. A `Coder` offers this struct in a capsule.

from libc.stdint cimport uint8_t

cdef const char* CAPSULE_NAME = "ggufsmith.RowCoder"


cdef struct RowCoder:
    # Rewrites `count` rows, of which the first has the number `first`. Returns one that it refuses, or -1.
    Py_ssize_t (*run)(
        void* coder, const uint8_t* source, Py_ssize_t first, Py_ssize_t count, uint8_t* target
    ) noexcept nogil
    void* coder
    Py_ssize_t source_bytes  # of a row
    Py_ssize_t target_bytes
    Py_ssize_t rows  # how many it has importance or scales for
