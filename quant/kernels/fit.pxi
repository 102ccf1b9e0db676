# The second half of `fast` and `best`: the stored scales, chosen together with the roundings that suit them.

# Without importance, a value's weight is 1 + EMPHASIS x^2 / mean(x^2). A model's outliers matter more to it than
# their share of the squared error says; with importance, such a weight makes models worse.
cdef float EMPHASIS = 0.12


cdef struct Units:  # d and dmin, as halves can hold them
    vf d
    vf dmin
    vf per_d
    vf per_dmin


cdef struct Choice:  # a group's scale and min, and its error with them
    vf scale
    vf min
    vf error


cdef inline vf as_half_outward(vf v) noexcept nogil:
    """Subnormal halves are so far apart that, rounded inward, they might not reach the largest step."""
    return from_half(to_half(v + with_sign_of(splat(2.9e-8), v)))


cdef inline Units make_units(vf d, vf dmin) noexcept nogil:
    return Units(d, dmin, inverse(d), inverse(dmin))


cdef inline Choice better_choice(Choice best, Choice other) noexcept nogil:
    cdef vm better = less(other.error, best.error)
    return Choice(
        select(better, other.scale, best.scale), select(better, other.min, best.min), minimum(other.error, best.error)
    )


cdef inline vf nearest_scale(const Format* format, vf v) noexcept nogil:
    return clamp(nearest(v), splat(-format.scale_zero), splat(format.scale_top - format.scale_zero))


cdef inline Choice choose_scale(const Format* format, const Shortlist* shortlist, const Units* units) noexcept nogil:
    """Gives each candidate its nearest scale, then the min that best makes up for that, and returns the winner."""
    cdef Choice best = Choice(splat(0), splat(0), splat(INFINITY)), choice = best
    cdef const Candidate* candidate
    cdef vf step, depth, miss
    for k in range(shortlist.count):
        candidate = &shortlist.kept[k]
        choice.scale = nearest_scale(format, candidate.wanted * units.per_d)
        step = choice.scale * units.d
        choice.error = candidate.spread * step * (step - candidate.step - candidate.step)
        if format.family == AFFINE:
            depth = step * candidate.level - shortlist.mean
            choice.min = nearest_scale(format, depth * units.per_dmin)
            miss = choice.min * units.dmin - depth
            choice.error += shortlist.total * miss * miss
        best = better_choice(best, choice)
    return best


cdef inline Candidate best_candidate(const Shortlist* shortlist) noexcept nogil:
    cdef Candidate best = shortlist.kept[0]
    for k in range(1, shortlist.count):
        keep_better(&best, shortlist.kept[k])
    return best


cdef Units choose_units(const Format* format, const Budget* budget, const Shortlist* shortlists) noexcept nogil:
    """The smallest d and dmin that reach every group's best candidate, or larger ones that land nearer to them."""
    cdef vf steps[MAX_GROUPS]
    cdef int groups = format.size // format.group, trial
    cdef vf depth = splat(0)
    cdef Candidate best
    for group in range(groups):
        best = best_candidate(&shortlists[group])
        steps[group] = best.wanted
        if format.family == AFFINE:
            depth = maximum(best.wanted * best.level - shortlists[group].mean, depth)
    cdef vf least_d = extreme(steps, groups) / splat(-format.scale_zero if format.scale_zero else format.scale_top)
    cdef vf least_dmin = depth / splat(format.scale_top)
    cdef vf d = as_half_outward(least_d), dmin = as_half_outward(least_dmin), least_error = splat(INFINITY), error
    cdef Units units
    cdef vm better

    for trial in range(budget.trials):
        units = make_units(
            as_half_outward(least_d * (splat(1) + splat(budget.reach) * splat(trial) / splat(budget.trials))),
            as_half_outward(least_dmin * (splat(1) + splat(budget.reach) * magnitude(splat(scattered(trial))))),
        )
        error = splat(0)
        for group in range(groups):
            error += choose_scale(format, &shortlists[group], &units).error
        better = less(error, least_error)
        least_error = minimum(error, least_error)
        d, dmin = select(better, units.d, d), select(better, units.dmin, dmin)
    return make_units(d, dmin)


