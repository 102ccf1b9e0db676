# ggml's searches for one group of values. Each lane does ggml's float operations in ggml's order, so it gets ggml's
# bytes: regrouping a product or a sum here changes them.

cdef struct Sweep:  # candidates that stretch the range over top + first, top + first + stride ... levels
    float first
    float stride
    int count


cdef struct Line:  # value = step * level + offset
    vf step
    vf offset


cdef inline vm is_negligible(vf v) noexcept nogil:
    return less(magnitude(v), splat(1e-15))


cdef inline vf nearest_int(vf v) noexcept nogil:
    """ggml's rounding, which wraps around beyond 2^22 and so is the same on every target."""
    return to_float((bits_of(v + splat(ROUNDING_BIAS)) & 0x7FFFFF) - 0x400000)


cdef inline vf low_byte(vf whole) noexcept nogil:
    return to_float(to_int(whole) & 255)


cdef inline vf line_error(const vf* x, const vf* w, const vf* levels, int n, Line line, bint absolute) noexcept nogil:
    cdef vf error = splat(0), miss
    for i in range(n):
        miss = line.step * levels[i] + line.offset - x[i]
        error += w[i] * (magnitude(miss) if absolute else miss * miss)
    return error


cdef struct Attempt:  # level = nearest(gain * (x - origin)), and the line through those levels
    vf gain
    vf origin
    Line line


cdef struct LineSearch:  # the state of make_qkx2_quants for one group
    const vf* x
    const vf* w
    vf* levels
    vf high
    vf sum_w
    vf sum_x
    vm flat
    vm solvable  # whether `latest` has a line
    Attempt latest
    Attempt best
    vf best_error


cdef inline void start_search(LineSearch* s, int n, vf top, bint absolute) noexcept nogil:
    cdef const vf* x = s.x
    cdef vf low = minimum(splat(0), smallest(x, n, x[0])), sum_x = s.w[0] * x[0]
    for i in range(1, n):
        sum_x += s.w[i] * x[i]
    s.high, s.sum_w, s.sum_x = largest(x, n, x[0]), sum_of(s.w, n), sum_x
    s.flat = equal(s.high, low)
    cdef vf gain = top / (s.high - low)
    s.best = Attempt(gain, low, Line(splat(1) / gain, low))
    for i in range(n):
        s.levels[i] = clamp(nearest_int(gain * (x[i] - low)), splat(0), top)
    s.best_error = line_error(x, s.w, s.levels, n, s.best.line, absolute)


cdef inline void aim(LineSearch* s, vf span) noexcept nogil:
    """Spreads the values over `span` levels, starting from the best offset so far."""
    cdef vf gain = span / (s.high - s.best.line.offset)
    s.latest.gain = select(is_finite(gain), gain, splat(0))
    s.latest.origin = s.best.line.offset


cdef inline void fit_line(LineSearch* s, int n, vf top) noexcept nogil:
    cdef const vf* x = s.x
    cdef const vf* w = s.w
    cdef vf* levels = s.levels
    cdef vf gain = s.latest.gain, origin = s.latest.origin, zero = splat(0), level, weighted
    cdef vf sum_l = zero, sum_ll = zero, sum_xl = zero
    for i in range(n):
        level = clamp(nearest(gain * (x[i] - origin)), zero, top)
        weighted = w[i] * level
        sum_l += weighted
        sum_ll += weighted * level
        sum_xl += weighted * x[i]
        levels[i] = level
    cdef vf determinant = s.sum_w * sum_ll - sum_l * sum_l
    cdef vf offset = (sum_ll * s.sum_x - sum_l * sum_xl) / determinant
    cdef vm positive = is_positive(offset)  # then the line goes through zero instead
    cdef vf step = select(positive, sum_xl, s.sum_w * sum_xl - s.sum_x * sum_l) / select(positive, sum_ll, determinant)
    s.latest.line = Line(step, minimum(zero, offset))
    s.solvable = is_positive(determinant) & ~s.flat


