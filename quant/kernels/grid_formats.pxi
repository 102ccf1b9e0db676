# The IQ types. A block is 256 values in groups that share a scale, and a run of 4 or 8 values is stored as
# the index of one word of the book. A word holds a digit for each value, a nibble apiece:
#
#     value = d * (2 * scale[group] + 1) * level[digit], negated or shifted as its signs say

cdef extern from "grid_lanes.h" nogil:
    vf lookup_digit(const float* sixteen, vi word)  # by the lowest nibble, which must be below 8
    vi gather(const int32_t* table, vi index)


cdef enum:
    GRID_SIZE = 256
    MAX_WORDS = 64
    MAX_SPANS = 32
    MAX_GROUP_WORDS = 8
    LIST_LENGTH = 16  # a cache line, and a multiple of LANES

cdef enum Signs:
    FREE  # a sign for each value
    EVEN  # likewise, but the eighth is not stored: it makes the number of minus signs even
    SHIFT  # levels have their own signs, and one bit moves a span of them up or down by an eighth


cdef struct GridFields:
    vi indices[MAX_WORDS]
    vi signs[MAX_SPANS]  # for each span; a set bit means minus
    vi scales[MAX_GROUPS]
    vi d  # the bits of a half


cdef struct GridFormat:
    int nbytes
    int width  # values in a word
    int span  # values whose signs are stored together
    int group  # values that share a scale
    int scale_top
    Signs signs
    void (*layout)(Wire wire, GridFields* fields) noexcept nogil


# What grids.py derives from a codebook. A point is any combination of digits, numbered with the first lowest.
cdef struct Book:
    const GridFormat* format
    float levels[16]  # ascending, and evenly spaced or nearly
    int radix  # the number of levels
    const int32_t* words  # by index
    const int32_t* indices  # by point, for the points that are words
    const int32_t* candidates  # by point, the LIST_LENGTH words nearest to it, nearest first


cdef void bit_run(Wire wire, int at, vi* values, int count, int width, int low, int stride) noexcept nogil:
    """`width` bits of value i, from bit `low`, lie at bit `at + i * stride` of the block. The target starts as zeros."""
    cdef int mask = (1 << width) - 1, shift, i
    cdef vi* pair
    cdef vi part
    for i in range(count):
        pair, shift = wire.octets + (at + i * stride) // 8, (at + i * stride) % 8
        if wire.packing:
            part = ((values[i] >> low) & mask) << shift
            pair[0] |= part & 255
            pair[1] |= part >> 8
        else:
            values[i] |= (((pair[0] | (pair[1] << 8)) >> shift) & mask) << low


cdef inline void bit_fields(Wire wire, int at, vi* values, int count, int width, int low) noexcept nogil:
    bit_run(wire, at, values, count, width, low, stride=width)


cdef inline void leading_d(Wire wire, GridFields* f) noexcept nogil:
    bit_fields(wire, 0, &f.d, count=1, width=8, low=0)
    bit_fields(wire, 8, &f.d, count=1, width=8, low=8)


# In the diagrams a block is a string of bits, the lowest first, and name:n is a field of n bits.

#   d:16  8 x ( 4 x index:8  4 x signs:7  scale:4 )
cdef void layout_iq2_xxs(Wire wire, GridFields* f) noexcept nogil:
    leading_d(wire, f)
    for group in range(8):
        bit_fields(wire, 16 + 64 * group, &f.indices[4 * group], count=4, width=8, low=0)
        bit_fields(wire, 48 + 64 * group, &f.signs[4 * group], count=4, width=7, low=0)
    bit_run(wire, 76, &f.scales[0], count=8, width=4, low=0, stride=64)


#   d:16  32 x ( index:9  signs:7 )  16 x scale:4
cdef void layout_iq2_xs(Wire wire, GridFields* f) noexcept nogil:
    leading_d(wire, f)
    bit_run(wire, 16, &f.indices[0], count=32, width=9, low=0, stride=16)
    bit_run(wire, 25, &f.signs[0], count=32, width=7, low=0, stride=16)
    bit_fields(wire, 8 * 66, &f.scales[0], count=16, width=4, low=0)


#   d:16  32 x index:8  32 x signs:8  32 x high index:2  16 x scale:4
cdef void layout_iq2_s(Wire wire, GridFields* f) noexcept nogil:
    leading_d(wire, f)
    bit_fields(wire, 8 * 2, &f.indices[0], count=32, width=8, low=0)
    bit_fields(wire, 8 * 34, &f.signs[0], count=32, width=8, low=0)
    bit_fields(wire, 8 * 66, &f.indices[0], count=32, width=2, low=8)
    bit_fields(wire, 8 * 74, &f.scales[0], count=16, width=4, low=0)


#   d:16  64 x index:8  8 x ( 4 x signs:7  scale:4 )
cdef void layout_iq3_xxs(Wire wire, GridFields* f) noexcept nogil:
    leading_d(wire, f)
    bit_fields(wire, 8 * 2, &f.indices[0], count=64, width=8, low=0)
    for group in range(8):
        bit_fields(wire, 8 * 66 + 32 * group, &f.signs[4 * group], count=4, width=7, low=0)
    bit_run(wire, 8 * 66 + 28, &f.scales[0], count=8, width=4, low=0, stride=32)


