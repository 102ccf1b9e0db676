# The first half of `fast` and `best`: ways to round one group, judged by  sum w (step * level + offset - x)^2.
#
# Once the levels are chosen, that error is a quadratic in the step and the offset. So a candidate costs one pass over
# the values, and from then on any step and offset are judged in closed form.
# A batch of candidates gets its gains, then its passes, then its fits, so that the slow steps of several overlap.

cdef enum:
    MAX_KEPT = 8
    MAX_CANDIDATES = 96
    # Significant bits, few enough that every product in a pass over the values is exact, and so may be fused.
    VALUE_BITS = 13
    GAIN_BITS = 11
    WEIGHT_BITS = 10  # beside the square of a level, which has 14
    MOMENT_BITS = 17  # of w x, beside a level
    PAIR = 2  # candidates that share a pass, so that their sums do not wait for each other


cdef struct Budget:
    int candidates  # roundings tried for each group
    int mirrored  # further ones, without an offset: the extreme value at the top level instead of the bottom one
    float first  # they stretch the values over `first` to `last` levels more than the type has
    float last
    float shift  # and, with an offset, move them by up to this many levels
    int trials  # values of d and dmin tried for each block
    float reach  # by how much those may exceed the smallest that fit
    int polish  # the neighbours of a chosen scale under this, and of its min, are tried too


cdef struct Trials:  # a budget's candidates, which are the same for every group
    int count
    float spans[MAX_CANDIDATES]  # the levels that the values' range covers, or with no offset, the extreme value's
    float middles[MAX_CANDIDATES]  # the level at the middle of that range


cdef struct Sums:  # of w level, w level^2 and w x level
    vf l
    vf ll
    vf xl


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


cdef inline float stretch(const Budget* budget, int i, int count) noexcept nogil:
    """Point i of `count` from `first` to `last`, closer together in the middle, where most groups find their best."""
    cdef float u = <float>(2 * i + 1 - count) / <float>count
    return budget.first + (budget.last - budget.first) * (u * u * u + u + <float>2) / <float>4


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


cdef void lay_out_trials(const Format* format, const Budget* budget, Trials* trials) noexcept nogil:
    cdef float bottom = IQ4_LEVELS[0] if format.family == NONLINEAR else -format.zero
    cdef float top = IQ4_LEVELS[15] if format.family == NONLINEAR else format.top - format.zero
    cdef int k
    memset(trials, 0, sizeof(Trials))
    trials.count = budget.candidates + budget.mirrored
    for k in range(budget.candidates):
        if format.family == AFFINE:
            trials.spans[k] = top + stretch(budget, k, budget.candidates)
            trials.middles[k] = top / <float>2 + budget.shift * scattered(k)
        else:
            trials.spans[k] = bottom - stretch(budget, k, budget.candidates)
    for k in range(budget.mirrored):
        trials.spans[budget.candidates + k] = top + stretch(budget, k, budget.mirrored)


