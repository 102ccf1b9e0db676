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
    #include <windows.h>
    /* Threads share an output's descriptor, so each call carries its own offset. */
    static Py_ssize_t transfer_at(int writing, int file, void *data, size_t size, long long offset) {
        HANDLE handle = (HANDLE)_get_osfhandle(file);
        OVERLAPPED place = {0};
        DWORD done;
        place.Offset = (DWORD)offset, place.OffsetHigh = (DWORD)(offset >> 32);
        if (writing) return WriteFile(handle, data, (DWORD)size, &done, &place) ? (Py_ssize_t)done : -1;
        return ReadFile(handle, data, (DWORD)size, &done, &place) ? (Py_ssize_t)done : -1;
    }
    #define pread(file, data, size, offset) transfer_at(0, file, data, size, offset)
    #define pwrite(file, data, size, offset) transfer_at(1, file, (void *)(data), size, offset)
    #else
    #include <unistd.h>
    #endif
    """
    Py_ssize_t pread(int file, void* data, size_t size, int64_t offset)
    Py_ssize_t pwrite(int file, const void* data, size_t size, int64_t offset)


cdef struct SourceRows:
    int file
    const int64_t* offsets  # of each row
    Py_ssize_t rows
    const RowCoder* decoder  # NULL if the rows are stored as floats
    Py_ssize_t stored_bytes  # of a row
    Py_ssize_t float_bytes
    const volatile char* stopped


cdef struct OutputRows:
    int file
    int64_t offset  # of the first row
    const RowCoder* encoder


cdef bint read_rows(const SourceRows* source, Py_ssize_t first, Py_ssize_t count, uint8_t* rows) noexcept nogil:
    """With one read for each run of neighbours."""
    cdef const int64_t* offsets = source.offsets + first
    cdef Py_ssize_t width = source.stored_bytes, start = 0, stop, size
    for stop in range(1, count + 1):
        if stop == count or offsets[stop] != offsets[stop - 1] + width:
            size = (stop - start) * width
            if pread(source.file, rows + start * width, size, offsets[start]) != size:
                return False
            start = stop
    return True


cdef bint move_piece(
    const SourceRows* source, const OutputRows* targets, int target_count, Py_ssize_t first, Py_ssize_t count,
    uint8_t* room,
) noexcept nogil:
    cdef uint8_t* floats = room
    cdef uint8_t* blocks = room + count * source.float_bytes  # and before that, the rows that are yet to be decoded
    cdef const RowCoder* encoder = NULL
    cdef Py_ssize_t size
    if not read_rows(source, first, count, blocks if source.decoder else floats):
        return False
    if source.decoder and source.decoder.run(source.decoder.coder, blocks, first, count, floats) >= 0:
        return False
    for i in range(target_count):
        if targets[i].encoder != encoder:
            encoder = targets[i].encoder
            if encoder.run(encoder.coder, floats, first, count, blocks) >= 0:
                return False
        size = count * encoder.target_bytes
        if pwrite(targets[i].file, blocks, size, targets[i].offset + first * encoder.target_bytes) != size:
            return False
    return True


cdef bint move_rows(
    const SourceRows* source, const OutputRows* targets, int target_count, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t widest = source.stored_bytes if source.decoder else 0, first = 0
    for i in range(target_count):
        widest = max(widest, targets[i].encoder.target_bytes)
    cdef uint8_t* room = <uint8_t*>malloc(step * (source.float_bytes + widest) + 63)
    cdef uint8_t* aligned = <uint8_t*>((<size_t>room + 63) & ~<size_t>63)
    while room and first < source.rows and not source.stopped[0]:
        if not move_piece(source, targets, target_count, first, min(step, source.rows - first), aligned):
            break
        first += step
    free(room)
    return first >= source.rows


cdef const RowCoder* row_coder(coder, Py_ssize_t source_bytes, Py_ssize_t rows) except NULL:
    cdef const RowCoder* found = <const RowCoder*>PyCapsule_GetPointer(coder.capsule, CAPSULE_NAME)
    if found.source_bytes != source_bytes or found.rows < rows:
        raise ValueError(f"a kernel is not for {rows} rows of {source_bytes} bytes")
    return found


def pump(int file, offsets, Py_ssize_t row_bytes, decoder, tuple outputs, Py_ssize_t step, bytearray stopped not None):
    """See pump.pyi."""
    cdef Py_buffer view
    cdef SourceRows source
    cdef int count = len(outputs)
    cdef bint done
    if step < 1:
        raise ValueError(f"no piece of {step} rows")
    PyObject_GetBuffer(offsets, &view, PyBUF_SIMPLE)
    cdef OutputRows* targets = <OutputRows*>malloc(count * sizeof(OutputRows))
    try:
        if not targets:
            raise MemoryError
        source = SourceRows(file, <const int64_t*>view.buf, view.len // 8, NULL, row_bytes, row_bytes, <char*>stopped)
        if decoder is not None:
            source.decoder = row_coder(decoder, row_bytes, source.rows)
            source.float_bytes = source.decoder.target_bytes
        for i, (target, offset, encoder) in enumerate(outputs):
            targets[i] = OutputRows(target, offset, row_coder(encoder, source.float_bytes, source.rows))
        with nogil:
            done = move_rows(&source, targets, count, step)
        return done
    finally:
        free(targets)
        PyBuffer_Release(&view)