cdef inline void keep_if_better(LineSearch* s, int n, bint absolute) noexcept nogil:
    cdef vf error = line_error(s.x, s.w, s.levels, n, s.latest.line, absolute)
    cdef vm better = s.solvable & less(error, s.best_error)
    s.best_error = select(better, error, s.best_error)
    s.best.gain = select(better, s.latest.gain, s.best.gain)
    s.best.origin = select(better, s.latest.origin, s.best.origin)
    s.best.line.step = select(better, s.latest.line.step, s.best.line.step)
    s.best.line.offset = select(better, s.latest.line.offset, s.best.line.offset)


cdef void make_qkx2_quants(
    const vf* x, const vf* w, int groups, int n, int top, Sweep sweep, bint absolute, vi* codes, Line* lines
) noexcept nogil:
    """For each group, minimizes sum w (step * code + offset - x)^2, or sum w |...| if `absolute`, with offset <= 0.

    Each candidate rounds x on a stretched grid and fits a line to those codes. ggml's make_qkx3_quants is the same.
    """
    cdef vf levels[MAX_SIZE]
    cdef LineSearch searches[MAX_GROUPS]
    cdef vf ceiling = splat(top), span
    cdef Attempt best
    cdef int group, i
    for group in range(groups):
        searches[group].x, searches[group].w, searches[group].levels = x + group * n, w + group * n, &levels[group * n]
        start_search(&searches[group], n, ceiling, absolute)

    # In one group each stage waits for the last. Taking the groups in turn gives the CPU other work meanwhile.
    for candidate in range(sweep.count):
        span = splat(sweep.first) + splat(sweep.stride) * splat(candidate) + ceiling
        for group in range(groups):
            aim(&searches[group], span)
        for group in range(groups):
            fit_line(&searches[group], n, ceiling)
        for group in range(groups):
            keep_if_better(&searches[group], n, absolute)

    for group in range(groups):
        best = searches[group].best
        lines[group] = best.line
        for i in range(group * n, group * n + n):
            codes[i] = to_int(clamp(nearest_int(best.gain * (x[i] - best.origin)), splat(0), ceiling))


cdef vf make_qx_quants(const vf* x, const vf* w, int n, int zero, vi* codes) noexcept nogil:
    """Minimizes sum w (step * level - x)^2 for levels in -zero .. zero - 1, and returns the step.

    Each candidate puts the extreme value near level -zero, rounds, and fits a step to those levels.
    """
    cdef vf wx[32]
    cdef vf low = splat(-zero), high = splat(zero - 1), peak = extreme(x, n)
    cdef vf step = splat(0), merit = splat(0), best_gain = low / peak, gain, level, sum_xl, sum_ll
    cdef vm empty = is_negligible(peak), better
    cdef int candidate, tenths
    for i in range(n):
        wx[i] = w[i] * x[i]

    for candidate in range(19):
        tenths = 0 if candidate == 0 else candidate - 10 if candidate < 10 else candidate - 9
        gain = -(splat(zero) + splat(0.1) * splat(tenths)) / peak
        sum_xl = sum_ll = splat(0)
        for i in range(n):
            level = clamp(nearest(gain * x[i]), low, high)
            sum_xl += wx[i] * level
            sum_ll += w[i] * level * level
        better = is_positive(sum_ll)
        if candidate:
            better &= less(merit * sum_ll, sum_xl * sum_xl)
        step = select(better, sum_xl / sum_ll, step)
        merit = select(better, step * sum_xl, merit)
        best_gain = select(better, gain, best_gain)

    for i in range(n):
        codes[i] = to_int(select(empty, low, clamp(nearest(best_gain * x[i]), low, high))) + zero
    return select(empty, splat(0), step)