cdef inline void sweep_without_offset(
    const Format* format, const Trials* trials, Family family, int n, const vf* x, const vf* weights,
    Shortlist* shortlist,
) noexcept nogil:
    cdef vf w[MAX_SIZE]
    cdef vf wx[MAX_SIZE]
    cdef vf low = splat(0), high = splat(0)
    for i in range(n):
        low = minimum(x[i], low)
        high = maximum(x[i], high)
        w[i] = shortened(weights[i], WEIGHT_BITS)
        wx[i] = shortened(w[i] * x[i], MOMENT_BITS)
    cdef vf per_extreme = inverse(select(less(-low, high), high, low))
    cdef vf bottom = nearest_level(format, splat(-256)), top = nearest_level(format, splat(256))
    cdef vf gains[MAX_KEPT]
    cdef Sums sums[MAX_KEPT]
    cdef Sums pair[PAIR]
    cdef vf level, step
    cdef int batch, first, count, pass_number, p, k

    for batch in range((trials.count + MAX_KEPT - 1) // MAX_KEPT):
        first = batch * MAX_KEPT
        count = min(<int>MAX_KEPT, trials.count - first)
        for k in range(count + count % PAIR):
            gains[k] = splat(trials.spans[first + k]) * per_extreme
        for pass_number in range((count + 1) // PAIR):
            p = PAIR * pass_number
            for k in range(PAIR):
                pair[k].xl = pair[k].ll = splat(0)
            for i in range(n):
                for k in range(PAIR):
                    level = gains[p + k] * x[i]
                    if family == NONLINEAR:
                        level = lookup(IQ4_LEVELS, iq4_code(level))
                    else:
                        level = clamp(nearest(level), bottom, top)
                    pair[k].xl = add_product(pair[k].xl, wx[i], level)
                    pair[k].ll = add_product(pair[k].ll, w[i], level * level)
            for k in range(PAIR):
                sums[p + k].xl, sums[p + k].ll = pair[k].xl, pair[k].ll
        for k in range(count):
            step = select(is_positive(sums[k].ll), sums[k].xl / sums[k].ll, splat(0))
            remember(shortlist, first + k, Candidate(step, sums[k].ll, splat(0), step, -step * sums[k].xl))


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


cdef inline void sweep_with_offset(
    const Format* format, const Trials* trials, int n, const vf* x, const vf* weights, Shortlist* shortlist
) noexcept nogil:
    """Values count from their mean and levels from the one nearest to it, so that the sums do not cancel."""
    cdef vf centered[32]
    cdef vf w[32]
    cdef vf wx[32]
    cdef bint k_quant = n < format.size
    cdef vf low = splat(0) if k_quant else x[0], high = x[0], total = splat(0), sum_x = splat(0)
    for i in range(n):
        low = minimum(x[i], low)
        high = maximum(x[i], high)
        w[i] = shortened(weights[i], WEIGHT_BITS)
        total += w[i]
        sum_x += w[i] * x[i]
    cdef vf mean = sum_x / total, per_total = splat(1) / total
    for i in range(n):
        centered[i] = shortened(x[i] - mean, VALUE_BITS)
        wx[i] = shortened(w[i] * (x[i] - mean), MOMENT_BITS)
    shortlist.total, shortlist.mean = total, mean

    cdef vf top = splat(format.top), per_range = inverse(high - low), off_center = mean - (high + low) * splat(0.5)
    cdef vf gains[MAX_KEPT]
    cdef vf fractions[MAX_KEPT]
    cdef vf bases[MAX_KEPT]
    cdef Sums sums[MAX_KEPT]
    cdef Sums pair[PAIR]
    cdef vf place, level, weighted, drift, spread, step
    cdef Candidate candidate
    cdef int batch, first, count, pass_number, p, k
    for batch in range((trials.count + MAX_KEPT - 1) // MAX_KEPT):
        first = batch * MAX_KEPT
        count = min(<int>MAX_KEPT, trials.count - first)
        for k in range(count + count % PAIR):
            gains[k] = shortened(splat(trials.spans[first + k]) * per_range, GAIN_BITS)
            place = splat(trials.middles[first + k]) + gains[k] * off_center  # of the mean, in levels
            if k_quant:
                place = maximum(place, gains[k] * mean)
            bases[k] = clamp(nearest(place), splat(0), top)
            fractions[k] = place - bases[k]

        for pass_number in range((count + 1) // PAIR):
            p = PAIR * pass_number
            for k in range(PAIR):
                pair[k] = Sums(splat(0), splat(0), splat(0))
            for i in range(n):
                for k in range(PAIR):
                    level = nearest(add_product(fractions[p + k], gains[p + k], centered[i]))
                    level = clamp(level, -bases[p + k], top - bases[p + k])
                    weighted = w[i] * level
                    pair[k].l += weighted
                    pair[k].ll = add_product(pair[k].ll, weighted, level)
                    pair[k].xl = add_product(pair[k].xl, wx[i], level)
            for k in range(PAIR):
                sums[p + k] = pair[k]

        for k in range(count):
            drift = sums[k].l * per_total
            spread = sums[k].ll - drift * sums[k].l
            step = select(less(sums[k].ll * splat(1e-5), spread), sums[k].xl / spread, splat(0))
            candidate = Candidate(step, spread, level=bases[k] + drift, wanted=step, error=-step * sums[k].xl)
            if k_quant:
                forbid_positive_offset(&candidate, total, mean)
            remember(shortlist, first + k, candidate)


cdef void sweep(
    const Format* format, const Trials* trials, const vf* x, const vf* w, Shortlist* shortlist
) noexcept nogil:
    """The usual cases are spelled out, so that the compiler knows their loops."""
    if format.family == AFFINE:
        if format.group == 16:
            sweep_with_offset(format, trials, 16, x, w, shortlist)
        else:
            sweep_with_offset(format, trials, 32, x, w, shortlist)
    elif format.family == NONLINEAR:
        sweep_without_offset(format, trials, NONLINEAR, 32, x, w, shortlist)
    elif format.group == 16:
        sweep_without_offset(format, trials, SYMMETRIC, 16, x, w, shortlist)
    else:
        sweep_without_offset(format, trials, SYMMETRIC, format.group, x, w, shortlist)
