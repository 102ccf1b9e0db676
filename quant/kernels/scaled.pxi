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


def scale_codes(source, Py_ssize_t columns, table, scales, Py_ssize_t run, bint dividing, target):
    """Rows of bytes as float32. `table` and `scales` are float32, with a row of `scales` for each row of bytes."""
    if run <= 0:
        raise ValueError(f"no run of {run} columns")
    cdef Buffer given = Buffer(source), result = Buffer(target, writable=True)
    cdef Buffer numbers = Buffer(table), factors = Buffer(scales)
    cdef Py_ssize_t rows = given.count(columns), runs = (columns + run - 1) // run, row
    cdef const float* lookup_table = <const float*>numbers.exactly(4 * 256)
    cdef const float* all_scales = <const float*>factors.exactly(4 * rows * runs)
    cdef float* values = <float*>result.exactly(4 * rows * columns)
    with nogil:
        for row in range(rows):
            scale_row(
                given.data + row * columns, lookup_table, all_scales + row * runs, columns, run, dividing,
                values + row * columns,
            )
