"""Reads, decodes, encodes and writes rows without the GIL, a small piece at a time."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

include "../quant/kernels/row_coder.pxi"


cdef extern from * nogil:
    """
    #ifdef _WIN32
    #include <io.h>
    #define pread(file, data, size, at) (_lseeki64(file, at, SEEK_SET) < 0 ? -1 : _read(file, data, (unsigned)(size)))
    #define pwrite(file, data, size, at) (_lseeki64(file, at, SEEK_SET) < 0 ? -1 : _write(file, data, (unsigned)(size)))
    #else
    #include <unistd.h>
    #endif
    """
    Py_ssize_t pread(int file, void* data, size_t size, int64_t offset)
    Py_ssize_t pwrite(int file, const void* data, size_t size, int64_t offset)


cdef struct Intake:
    int file
    const int64_t* offsets  # of each row
    Py_ssize_t rows
    const RowCoder* decoder  # NULL if the rows are stored as floats
    Py_ssize_t stored_bytes  # of a row
    Py_ssize_t float_bytes
    const volatile char* stopped


cdef struct Outlet:
    int file
    int64_t offset  # of the first row
    const RowCoder* encoder


cdef bint read_rows(const Intake* intake, Py_ssize_t first, Py_ssize_t count, uint8_t* rows) noexcept nogil:
    """With one read for each run of neighbours."""
    cdef const int64_t* offsets = intake.offsets + first
    cdef Py_ssize_t width = intake.stored_bytes, start = 0, stop
    for stop in range(1, count + 1):
        if stop == count or offsets[stop] != offsets[stop - 1] + width:
            if pread(intake.file, rows + start * width, (stop - start) * width, offsets[start]) != (stop - start) * width:
                return False
            start = stop
    return True


cdef bint move_piece(
    const Intake* intake, const Outlet* outlets, int outlet_count, Py_ssize_t first, Py_ssize_t count, uint8_t* room
) noexcept nogil:
    cdef uint8_t* floats = room
    cdef uint8_t* blocks = room + count * intake.float_bytes  # and before that, the rows that are yet to be decoded
    cdef const RowCoder* encoder = NULL
    cdef Py_ssize_t size
    if not read_rows(intake, first, count, blocks if intake.decoder else floats):
        return False
    if intake.decoder and intake.decoder.run(intake.decoder.coder, blocks, first, count, floats) >= 0:
        return False
    for i in range(outlet_count):
        if outlets[i].encoder != encoder:
            encoder = outlets[i].encoder
            if encoder.run(encoder.coder, floats, first, count, blocks) >= 0:
                return False
        size = count * encoder.target_bytes
        if pwrite(outlets[i].file, blocks, size, outlets[i].offset + first * encoder.target_bytes) != size:
            return False
    return True


cdef bint move_rows(const Intake* intake, const Outlet* outlets, int outlet_count, Py_ssize_t step) noexcept nogil:
    cdef Py_ssize_t widest = intake.stored_bytes if intake.decoder else 0, first = 0
    for i in range(outlet_count):
        widest = max(widest, outlets[i].encoder.target_bytes)
    cdef uint8_t* room = <uint8_t*>malloc(step * (intake.float_bytes + widest) + 63)
    cdef uint8_t* aligned = <uint8_t*>((<size_t>room + 63) & ~<size_t>63)
    while room and first < intake.rows and not intake.stopped[0]:
        if not move_piece(intake, outlets, outlet_count, first, min(step, intake.rows - first), aligned):
            break
        first += step
    free(room)
    return first >= intake.rows


cdef const RowCoder* row_coder(coder, Py_ssize_t source_bytes, Py_ssize_t rows) except NULL:
    cdef const RowCoder* found = <const RowCoder*>PyCapsule_GetPointer(coder.capsule, CAPSULE_NAME)
    if found.source_bytes != source_bytes or found.rows < rows:
        raise ValueError(f"a kernel is not for {rows} rows of {source_bytes} bytes")
    return found


def pump(int file, offsets, Py_ssize_t row_bytes, decoder, tuple outputs, Py_ssize_t step, bytearray stopped not None):
    """See pump.pyi."""
    cdef Py_buffer view
    cdef Intake intake
    cdef int count = len(outputs)
    cdef bint done
    if step < 1:
        raise ValueError(f"no piece of {step} rows")
    PyObject_GetBuffer(offsets, &view, PyBUF_SIMPLE)
    cdef Outlet* outlets = <Outlet*>malloc(count * sizeof(Outlet))
    try:
        if not outlets:
            raise MemoryError
        intake = Intake(file, <const int64_t*>view.buf, view.len // 8, NULL, row_bytes, row_bytes, <char*>stopped)
        if decoder is not None:
            intake.decoder = row_coder(decoder, row_bytes, intake.rows)
            intake.float_bytes = intake.decoder.target_bytes
        for i, (target, offset, encoder) in enumerate(outputs):
            outlets[i] = Outlet(target, offset, row_coder(encoder, intake.float_bytes, intake.rows))
        with nogil:
            done = move_rows(&intake, outlets, count, step)
        return done
    finally:
        free(outlets)
        PyBuffer_Release(&view)
