# The first half of `fast` and `best`: ways to round one group, judged by  sum w (step * level + offset - x)^2.
#
# Once the levels are chosen, that error is a quadratic in the step and the offset. So a candidate costs one pass over
# the values, and from then on any step and offset are judged in closed form.

cdef enum:
    MAX_KEPT = 8


cdef struct Budget:
    int candidates  # roundings tried for each group
    int mirrored  # further ones, without an offset: the extreme value at the top level instead of the bottom one
    float first  # they stretch the values over `first` to `last` levels more than the type has
    float last
    float shift  # and, with an offset, move them by up to this many levels
    int trials  # values of d and dmin tried for each block
    float reach  # by how much those may exceed the smallest that fit
    bint polish  # whether neighbours of the chosen scale and min are tried too


# With one group's levels fixed, and up to a constant,
#     error(s, o) = spread * s * (s - 2 step) + total * (s * level + o - mean)^2
cdef struct Candidate:
    vf step  # by least squares
    vf spread  # sum w (level - mean level)^2
    vf level  # the mean level; like `total` and `mean`, used only with an offset
    vf wanted  # the best step that the type allows: a k-quant's offset cannot be positive
    vf error  # at `wanted`


cdef struct Shortlist:
    Candidate kept[MAX_KEPT]
    int count
    vf total  # sum w
    vf mean  # sum w x / total


cdef inline float scattered(int i) noexcept nogil:
    """0, then points that fill -1 .. 1 evenly however many are taken: multiples of the golden ratio."""
    return <float>((i * 40503 + 32768) % 65536 - 32768) / <float>32768


cdef inline vf stretch(const Budget* budget, int i, int count) noexcept nogil:
    """Point i of `count` from `first` to `last`, closer together in the middle, where most groups find their best."""
    cdef float u = <float>(2 * i + 1 - count) / <float>count
    return splat(budget.first + (budget.last - budget.first) * (u * u * u + u + <float>2) / <float>4)


cdef inline void keep_better(Candidate* kept, Candidate other) noexcept nogil:
    cdef vm better = less(other.error, kept.error)
    kept.step = select(better, other.step, kept.step)
    kept.spread = select(better, other.spread, kept.spread)
    kept.level = select(better, other.level, kept.level)
    kept.wanted = select(better, other.wanted, kept.wanted)
    kept.error = select(better, other.error, kept.error)


cdef inline void remember(Shortlist* shortlist, int i, Candidate candidate) noexcept nogil:
    """Candidates compete for the places in turn, which needs no sorting and keeps unlike ones."""
    if i < MAX_KEPT:
        shortlist.kept[i] = candidate
        shortlist.count = i + 1
    else:
        keep_better(&shortlist.kept[i % MAX_KEPT], candidate)


cdef inline vf nearest_level(const Format* format, vf v) noexcept nogil:
    if format.family == NONLINEAR:
        return lookup(IQ4_LEVELS, iq4_code(v))
    return clamp(nearest(v), splat(-format.zero), splat(format.top - format.zero))


cdef void sweep_without_offset(
    const Format* format, const Budget* budget, const vf* x, const vf* w, Shortlist* shortlist
) noexcept nogil:
    cdef vf wx[MAX_SIZE]
    cdef vf low = splat(0), high = splat(0)
    for i in range(format.group):
        low = minimum(x[i], low)
        high = maximum(x[i], high)
        wx[i] = w[i] * x[i]
    cdef vf per_extreme = inverse(select(less(-low, high), high, low))
    cdef vf bottom = nearest_level(format, splat(-256)), top = nearest_level(format, splat(256))
    cdef vf gain, level, sum_xl, sum_ll, step
    cdef int k

    for k in range(budget.candidates + budget.mirrored):
        if k < budget.candidates:
            gain = (bottom - stretch(budget, k, budget.candidates)) * per_extreme
        else:
            gain = (top + stretch(budget, k - budget.candidates, budget.mirrored)) * per_extreme
        sum_xl = sum_ll = splat(0)
        for i in range(format.group):
            level = nearest_level(format, gain * x[i])
            sum_xl += wx[i] * level
            sum_ll += w[i] * level * level
        step = select(is_positive(sum_ll), sum_xl / sum_ll, splat(0))
        remember(shortlist, k, Candidate(step=step, spread=sum_ll, level=splat(0), wanted=step, error=-step * sum_xl))


cdef inline void forbid_positive_offset(Candidate* candidate, vf total, vf mean) noexcept nogil:
    """Where the best offset is positive, fits the step again with no offset."""
    cdef vm positive = less(candidate.step * candidate.level, mean)
    if not lanes_set(positive):
        return
    cdef vf sum_l = total * candidate.level
    cdef vf step = (candidate.spread * candidate.step + sum_l * mean) / (candidate.spread + sum_l * candidate.level)
    cdef vf miss = step * candidate.level - mean
    cdef vf error = candidate.spread * step * (step - candidate.step - candidate.step) + total * miss * miss
    candidate.wanted = select(positive, step, candidate.wanted)
    candidate.error = select(positive, error, candidate.error)


cdef void sweep_with_offset(
    const Format* format, const Budget* budget, const vf* x, const vf* w, Shortlist* shortlist
) noexcept nogil:
    """Values count from their mean and levels from the one nearest to it, so that the sums do not cancel."""
    cdef vf centered[32]
    cdef vf wx[32]
    cdef bint k_quant = format.group < format.size
    cdef vf low = splat(0) if k_quant else x[0], high = x[0], total = splat(0), sum_x = splat(0)
    for i in range(format.group):
        low = minimum(x[i], low)
        high = maximum(x[i], high)
        total += w[i]
        sum_x += w[i] * x[i]
    cdef vf mean = sum_x / total
    for i in range(format.group):
        centered[i] = x[i] - mean
        wx[i] = w[i] * centered[i]
    shortlist.total, shortlist.mean = total, mean

    cdef vf top = splat(format.top), per_range = inverse(high - low), off_center = mean - (high + low) * splat(0.5)
    cdef vf gain, place, base, level, weighted, sum_l, sum_ll, sum_xl, drift, spread, step
    cdef Candidate candidate
    cdef int k
    for k in range(budget.candidates):
        gain = (top + stretch(budget, k, budget.candidates)) * per_range
        place = top * splat(0.5) + splat(budget.shift * scattered(k)) + gain * off_center  # of the mean, in levels
        if k_quant:
            place = maximum(place, gain * mean)
        base = clamp(nearest(place), splat(0), top)
        sum_l = sum_ll = sum_xl = splat(0)
        for i in range(format.group):
            level = clamp(nearest(gain * centered[i] + (place - base)), -base, top - base)
            weighted = w[i] * level
            sum_l += weighted
            sum_ll += weighted * level
            sum_xl += wx[i] * level

        drift = sum_l / total
        spread = sum_ll - drift * sum_l
        step = select(less(sum_ll * splat(1e-5), spread), sum_xl / spread, splat(0))
        candidate = Candidate(step=step, spread=spread, level=base + drift, wanted=step, error=-step * sum_xl)
        if k_quant:
            forbid_positive_offset(&candidate, total, mean)
        remember(shortlist, k, candidate)