cdef vf descend(const vf* x, const vf* w, int n, vf* levels, vf low, vf high, bint unsigned_levels) noexcept nogil:
    """Minimizes sum w (step * level - x)^2 by moving one level at a time, and returns the step.

    This is the last stage of make_q3_quants and, with `unsigned_levels`, of make_qp_quants.
    """
    cdef vf sum_xl = splat(0), sum_ll = splat(0), new_xl, new_ll, level
    cdef vm moved
    cdef int any_moved
    for i in range(n):
        sum_xl += w[i] * x[i] * levels[i]
        sum_ll += w[i] * levels[i] * levels[i]
        if unsigned_levels:
            levels[i] = low_byte(levels[i])

    for _ in range(5):
        any_moved = 0
        for i in range(n):
            new_xl = sum_xl - w[i] * x[i] * levels[i]
            new_ll = sum_ll - w[i] * levels[i] * levels[i]
            level = clamp(nearest_int(x[i] * new_ll / new_xl), low, high)
            moved = is_positive(new_xl) & ~equal(level, levels[i])
            if unsigned_levels:
                moved &= is_positive(new_ll)
            new_xl += w[i] * x[i] * level
            new_ll += w[i] * level * level
            moved &= is_positive(new_ll) & less(sum_xl * sum_xl * new_ll, new_xl * new_xl * sum_ll)
            if lanes_set(moved):  # rare, and a branch lets the next value start before this one is decided
                any_moved = 1
                levels[i] = select(moved, low_byte(level) if unsigned_levels else level, levels[i])
                sum_xl = select(moved, new_xl, sum_xl)
                sum_ll = select(moved, new_ll, sum_ll)
        if not any_moved:
            break
    return select(is_positive(sum_ll), sum_xl / sum_ll, splat(0))


cdef vf make_q3_quants(const vf* x, const vf* w, int n, int zero, vi* codes) noexcept nogil:
    """Minimizes what make_qx_quants does, by descent from its first candidate."""
    cdef vf levels[16]
    cdef vf low = splat(-zero), high = splat(zero - 1), peak = extreme(x, n), gain = low / peak
    cdef vm empty = is_negligible(peak)
    for i in range(n):
        levels[i] = clamp(nearest(gain * x[i]), low, high)
    cdef vf step = descend(x, w, n, &levels[0], low, high, unsigned_levels=False)
    for i in range(n):
        codes[i] = to_int(select(empty, low, levels[i])) + zero
    return select(empty, splat(0), step)


cdef vf make_qp_quants(const vf* x, const vf* w, int n, int top, vi* codes) noexcept nogil:
    """Minimizes sum w (step * code - x)^2 for codes in 0 .. top, and returns the step. Here x is a block's scales."""
    cdef vf levels[MAX_GROUPS]
    cdef vf ceiling = splat(top), peak = largest(x, n, splat(0))
    cdef vf best_gain = ceiling / peak, best_error = splat(0), gain, step, miss, error
    cdef vm empty = is_negligible(peak), better
    cdef int candidate, tenths
    for i in range(n):
        miss = x[i] - splat(1) / best_gain * low_byte(nearest_int(best_gain * x[i]))
        best_error += w[i] * miss * miss

    for candidate in range(8):
        tenths = candidate - 4 if candidate < 4 else candidate - 3
        gain = (splat(0.1) * splat(tenths) + ceiling) / peak
        step = splat(1) / gain
        error = splat(0)
        for i in range(n):
            miss = x[i] - step * minimum(nearest_int(gain * x[i]), ceiling)
            error += w[i] * miss * miss
        better = less(error, best_error)
        best_error = select(better, error, best_error)
        best_gain = select(better, gain, best_gain)

    for i in range(n):
        levels[i] = minimum(nearest_int(best_gain * x[i]), ceiling)
    step = descend(x, w, n, &levels[0], splat(-0x400000), ceiling, unsigned_levels=True)
    for i in range(n):
        codes[i] = to_int(select(empty, splat(0), minimum(levels[i], ceiling)))
    return select(empty, splat(0), step)


cdef vf make_iq4_step(const vf* x, const vf* w, int n) noexcept nogil:
    """Minimizes sum w (step * level - x)^2 over the IQ4 levels, and returns the step.

    The first candidate puts the extreme value at +127, and the others at -134 .. -120.
    """
    cdef vf peak = extreme(x, n), step = splat(0), merit = splat(0), gain, level, weighted, sum_xl, sum_ll
    cdef vm better
    for candidate in range(16):
        gain = splat(candidate - 135) / peak if candidate else splat(1) / (peak / splat(127))
        sum_xl = sum_ll = splat(0)
        for i in range(n):
            level = lookup(IQ4_LEVELS, iq4_code(gain * x[i]))
            weighted = w[i] * level
            sum_xl += weighted * x[i]
            sum_ll += weighted * level
        better = is_positive(sum_ll)
        if candidate:
            better &= less(merit * sum_ll, sum_xl * sum_xl)
        step = select(better, sum_xl / sum_ll, step)
        merit = select(better, step * sum_xl, merit)
    return select(is_negligible(peak), splat(0), step)
