# The vocabulary of the kernels. A `vf` holds one float from each of LANES blocks, so code on it reads as scalar code
# for one block, and no result depends on the width.
#
# Cython takes these types for scalars and passes their operators through to C. Wrap every float literal in splat():
# a bare one is a double, which would round differently in the one-lane build.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset


cdef extern from "lanes.h" nogil:
    enum: LANES
    const float ROUNDING_BIAS

    ctypedef float vf
    ctypedef int vi
    ctypedef int vm  # combines with & | ~

    vf splat(float value)
    vi splat_int(int32_t value)
    int32_t lane_of(vi v, int lane)

    vm less(vf a, vf b)
    vm equal(vf a, vf b)
    int lanes_set(vm mask)  # bit i is lane i
    vf select "select_float"(vm mask, vf if_set, vf otherwise)
    vi select_int(vm mask, vi if_set, vi otherwise)

    vf minimum(vf a, vf b)  # b when they are equal or either is NaN
    vf maximum(vf a, vf b)  # likewise
    vi maximum_int(vi a, vi b)
    vf magnitude(vf v)
    vf add_product(vf sum, vf a, vf b)  # a * b must be exact: some targets fuse the two steps, and some do not
    vf root(vf v)
    vf nearest(vf v)  # ties to even; the sign of a zero, and results beyond 2^22, depend on the target
    vf lookup(const float* sixteen, vi index)

    vi to_int(vf v)  # toward zero; v must be in range
    vf to_float(vi v)
    vi bits_of(vf v)
    vf from_bits(vi bits)
    vi to_half(vf v)
    vf from_half(vi v)  # reads the low 16 bits
    void prepare_halves()

    vf load_floats(const float* source)
    vi load_words(const uint8_t* source)
    vi load_shorts(const uint8_t* source)
    void store_words(uint8_t* target, vi v)
    void store_shorts(uint8_t* target, vi v)
    void prefetch(const uint8_t* source, size_t ahead)
    void transpose(vi* square)  # LANES vectors, in place


prepare_halves()


cdef inline vf clamp(vf v, vf low, vf high) noexcept nogil:
    """NaN gives `low`."""
    return minimum(maximum(v, low), high)


cdef inline vf shortened(vf v, int bits) noexcept nogil:
    """With so many significant bits. A product is exact if its factors have 24 between them."""
    return from_bits(bits_of(v) & -(1 << (24 - bits)))


cdef inline vm is_zero(vf v) noexcept nogil:
    return equal(v, splat(0))


cdef inline vm is_positive(vf v) noexcept nogil:
    return less(splat(0), v)


cdef inline vm is_finite(vf v) noexcept nogil:
    return less(magnitude(v), splat(INFINITY))


cdef inline vf with_sign_of(vf size, vf v) noexcept nogil:
    """`size` must not be negative."""
    return from_bits(bits_of(size) | (bits_of(v) & ~0x7FFFFFFF))


cdef inline vf inverse(vf v) noexcept nogil:
    """1 / v, or zero where that is not finite."""
    cdef vf result = splat(1) / v
    return select(is_finite(result), result, splat(0))


cdef inline vf sum_of(const vf* x, int n) noexcept nogil:
    cdef vf total = splat(0)
    for i in range(n):
        total += x[i]
    return total


cdef inline vf sum_of_squares(const vf* x, int n) noexcept nogil:
    cdef vf total = splat(0)
    for i in range(n):
        total += x[i] * x[i]
    return total


cdef inline vf smallest(const vf* x, int n, vf start) noexcept nogil:
    cdef vf result = start
    for i in range(n):
        result = minimum(x[i], result)
    return result


cdef inline vf largest(const vf* x, int n, vf start) noexcept nogil:
    cdef vf result = start
    for i in range(n):
        result = maximum(x[i], result)
    return result


cdef inline vf extreme(const vf* x, int n) noexcept nogil:
    """The first value of the greatest magnitude, with its sign."""
    cdef vf result = splat(0), size = splat(0)
    for i in range(n):
        result = select(less(size, magnitude(x[i])), x[i], result)
        size = maximum(magnitude(x[i]), size)
    return result