cdef Choice polish(const Format* format, const vf* x, const vf* w, const Units* units, Choice start) noexcept nogil:
    """The best of `start` and its neighbours, each rounded afresh. It matters most beside an outlier, where scales
    are small integers and none is near any remembered candidate."""
    cdef Choice best = Choice(start.scale, start.min, splat(INFINITY)), choice = best
    cdef vf min_per_scale = units.d * units.per_dmin * splat(format.top) * splat(0.5)  # keeps the middle level still
    cdef vf step, gain, depth, miss, error
    cdef int sideways = format.family == AFFINE, more_scale, more_min
    for more_scale in range(-1, 2):
        choice.scale = nearest_scale(format, start.scale + splat(more_scale))
        step = choice.scale * units.d
        gain = inverse(step)
        for more_min in range(-sideways, sideways + 1):
            choice.min = nearest_scale(format, start.min + (choice.scale - start.scale) * min_per_scale + splat(more_min))
            depth = choice.min * units.dmin
            error = splat(0)
            for i in range(format.group):
                miss = x[i] + depth - step * nearest_level(format, gain * (x[i] + depth))
                error += w[i] * miss * miss
            choice.error = error
            best = better_choice(best, choice)
    return best


cdef void round_values(const Format* format, const Tile* tile, Fields* fields) noexcept nogil:
    """The nearest code for each value, with the scales as stored."""
    cdef vf top = splat(format.top), gain, bias
    cdef int n = format.group
    cdef const vf* x = &tile.x[0]
    cdef vi* codes = &fields.codes[0]
    for group in range(format.size // n):
        gain = inverse(step_of(format, fields, group))
        bias = -offset_of(format, fields, group) * gain if format.family == AFFINE else splat(format.zero)
        bias += splat(0.5)
        if format.family == NONLINEAR:
            for i in range(n):
                codes[i] = iq4_code(gain * x[i])
        else:
            for i in range(n):
                codes[i] = to_int(clamp(gain * x[i] + bias, splat(0), top))
        x += n
        codes += n


cdef inline const vf* weights_of(const Tile* tile, int start, int n, vf emphasis, vf* spare) noexcept nogil:
    if tile.weighted:
        return &tile.importance[start]
    cdef const vf* x = &tile.x[start]
    for i in range(n):
        spare[i] = splat(1) + emphasis * x[i] * x[i]
    return spare


cdef inline vf energy(const vf* x, int n) noexcept nogil:
    """`sum_of_squares` in four chains, which do not wait for each other."""
    cdef vf sums[4]
    cdef int i, k
    for k in range(4):
        sums[k] = splat(0)
    for i in range(n // 4):
        for k in range(4):
            sums[k] += x[4 * i + k] * x[4 * i + k]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef void fit(
    const Format* format, const Budget* budget, const Trials* trials, const Tile* tile, Fields* fields
) noexcept nogil:
    cdef Shortlist shortlists[MAX_GROUPS]
    cdef vf spare[MAX_SIZE]
    cdef int n = format.group, groups = format.size // n, group
    cdef vf emphasis = splat(0)
    cdef const vf* w
    cdef Candidate candidate
    cdef Units units
    cdef Choice choice, polished
    cdef vm coarse
    if not tile.weighted:
        emphasis = splat(EMPHASIS) * splat(format.size) / (energy(tile.x, format.size) + splat(1e-30))

    for group in range(groups):
        prefetch_next(tile, group, groups)
        w = weights_of(tile, group * n, n, emphasis, spare)
        sweep(format, trials, &tile.x[group * n], w, &shortlists[group])

    if groups == 1:
        candidate = best_candidate(&shortlists[0])
        fields.d = to_half(candidate.step)
        if format.family == AFFINE:
            fields.dmin = to_half(shortlists[0].mean - from_half(fields.d) * candidate.level)
    else:
        units = choose_units(format, budget, shortlists)
        fields.d, fields.dmin = to_half(units.d), to_half(units.dmin)
        for group in range(groups):
            choice = choose_scale(format, &shortlists[group], &units)
            coarse = less(magnitude(choice.scale), splat(budget.polish))
            if lanes_set(coarse):
                w = weights_of(tile, group * n, n, emphasis, spare)
                polished = polish(format, &tile.x[group * n], w, &units, choice)
                choice.scale = select(coarse, polished.scale, choice.scale)
                choice.min = select(coarse, polished.min, choice.min)
            fields.scales[group] = to_int(choice.scale) + format.scale_zero
            fields.mins[group] = to_int(choice.min)
    round_values(format, tile, fields)
