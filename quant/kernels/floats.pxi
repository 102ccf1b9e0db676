# F32, F16 and BF16, and conversion between them.

cdef enum:  # ggml's ids
    F32 = 0
    F16 = 1
    BF16 = 30


cdef inline int float_bytes(int kind) noexcept nogil:
    return 4 if kind == F32 else 2


cdef inline vi magnitude_bits(vf v) noexcept nogil:
    """As integers these sort like the magnitudes, with NaN above infinity, so one maximum finds any bad value."""
    return bits_of(v) & 0x7FFFFFFF


cdef inline vf read_floats(const uint8_t* source, int kind) noexcept nogil:
    if kind == F32:
        return from_bits(load_words(source))
    if kind == F16:
        return from_half(load_shorts(source))
    return from_bits(load_shorts(source) << 16)


cdef inline void write_floats(uint8_t* target, int kind, vf values) noexcept nogil:
    cdef vi bits = bits_of(values)
    if kind == F32:
        store_words(target, bits)
    elif kind == F16:
        store_shorts(target, to_half(values))
    else:
        store_shorts(target, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)  # ties to even


cdef float convert_floats(
    const uint8_t* source, int source_kind, uint8_t* target, int target_kind, Py_ssize_t count
) noexcept nogil:
    """Returns the greatest magnitude met, or NaN if there was one."""
    cdef int source_bytes = float_bytes(source_kind), target_bytes = float_bytes(target_kind)
    cdef int rest = count % LANES
    cdef uint8_t padded[4 * LANES]
    cdef vi peak = splat_int(0)
    cdef vf values

    for _ in range(count // LANES):
        values = read_floats(source, source_kind)
        peak = maximum_int(peak, magnitude_bits(values))
        write_floats(target, target_kind, values)
        source += LANES * source_bytes
        target += LANES * target_bytes

    memset(padded, 0, sizeof(padded))
    memcpy(padded, source, rest * source_bytes)
    values = read_floats(padded, source_kind)
    peak = maximum_int(peak, magnitude_bits(values))
    write_floats(padded, target_kind, values)
    memcpy(target, padded, rest * target_bytes)

    cdef int32_t bits = 0
    cdef float result
    for lane in range(LANES):
        bits = max(bits, lane_of(peak, lane))
    memcpy(&result, &bits, 4)
    return result
