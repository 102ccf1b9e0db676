# How ggml fills the fields of each type: which weights, which search, and how the scales are rounded.

cdef Sweep WEIGHTED_SWEEP = Sweep(first=-0.9, stride=0.05, count=37)


cdef inline void weigh_by_importance(vf* w, const Tile* tile, int start, int n, vf variance) noexcept nogil:
    for i in range(n):
        w[i] = tile.importance[start + i] * root(variance + tile.x[start + i] * tile.x[start + i])


cdef inline void weigh_by_square(vf* w, const vf* x, int n) noexcept nogil:
    for i in range(n):
        w[i] = x[i] * x[i]


cdef inline vf round_away(vf v) noexcept nogil:
    """C's roundf, ties away from zero, once truncated by to_int."""
    return v + with_sign_of(splat(0.49999997), v)


cdef void requantize(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """Rounds the values again, with the scales as stored. A group whose step became zero keeps its codes."""
    cdef vf low = splat(-format.zero), high = splat(format.top - format.zero), step, offset, level
    cdef int n = format.group, zero = format.zero, group, i
    for group in range(format.size // n):
        step = step_of(format, fields, group)
        offset = offset_of(format, fields, group) if format.family == AFFINE else splat(0)
        for i in range(group * n, group * n + n):
            level = clamp(nearest_int((tile.x[i] - offset) / step), low, high)
            fields.codes[i] = select_int(is_zero(step), fields.codes[i], to_int(level) + zero)


cdef void reference_symmetric(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """Q4_0 and Q5_0."""
    cdef vf w[32]
    if tile.weighted:
        weigh_by_importance(w, tile, 0, 32, tile.row_variance)
        fields.d = to_half(make_qx_quants(tile.x, w, 32, format.zero, fields.codes))
        return
    cdef vf step = extreme(tile.x, 32) / splat(-format.zero), gain = inverse(step), ceiling = splat(format.top)
    # Where 1 / step overflows, ggml converts infinities to integers, and on x86 every code is 0.
    cdef vf bias = select(is_zero(gain) & ~is_zero(step), splat(0), splat(format.zero) + splat(0.5))
    fields.d = to_half(step)
    for i in range(32):
        fields.codes[i] = to_int(minimum(tile.x[i] * gain + bias, ceiling))


cdef void reference_affine(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """Q4_1 and Q5_1."""
    cdef vf w[32]
    cdef vf gain, ceiling = splat(format.top)
    cdef Line line
    if tile.weighted:
        weigh_by_importance(w, tile, 0, 32, tile.row_variance)
        make_qkx2_quants(tile.x, w, 1, 32, format.top, WEIGHTED_SWEEP, False, fields.codes, &line)
    else:
        line.offset = smallest(tile.x, 32, tile.x[0])
        line.step = (largest(tile.x, 32, tile.x[0]) - line.offset) / ceiling
        gain = inverse(line.step)
        for i in range(32):
            fields.codes[i] = to_int(minimum((tile.x[i] - line.offset) * gain + splat(0.5), ceiling))
    fields.d = to_half(line.step)
    fields.dmin = to_half(line.offset)


cdef void reference_balanced(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """Q8_0, TQ1_0 and TQ2_0: the greatest magnitude takes the top level."""
    cdef int zero = format.zero
    cdef vf step = tile.peak / splat(format.top - zero), gain = inverse(step)
    fields.d = to_half(step)
    for i in range(format.size):
        fields.codes[i] = to_int(round_away(tile.x[i] * gain)) + zero


cdef void reference_q2_0(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """The greatest magnitude takes level 1, which suits ternary weights and leaves level 2 unused."""
    cdef vf gain = inverse(tile.peak)
    # Where 1 / d overflows, ggml converts infinities to integers, and on x86 every code is 0.
    cdef vi zero = select_int(is_zero(gain) & ~is_zero(tile.peak), splat_int(0), splat_int(format.zero))
    fields.d = to_half(tile.peak)
    for i in range(64):
        fields.codes[i] = to_int(round_away(tile.x[i] * gain)) + zero


cdef void reference_sign(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """Q1_0."""
    cdef vf total = splat(0)
    for i in range(format.size):
        total += magnitude(tile.x[i])
        fields.codes[i] = select_int(less(tile.x[i], splat(0)), splat_int(0), splat_int(1))
    fields.d = to_half(total / splat(format.size))


cdef vf scale_to_largest(const vf* x, int n, int top, vi* codes) noexcept nogil:
    cdef vf peak = largest(x, n, splat(0))
    cdef vf gain = select(is_positive(peak), splat(top) / peak, splat(0))
    for i in range(n):
        codes[i] = to_int(minimum(low_byte(nearest_int(gain * x[i])), splat(top)))
    return peak / splat(top)


cdef void reference_affine_k(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """Q2_K, Q4_K and Q5_K."""
    cdef vf w[256]
    cdef Line lines[MAX_GROUPS]
    cdef vf steps[MAX_GROUPS]
    cdef vf depths[MAX_GROUPS]
    cdef vf totals[MAX_GROUPS]
    cdef int n = format.group, groups = format.size // n
    cdef bint two_bit = format.top == 3
    cdef Sweep sweep = Sweep(-1, 0.1, 21) if format.top == 15 else Sweep(-0.5, 0.1, 16)
    cdef vf floor
    cdef int start
    if tile.weighted:
        sweep = WEIGHTED_SWEEP
        weigh_by_importance(w, tile, 0, 256, sum_of_squares(tile.x, 256) / splat(256 if two_bit else 128))
    else:
        for group in range(8):  # only the types with groups of 32 have a floor
            floor = splat(0) if two_bit else root(sum_of_squares(&tile.x[32 * group], 32) / splat(32))
            for i in range(32):
                w[32 * group + i] = floor + magnitude(tile.x[32 * group + i])

    for start in range(0, 256, 128):  # a whole tile with its weights and levels would not fit the first-level cache
        prefetch_next(tile, start // 128, 2)
        make_qkx2_quants(
            &tile.x[start], &w[start], 128 // n, n, format.top, sweep, two_bit and not tile.weighted,
            &fields.codes[start], &lines[start // n],
        )
    for group in range(groups):
        steps[group], depths[group] = lines[group].step, -lines[group].offset

    if tile.weighted:
        for group in range(groups):
            totals[group] = sum_of(&w[group * n], n)
        fields.d = to_half(make_qp_quants(steps, totals, groups, format.scale_top, fields.scales))
        fields.dmin = to_half(make_qp_quants(depths, totals, groups, format.scale_top, fields.mins))
    else:
        fields.d = to_half(scale_to_largest(steps, groups, format.scale_top, fields.scales))
        fields.dmin = to_half(scale_to_largest(depths, groups, format.scale_top, fields.mins))
    requantize(format, tile, fields)


cdef vf scale_to_extreme(const vf* x, int n, int zero, vm empty, vi* codes) noexcept nogil:
    cdef vf gain = splat(-zero) / extreme(x, n)
    for i in range(n):
        codes[i] = to_int(clamp(nearest_int(gain * x[i]), splat(-zero), splat(zero - 1))) + zero
    return select(empty, splat(0), splat(1) / gain)


cdef void reference_q3_k(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    cdef vf w[16]
    cdef vf steps[16]
    cdef vf totals[16]
    cdef vf variance
    cdef vm empty
    if tile.weighted:
        variance = sum_of_squares(tile.x, 256) / splat(128)
        for group in range(16):
            weigh_by_importance(w, tile, 16 * group, 16, variance)
            totals[group] = sum_of(w, 16)
            steps[group] = make_qx_quants(&tile.x[16 * group], w, 16, format.zero, &fields.codes[16 * group])
        fields.d = to_half(make_qx_quants(steps, totals, 16, format.scale_zero, fields.scales))
    else:
        for group in range(16):
            prefetch_next(tile, group, 16)
            weigh_by_square(w, &tile.x[16 * group], 16)
            steps[group] = make_q3_quants(&tile.x[16 * group], w, 16, format.zero, &fields.codes[16 * group])
        empty = is_zero(extreme(steps, 16))
        fields.d = to_half(scale_to_extreme(steps, 16, format.scale_zero, empty, fields.scales))
        for group in range(16):
            fields.scales[group] = select_int(empty, splat_int(0), fields.scales[group])
    requantize(format, tile, fields)


cdef void reference_q6_k(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    cdef vf squares[16]
    cdef vf steps[16]
    cdef const vf* w = squares
    for group in range(16):
        prefetch_next(tile, group, 16)
        if tile.weighted:
            w = &tile.importance[16 * group]
        else:
            weigh_by_square(squares, &tile.x[16 * group], 16)
        steps[group] = make_qx_quants(&tile.x[16 * group], w, 16, format.zero, &fields.codes[16 * group])
    cdef vm empty = is_negligible(extreme(steps, 16))
    fields.d = to_half(scale_to_extreme(steps, 16, format.scale_zero, empty, fields.scales))
    requantize(format, tile, fields)
    if lanes_set(empty):  # ggml clears every byte of such a block
        for group in range(16):
            fields.scales[group] = select_int(empty, splat_int(format.scale_zero), fields.scales[group])
        for i in range(256):
            fields.codes[i] = select_int(empty, splat_int(0), fields.codes[i])


cdef void reference_iq4(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """IQ4_NL and IQ4_XS. Their codes are rounded with d as it was before it became a half."""
    cdef vf w[32]
    cdef vf steps[8]
    cdef int groups = format.size // 32, group, i
    cdef vf variance = sum_of_squares(tile.x, format.size) / splat(format.size // 2), d, scale, gain
    for group in range(groups):
        if tile.weighted:
            weigh_by_importance(w, tile, 32 * group, 32, variance)
        else:
            weigh_by_square(w, &tile.x[32 * group], 32)
        steps[group] = make_iq4_step(&tile.x[32 * group], w, 32)

    d = steps[0] if groups == 1 else -extreme(steps, groups) / splat(32)
    fields.d = to_half(d)
    for group in range(groups):
        scale = splat(1) if groups == 1 else clamp(nearest_int(inverse(d) * steps[group]), splat(-32), splat(31))
        fields.scales[group] = to_int(scale) + format.scale_zero
        gain = inverse(d * scale)
        for i in range(32 * group, 32 * group + 32):
            fields.codes[i] = iq4_code(gain * tile.x[i])


cdef void reference_mxfp4(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """The scale is 2^(floor(log2f(peak)) - 2), and log2f rounds up to a whole number just below a power of two."""
    cdef vf above = to_float((bits_of(tile.peak) >> 23) - 126)
    cdef vf fraction = from_bits((bits_of(tile.peak) & 0x7FFFFF) | bits_of(splat(0.5)))
    cdef vf logarithm = above + (fraction - splat(1)) * splat(1.442695)
    cdef vf exponent = select(less(logarithm, above), above - splat(1), above)
    fields.scales[0] = to_int(maximum(exponent + splat(125), splat(0)))
    cdef vf step = e8m0_step(fields.scales[0])
    for i in range(32):
        fields.codes[i] = fp4_code(tile.x[i], step)


cdef void reference_nvfp4(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """The scale is peak / 6 in E4M3, ties upward. ggml takes all that reach 256 to the largest, 448."""
    cdef vf wanted, normal, subnormal, step
    cdef int group, i
    for group in range(4):
        wanted = magnitude(extreme(&tile.x[16 * group], 16)) / splat(6)
        normal = to_float(((bits_of(wanted) + (1 << 19)) >> 20) - (120 << 3))
        normal = select(less(normal, splat(120)), normal, splat(126))
        subnormal = minimum(wanted * splat(512) + splat(0.5), splat(7))
        fields.scales[group] = to_int(select(less(wanted, splat(1.0 / 64)), subnormal, normal))
        step = e4m3_step(fields.scales[group])
        for i in range(16 * group, 16 * group + 16):
            fields.codes[i] = fp4_code(tile.x[i], step)
