# What a block says, apart from how its bits are arranged. A block is one or more groups of values, and
#
#     value = d * scale[group] * level[code] - dmin * min[group]
#
# A type with one group has no stored scale or min. Its scale is 1 and its min is -1, so that dmin is its offset.

cdef enum:
    MAX_GROUPS = 16

cdef enum Family:
    SYMMETRIC  # level = code - zero, and no offset
    AFFINE  # level = code, and an offset
    NONLINEAR  # level = IQ4_LEVELS[code]
    MINIFLOAT  # level = FP4_LEVELS[code]; there is no d, and each scale is a small float itself
    SIGN  # level = -1 or 1


cdef struct Fields:
    vi codes[MAX_SIZE]
    vi scales[MAX_GROUPS]  # scale + scale_zero, so never negative
    vi mins[MAX_GROUPS]
    vi d  # the bits of a half
    vi dmin


cdef struct Wire:
    vi* octets
    bint packing  # from fields to octets, or the other way

ctypedef void (*Layout)(Wire wire, Fields* fields) noexcept nogil


cdef struct Format:
    int size  # values in a block
    int nbytes
    int group  # values that share a scale
    Family family
    int top  # the highest code
    int zero  # the code of level 0
    int scale_top  # the same two for scales and mins
    int scale_zero
    Layout layout
    void (*reference)(const Format* format, const Tile* tile, Fields* fields) noexcept nogil


cdef float[16] IQ4_LEVELS = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
cdef float[16] IQ4_MIDPOINTS = [-115.5, -93.5, -74, -57, -42, -28.5, -16, -4.5, 7, 19, 31.5, 45.5, 61, 79, 101, 0]
cdef float[16] FP4_LEVELS = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]  # E2M1, doubled


cdef inline vi iq4_code(vf level) noexcept nogil:
    """The code of the nearest IQ4 level, ties upward."""
    # This line puts midpoint k between k and k + 1, which leaves one comparison to make.
    cdef vi guess = to_int(clamp(level * splat(0.07) + splat(7.88), splat(0), splat(14)))
    return select_int(less(level, lookup(IQ4_MIDPOINTS, guess)), guess, guess + 1)


cdef inline vi fp4_code(vf x, vf step) noexcept nogil:
    """The code of the nearest FP4 level, ties toward zero."""
    cdef vi code = splat_int(0)
    cdef vf midpoint
    for i in range(7):
        midpoint = splat(FP4_LEVELS[i] + FP4_LEVELS[i + 1]) * splat(0.5) * step
        code = select_int(less(midpoint, magnitude(x)), splat_int(i + 1), code)
    code = select_int(less(x, -step * splat(0.5)), code + 8, code)
    return select_int(is_zero(step), splat_int(0), code)


cdef inline vf e8m0_step(vi scale) noexcept nogil:
    """2^(scale - 127), halved to match the doubled levels."""
    cdef vf subnormal = from_bits((scale + 1) << 21)
    return select(less(to_float(scale), splat(2)), subnormal, from_bits((scale - 1) << 23))


cdef inline vf e4m3_step(vi scale) noexcept nogil:
    """An unsigned E4M3 number, halved to match the doubled levels. Its NaN reads as zero."""
    cdef vf value = from_half((scale & 127) << 7) * splat(128)
    return select(equal(to_float(scale), splat(127)), splat(0), value)


cdef inline vf step_of(const Format* format, const Fields* fields, int group) noexcept nogil:
    if format.family == MINIFLOAT:
        return e8m0_step(fields.scales[0]) if format.group == format.size else e4m3_step(fields.scales[group])
    if format.group == format.size:
        return from_half(fields.d)
    return from_half(fields.d) * to_float(fields.scales[group] - format.scale_zero)


cdef inline vf offset_of(const Format* format, const Fields* fields, int group) noexcept nogil:
    """Only for the affine family."""
    if format.group == format.size:
        return from_half(fields.dmin)
    return -(from_half(fields.dmin) * to_float(fields.mins[group]))


cdef void evaluate(const Format* format, const Fields* fields, vf* values) noexcept nogil:
    cdef const vi* codes = &fields.codes[0]
    cdef const float* table = &IQ4_LEVELS[0] if format.family == NONLINEAR else &FP4_LEVELS[0]
    cdef int n = format.group, zero = format.zero
    cdef vf step, offset
    for group in range(format.size // n):
        step = step_of(format, fields, group)
        if format.family == SYMMETRIC:
            for i in range(n):
                values[i] = step * to_float(codes[i] - zero)
        elif format.family == AFFINE:
            offset = offset_of(format, fields, group)
            for i in range(n):
                values[i] = step * to_float(codes[i]) + offset
        elif format.family == SIGN:
            for i in range(n):
                values[i] = step * to_float(codes[i] + codes[i] - 1)
        else:
            for i in range(n):
                values[i] = step * lookup(table, codes[i])
        codes += n
        values += n
