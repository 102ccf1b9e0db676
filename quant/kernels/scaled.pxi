# Checkpoints' 8-bit weights: a table gives each byte's number, and each run of columns has a scale.

cdef void scale_row(
    const uint8_t* codes, const float* table, const float* scales, Py_ssize_t columns, Py_ssize_t run, bint dividing,
    float* values,
) noexcept nogil:
    cdef Py_ssize_t start = 0, i
    cdef float scale
    while start < columns:
        scale = scales[start // run]
        if dividing:
            for i in range(start, min(start + run, columns)):
                values[i] = table[codes[i]] / scale
        else:
            for i in range(start, min(start + run, columns)):
                values[i] = table[codes[i]] * scale
        start += run


@cython.auto_pickle(False)
cdef class ByteDecoder(Coder):
    """Rows of bytes as float32. `table` and `scales` are float32, and `scale_rows` (int64) gives each row's scales."""

    cdef Buffer table, scales, scale_rows
    cdef Py_ssize_t run_length, runs
    cdef bint dividing

    def __init__(self, Py_ssize_t columns, table, scales, scale_rows, Py_ssize_t run_length, bint dividing):
        if run_length <= 0:
            raise ValueError(f"no run of {run_length} columns")
        self.table, self.scales, self.scale_rows = Buffer(table), Buffer(scales), Buffer(scale_rows)
        self.run_length, self.runs, self.dividing = run_length, (columns + run_length - 1) // run_length, dividing
        self.table.exactly(4 * 256)
        cdef Py_ssize_t rows = self.scale_rows.count(8), height = self.scales.count(4 * self.runs)
        for row in range(rows):
            if not 0 <= (<const int64_t*>self.scale_rows.data)[row] < height:
                raise ValueError(f"row {row} has no scales")
        self.shared.source_bytes, self.shared.target_bytes, self.shared.rows = columns, 4 * columns, rows

    cdef Py_ssize_t run(
        self, const uint8_t* source, Py_ssize_t first, Py_ssize_t count, uint8_t* target
    ) noexcept nogil:
        cdef Py_ssize_t columns = self.shared.source_bytes
        cdef const float* scales
        for row in range(count):
            scales = <const float*>self.scales.data + (<const int64_t*>self.scale_rows.data)[first + row] * self.runs
            scale_row(
                source + row * columns, <const float*>self.table.data, scales, columns, self.run_length, self.dividing,
                <float*>target + row * columns,
            )
        return -1