#   d:16  64 x index:8  64 x high index:1  32 x signs:8  8 x scale:4
cdef void layout_iq3_s(Wire wire, GridFields* f) noexcept nogil:
    leading_d(wire, f)
    bit_fields(wire, 8 * 2, &f.indices[0], count=64, width=8, low=0)
    bit_fields(wire, 8 * 66, &f.indices[0], count=64, width=1, low=8)
    bit_fields(wire, 8 * 74, &f.signs[0], count=32, width=8, low=0)
    bit_fields(wire, 8 * 106, &f.scales[0], count=8, width=4, low=0)


#   d:16  32 x index:8  8 x ( 4 x high index:3  scale:3  sign:1 )
cdef void layout_iq1_s(Wire wire, GridFields* f) noexcept nogil:
    leading_d(wire, f)
    bit_fields(wire, 8 * 2, &f.indices[0], count=32, width=8, low=0)
    for group in range(8):
        bit_fields(wire, 8 * 34 + 16 * group, &f.indices[4 * group], count=4, width=3, low=8)
    bit_run(wire, 8 * 34 + 12, &f.scales[0], count=8, width=3, low=0, stride=16)
    bit_run(wire, 8 * 34 + 15, &f.signs[0], count=8, width=1, low=0, stride=16)


#   32 x index:8  32 x ( high index:3  sign:1 )  4 x ( 4 x scale:3  a quarter of d:4 )
cdef void layout_iq1_m(Wire wire, GridFields* f) noexcept nogil:
    bit_fields(wire, 0, &f.indices[0], count=32, width=8, low=0)
    bit_run(wire, 8 * 32, &f.indices[0], count=32, width=3, low=8, stride=4)
    bit_run(wire, 8 * 32 + 3, &f.signs[0], count=32, width=1, low=0, stride=4)
    for quarter in range(4):
        bit_fields(wire, 8 * 48 + 16 * quarter, &f.scales[4 * quarter], count=4, width=3, low=0)
        bit_fields(wire, 8 * 48 + 16 * quarter + 12, &f.d, count=1, width=4, low=4 * quarter)


cdef GridFormat GRID_FORMATS[32]  # by ggml's id

#                           bytes width span group scale_top
GRID_FORMATS[16] = GridFormat( 66,    8,   8,   32,   15, EVEN, layout_iq2_xxs)
GRID_FORMATS[17] = GridFormat( 74,    8,   8,   16,   15, EVEN, layout_iq2_xs)
GRID_FORMATS[18] = GridFormat( 98,    4,   8,   32,   15, EVEN, layout_iq3_xxs)
GRID_FORMATS[19] = GridFormat( 50,    8,  32,   32,    7, SHIFT, layout_iq1_s)
GRID_FORMATS[21] = GridFormat(110,    4,   8,   32,   15, FREE, layout_iq3_s)
GRID_FORMATS[22] = GridFormat( 82,    8,   8,   16,   15, FREE, layout_iq2_s)
GRID_FORMATS[29] = GridFormat( 56,    8,   8,   16,    7, SHIFT, layout_iq1_m)


cdef inline vi parity(vi signs) noexcept nogil:
    """1 if an odd number of the low eight bits is set."""
    signs ^= signs >> 4
    signs ^= signs >> 2
    return (signs ^ (signs >> 1)) & 1


cdef inline vf signed_by(vf v, vi bit) noexcept nogil:
    """-v where the lowest bit is set."""
    return from_bits(bits_of(v) ^ (bit << 31))


cdef inline vf shift_of(vi sign) noexcept nogil:
    return signed_by(splat(0.125), sign)


cdef inline vf multiplier(vi scale) noexcept nogil:
    return to_float(scale + scale + 1)


cdef void spell(const Book* book, const vi* words, int n, vf* levels) noexcept nogil:
    """The levels of the n values that `words` stand for."""
    cdef int width = book.format.width, k, i
    cdef vi word
    for k in range(n // width):
        word = words[k]
        for i in range(width):
            levels[k * width + i] = lookup_digit(book.levels, word)
            word = word >> 4


cdef void decode_grid_tile(const void* context, vi* octets, vf* values) noexcept nogil:
    cdef const Book* book = <const Book*>context
    cdef const GridFormat* format = book.format
    cdef GridFields fields
    cdef vi words[MAX_WORDS]
    cdef vi signs
    cdef vf step
    cdef int start, i
    memset(&fields, 0, sizeof(fields))
    octets[format.nbytes] = splat_int(0)  # bit_run reads bytes in pairs
    format.layout(Wire(octets, packing=False), &fields)
    for i in range(GRID_SIZE // format.width):
        words[i] = gather(book.words, fields.indices[i])
    spell(book, words, GRID_SIZE, values)
    for start in range(0, GRID_SIZE, 8):
        step = from_half(fields.d) * multiplier(fields.scales[start // format.group])
        signs = fields.signs[start // format.span]
        if format.signs == EVEN:
            signs |= parity(signs) << 7
        for i in range(8):
            if format.signs == SHIFT:
                values[start + i] = step * (values[start + i] + shift_of(signs))
            else:
                values[start + i] = signed_by(step * values[start + i], signs >> i)
