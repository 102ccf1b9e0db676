# Encoding, decoding and repacking of the types in FORMATS.

cdef struct Encoding:
    const Format* format
    const Budget* budget  # NULL for ggml's search
    const Trials* trials


cdef inline vm overflows(const Format* format, const Tile* tile, const Fields* fields) noexcept nogil:
    if format.family == MINIFLOAT:
        return less(splat(6 * 448 if format.group < format.size else 3.4e38), tile.peak)
    # No half reaches 2^29 with any scale and level. Beyond it a search's sums can overflow and leave d finite.
    cdef vm too_large = less(splat(1 << 29), tile.peak) | ~is_finite(from_half(fields.d))
    return (too_large | ~is_finite(from_half(fields.dmin))) if format.family == AFFINE else too_large


cdef vm encode_tile(const void* context, Tile* tile, vi* octets) noexcept nogil:
    cdef const Encoding* encoding = <const Encoding*>context
    cdef const Format* format = encoding.format
    cdef Fields fields
    if encoding.budget:
        fit(format, encoding.budget, encoding.trials, tile, &fields)
    else:
        format.reference(format, tile, &fields)
    format.layout(Wire(octets, packing=True), &fields)
    return overflows(format, tile, &fields)


cdef Py_ssize_t encode_blocks(Job job, int type_id, int search) noexcept nogil:
    """Returns the first row that cannot be stored, or -1."""
    cdef float row_variances[MAX_ROWS]
    cdef Trials trials
    cdef Encoding encoding = Encoding(&FORMATS[type_id], &BUDGETS[type_id][search][job.importance != NULL], &trials)
    lay_out_trials(encoding.format, encoding.budget, &trials)
    if not encoding.budget.candidates:
        encoding.budget = NULL
        if type_id in (Q8_0, TQ1_0, TQ2_0, MXFP4, NVFP4, Q1_0, Q2_0):  # ggml ignores it for these
            job.importance = NULL
        elif job.importance and type_id in (Q4_0, Q4_1, Q5_0, Q5_1):
            measure_rows(&job, row_variances)
            job.row_variances = row_variances
    return encode_tiles(&job, encode_tile, &encoding)


cdef void decode_tile(const void* context, vi* octets, vf* values) noexcept nogil:
    cdef const Format* format = <const Format*>context
    cdef Fields fields
    format.layout(Wire(octets, packing=False), &fields)
    evaluate(format, &fields, values)


cdef inline int record_bytes(const Format* format) noexcept nogil:
    return 4 + 2 * MAX_GROUPS + format.size


cdef void repack_tiles(
    const Format* format, uint8_t* blocks, uint8_t* records, Py_ssize_t total, bint packing
) noexcept nogil:
    cdef vi octets[MAX_BYTES]
    cdef Wire reading = Wire(&octets[0], packing=False), writing = Wire(&octets[0], packing=True)
    cdef Fields fields
    cdef int count
    memset(octets, 0, sizeof(octets))
    memset(&fields, 0, sizeof(fields))
    while total:
        count = min(<Py_ssize_t>LANES, total)
        if packing:
            load_octets(octets, records, count, record_bytes(format))
            layout_record(reading, &fields, format.size)
            format.layout(writing, &fields)
            store_octets(blocks, count, octets, format.nbytes)
        else:
            load_octets(octets, blocks, count, format.nbytes)
            format.layout(reading, &fields)
            layout_record(writing, &fields, format.size)
            store_octets(records, count, octets, record_bytes(format))
        blocks += count * format.nbytes
        records += count * record_bytes(format)
        total -= count
