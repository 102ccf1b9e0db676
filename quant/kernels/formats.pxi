# The block types whose values are rounded one by one.

cdef Format FORMATS[64]  # by ggml's id

#                    size bytes group family    top  zero  scale: top, zero
FORMATS[2] = Format(  32,  18,  32, SYMMETRIC,  15,    8,    0,   0, layout_q4_0, reference_symmetric)
FORMATS[3] = Format(  32,  20,  32, AFFINE,     15,    0,    0,   0, layout_q4_1, reference_affine)
FORMATS[6] = Format(  32,  22,  32, SYMMETRIC,  31,   16,    0,   0, layout_q5_0, reference_symmetric)
FORMATS[7] = Format(  32,  24,  32, AFFINE,     31,    0,    0,   0, layout_q5_1, reference_affine)
FORMATS[8] = Format(  32,  34,  32, SYMMETRIC, 255,  128,    0,   0, layout_q8_0, reference_balanced)
FORMATS[10] = Format(256,  84,  16, AFFINE,      3,    0,   15,   0, layout_q2_k, reference_affine_k)
FORMATS[11] = Format(256, 110,  16, SYMMETRIC,   7,    4,   63,  32, layout_q3_k, reference_q3_k)
FORMATS[12] = Format(256, 144,  32, AFFINE,     15,    0,   63,   0, layout_q4_k, reference_affine_k)
FORMATS[13] = Format(256, 176,  32, AFFINE,     31,    0,   63,   0, layout_q5_k, reference_affine_k)
FORMATS[14] = Format(256, 210,  16, SYMMETRIC,  63,   32,  255, 128, layout_q6_k, reference_q6_k)
FORMATS[20] = Format( 32,  18,  32, NONLINEAR,  15,    0,    0,   0, layout_q4_0, reference_iq4)  # IQ4_NL
FORMATS[23] = Format(256, 136,  32, NONLINEAR,  15,    0,   63,  32, layout_iq4_xs, reference_iq4)
FORMATS[34] = Format(256,  54, 256, SYMMETRIC,   2,    1,    0,   0, layout_tq1_0, reference_balanced)
FORMATS[35] = Format(256,  66, 256, SYMMETRIC,   2,    1,    0,   0, layout_tq2_0, reference_balanced)
FORMATS[39] = Format( 32,  17,  32, MINIFLOAT,  15,    0,  254,   0, layout_mxfp4, reference_mxfp4)
FORMATS[40] = Format( 64,  36,  16, MINIFLOAT,  15,    0,  126,   0, layout_nvfp4, reference_nvfp4)
FORMATS[41] = Format(128,  18, 128, SIGN,        1,    0,    0,   0, layout_q1_0, reference_sign)


cdef const Format* format_of(int type_id) except NULL:
    if not (0 <= type_id < 64 and FORMATS[type_id].size):
        raise ValueError(f"no kernel for type {type_id}")
    return &FORMATS[type_id]


cdef struct Encoding:
    const Format* format
    Search search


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
    format.reference(format, tile, &fields)
    format.layout(Wire(octets, packing=True), &fields)
    return overflows(format, tile, &fields)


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
