# Where each field lies in a block's bytes. A layout is written once and runs in both directions, so packing and
# unpacking cannot disagree.
#
# In the diagrams a row is a range of bytes, i counts within it, and the most significant bit is on the left.
# c is a code, s a scale and m a min; c[i].4 is bit 4 of code i, and c[i].0-3 its low four bits.

cdef inline void bits(Wire wire, int at, int shift, vi* values, int count, int low, int width) noexcept nogil:
    """Bits `low` onward of value i lie `shift` bits up in byte `at + i`. The lowest bits of each must come first."""
    cdef int mask = (1 << width) - 1
    cdef vi part
    for i in range(count):
        if wire.packing:
            part = ((values[i] >> low) & mask) << shift
            wire.octets[at + i] = (wire.octets[at + i] | part) if shift else part
        else:
            part = ((wire.octets[at + i] >> shift) & mask) << low
            values[i] = (values[i] | part) if low else part


cdef inline void planes(Wire wire, int at, vi* values, int count, int low, int width, int run) noexcept nogil:
    """Like `bits`, but filling the bytes: a run of values takes their lowest free bits, the next run those above."""
    cdef int per_byte = 8 // width, mask = (1 << width) - 1
    cdef vi* octets = wire.octets + at
    cdef vi part
    for _ in range(count // (run * per_byte)):
        for i in range(run):
            if wire.packing:
                part = splat_int(0)
                for plane in range(per_byte):
                    part |= ((values[plane * run + i] >> low) & mask) << (plane * width)
                octets[i] = part
            else:
                for plane in range(per_byte):
                    part = ((octets[i] >> (plane * width)) & mask) << low
                    values[plane * run + i] = (values[plane * run + i] | part) if low else part
        octets += run
        values += run * per_byte


cdef inline void half(Wire wire, int at, vi* value) noexcept nogil:
    bits(wire, at, 0, value, count=1, low=0, width=8)
    bits(wire, at + 1, 0, value, count=1, low=8, width=8)


cdef inline void signed_bytes(Wire wire, int at, vi* values, int count) noexcept nogil:
    """Two's complement bytes, for values that count from -128."""
    for i in range(count):
        if wire.packing:
            wire.octets[at + i] = values[i] ^ 128
        else:
            values[i] = wire.octets[at + i] ^ 128


cdef inline void trits(Wire wire, int at, vi* values, int run, int digits) noexcept nogil:
    """Each byte is a fraction of 256, rounded up, whose base 3 digits are values i, i + run, i + 2 run ..."""
    cdef vi number
    for i in range(run):
        if wire.packing:
            number = splat_int(0)
            for digit in range(5):
                number = number * 3 + (values[digit * run + i] if digit < digits else splat_int(0))
            wire.octets[at + i] = to_int(to_float(number * 256 + 242) / splat(243))
        else:
            number = wire.octets[at + i]
            for digit in range(digits):
                number = (number & 255) * 3
                values[digit * run + i] = number >> 8


#   0-1    d
#   2-17   | c[i+16] | c[i] |
cdef void layout_q4_0(Wire wire, Fields* f) noexcept nogil:
    half(wire, 0, &f.d)
    planes(wire, 2, &f.codes[0], count=32, low=0, width=4, run=16)


#   0-3    d, dmin
#   4-19   | c[i+16] | c[i] |
cdef void layout_q4_1(Wire wire, Fields* f) noexcept nogil:
    half(wire, 0, &f.d)
    half(wire, 2, &f.dmin)
    planes(wire, 4, &f.codes[0], count=32, low=0, width=4, run=16)


#   0-1    d
#   2-5    | c[8i+7].4 | ... | c[8i].4 |
#   6-21   | c[i+16].0-3 | c[i].0-3 |
cdef void layout_q5_0(Wire wire, Fields* f) noexcept nogil:
    half(wire, 0, &f.d)
    planes(wire, 6, &f.codes[0], count=32, low=0, width=4, run=16)
    planes(wire, 2, &f.codes[0], count=32, low=4, width=1, run=1)


#   0-3    d, dmin
#   4-7    | c[8i+7].4 | ... | c[8i].4 |
#   8-23   | c[i+16].0-3 | c[i].0-3 |
cdef void layout_q5_1(Wire wire, Fields* f) noexcept nogil:
    half(wire, 0, &f.d)
    half(wire, 2, &f.dmin)
    planes(wire, 8, &f.codes[0], count=32, low=0, width=4, run=16)
    planes(wire, 4, &f.codes[0], count=32, low=4, width=1, run=1)


#   0-1    d
#   2-33   | c[i], signed |
cdef void layout_q8_0(Wire wire, Fields* f) noexcept nogil:
    half(wire, 0, &f.d)
    signed_bytes(wire, 2, &f.codes[0], count=32)


#   0-15   | m[i] | s[i] |
#   16-47  | c[i+96] | c[i+64] | c[i+32] | c[i] |     and 48-79 for the next 128
#   80-83  d, dmin
cdef void layout_q2_k(Wire wire, Fields* f) noexcept nogil:
    bits(wire, 0, 0, &f.scales[0], count=16, low=0, width=4)
    bits(wire, 0, 4, &f.mins[0], count=16, low=0, width=4)
    planes(wire, 16, &f.codes[0], count=256, low=0, width=2, run=32)
    half(wire, 80, &f.d)
    half(wire, 82, &f.dmin)


#   0-31     | c[i+224].2 | ... | c[i+32].2 | c[i].2 |
#   32-63    | c[i+96].0-1 | c[i+64].0-1 | c[i+32].0-1 | c[i].0-1 |     and 64-95 for the next 128
#   96-103   | s[i+8].0-3 | s[i].0-3 |
#   104-107  | s[i+12].4-5 | s[i+8].4-5 | s[i+4].4-5 | s[i].4-5 |
#   108-109  d
cdef void layout_q3_k(Wire wire, Fields* f) noexcept nogil:
    planes(wire, 32, &f.codes[0], count=256, low=0, width=2, run=32)
    planes(wire, 0, &f.codes[0], count=256, low=2, width=1, run=32)
    planes(wire, 96, &f.scales[0], count=16, low=0, width=4, run=8)
    planes(wire, 104, &f.scales[0], count=16, low=4, width=2, run=4)
    half(wire, 108, &f.d)


#   0-3    d, dmin
#   4-7    | s[i+4].4-5 | s[i] |
#   8-11   | m[i+4].4-5 | m[i] |
#   12-15  | m[i+4].0-3 | s[i+4].0-3 |
cdef inline void six_bit_header(Wire wire, Fields* f) noexcept nogil:
    half(wire, 0, &f.d)
    half(wire, 2, &f.dmin)
    bits(wire, 4, 0, &f.scales[0], count=4, low=0, width=6)
    bits(wire, 8, 0, &f.mins[0], count=4, low=0, width=6)
    bits(wire, 12, 0, &f.scales[4], count=4, low=0, width=4)
    bits(wire, 12, 4, &f.mins[4], count=4, low=0, width=4)
    bits(wire, 4, 6, &f.scales[4], count=4, low=4, width=2)
    bits(wire, 8, 6, &f.mins[4], count=4, low=4, width=2)


#   0-15   the six-bit header
#   16-47  | c[i+32] | c[i] |     and so on to 143, for each next 64
cdef void layout_q4_k(Wire wire, Fields* f) noexcept nogil:
    six_bit_header(wire, f)
    planes(wire, 16, &f.codes[0], count=256, low=0, width=4, run=32)


#   0-15   the six-bit header
#   16-47  | c[i+224].4 | ... | c[i+32].4 | c[i].4 |
#   48-79  | c[i+32].0-3 | c[i].0-3 |     and so on to 175, for each next 64
cdef void layout_q5_k(Wire wire, Fields* f) noexcept nogil:
    six_bit_header(wire, f)
    planes(wire, 48, &f.codes[0], count=256, low=0, width=4, run=32)
    planes(wire, 16, &f.codes[0], count=256, low=4, width=1, run=32)


#   0-63     | c[i+64].0-3 | c[i].0-3 |                                 and 64-127 for the next 128
#   128-159  | c[i+96].4-5 | c[i+64].4-5 | c[i+32].4-5 | c[i].4-5 |     and 160-191 for the next 128
#   192-207  | s[i], signed |
#   208-209  d
cdef void layout_q6_k(Wire wire, Fields* f) noexcept nogil:
    planes(wire, 0, &f.codes[0], count=256, low=0, width=4, run=64)
    planes(wire, 128, &f.codes[0], count=256, low=4, width=2, run=32)
    signed_bytes(wire, 192, &f.scales[0], count=16)
    half(wire, 208, &f.d)


#   0-1    d
#   2-3    | s[4i+3].4-5 | s[4i+2].4-5 | s[4i+1].4-5 | s[4i].4-5 |
#   4-7    | s[2i+1].0-3 | s[2i].0-3 |
#   8-23   | c[i+16] | c[i] |     and so on to 135, for each next 32
cdef void layout_iq4_xs(Wire wire, Fields* f) noexcept nogil:
    half(wire, 0, &f.d)
    planes(wire, 4, &f.scales[0], count=8, low=0, width=4, run=1)
    planes(wire, 2, &f.scales[0], count=8, low=4, width=2, run=1)
    planes(wire, 8, &f.codes[0], count=256, low=0, width=4, run=16)


#   0-31   0 . c[i] c[i+32] c[i+64] c[i+96] c[i+128]     in base 3
#   32-47  0 . c[i+160] c[i+176] c[i+192] c[i+208] c[i+224]
#   48-51  0 . c[i+240] c[i+244] c[i+248] c[i+252]
#   52-53  d
cdef void layout_tq1_0(Wire wire, Fields* f) noexcept nogil:
    trits(wire, 0, &f.codes[0], run=32, digits=5)
    trits(wire, 32, &f.codes[160], run=16, digits=5)
    trits(wire, 48, &f.codes[240], run=4, digits=4)
    half(wire, 52, &f.d)


#   0-31   | c[i+96] | c[i+64] | c[i+32] | c[i] |     and 32-63 for the next 128
#   64-65  d
cdef void layout_tq2_0(Wire wire, Fields* f) noexcept nogil:
    planes(wire, 0, &f.codes[0], count=256, low=0, width=2, run=32)
    half(wire, 64, &f.d)


#   0-1    d
#   2-17   | c[8i+7] | ... | c[8i] |
cdef void layout_q1_0(Wire wire, Fields* f) noexcept nogil:
    half(wire, 0, &f.d)
    planes(wire, 2, &f.codes[0], count=128, low=0, width=1, run=1)


#   0-1    d
#   2-17   | c[4i+3] | c[4i+2] | c[4i+1] | c[4i] |
cdef void layout_q2_0(Wire wire, Fields* f) noexcept nogil:
    half(wire, 0, &f.d)
    planes(wire, 2, &f.codes[0], count=64, low=0, width=2, run=1)


#   0      | s, in E8M0 |
#   1-16   | c[i+16] | c[i] |
cdef void layout_mxfp4(Wire wire, Fields* f) noexcept nogil:
    bits(wire, 0, 0, &f.scales[0], count=1, low=0, width=8)
    planes(wire, 1, &f.codes[0], count=32, low=0, width=4, run=16)


#   0-3    | s[i], in E4M3 |
#   4-11   | c[i+8] | c[i] |     and so on to 35, for each next 16
cdef void layout_nvfp4(Wire wire, Fields* f) noexcept nogil:
    bits(wire, 0, 0, &f.scales[0], count=4, low=0, width=8)
    planes(wire, 4, &f.codes[0], count=64, low=0, width=4, run=8)


# Not a ggml type: the byte-aligned record in which Python sees the fields.
#   d, dmin, then a byte for each of 16 scales, 16 mins and `size` codes
cdef void layout_record(Wire wire, Fields* f, int size) noexcept nogil:
    half(wire, 0, &f.d)
    half(wire, 2, &f.dmin)
    bits(wire, 4, 0, &f.scales[0], count=MAX_GROUPS, low=0, width=8)
    bits(wire, 4 + MAX_GROUPS, 0, &f.mins[0], count=MAX_GROUPS, low=0, width=8)
    bits(wire, 4 + 2 * MAX_GROUPS, 0, &f.codes[0], count=size, low=0, width=8)
