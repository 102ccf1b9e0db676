# Rounding with error feedback, one row in each lane. quant/feedback.py derives it and prepares the arrays.
#
# Columns are rounded in order. With `error[i]` what rounding took from column i, column j is rounded from
#
#     wanted[j] = value[j] - sum(factor[j, i] * error[i] for i < j)
#
# and the loss is sum(factor[j, j] * error[j]^2). Each group is rounded under every trial scale, and keeps the best.

cdef enum:
    LARGEST_GROUP = 32
    ABREAST = 4  # trials that run side by side, since each is one long chain of dependent operations
    SWEEP = 8  # columns that share a pass over the earlier errors


cdef struct Grid:
    vf scale  # as stored: an integer, or a half where the block is one group
    vf min
    vf step
    vf offset


cdef struct Rounding:
    const Format* format
    Py_ssize_t columns
    Py_ssize_t rows  # the distance between a row's neighbouring numbers, in the three arrays below
    const float* values
    float* codes
    float* scales  # two for each group: its block's d and dmin on entry, and its own scale and min on return
    const float* factor
    const float* trials  # pairs: the levels on which a group's least and greatest values are to fall
    Py_ssize_t trial_count


cdef inline vf as_half(vf v) noexcept nogil:
    return from_half(to_half(clamp(v, splat(-65504), splat(65504))))


cdef inline Grid storable_grid(const Format* format, vf step, vf offset, vf d, vf dmin) noexcept nogil:
    cdef Grid grid
    if format.group == format.size:
        grid.step = grid.scale = as_half(step)
        grid.offset = grid.min = as_half(offset)
    else:
        grid.scale = nearest(
            clamp(step * inverse(d), splat(-format.scale_zero), splat(format.scale_top - format.scale_zero))
        )
        grid.min = nearest(clamp(-offset * inverse(dmin), splat(0), splat(format.scale_top)))
        grid.step = d * grid.scale
        grid.offset = -(dmin * grid.min)
    return grid


cdef inline vf level_near(Family family, vf level, vf lowest, vf highest) noexcept nogil:
    if family == NONLINEAR:
        return lookup(IQ4_LEVELS, iq4_code(level))
    return nearest(clamp(level, lowest, highest))


cdef inline void round_group(
    const Rounding* job, Family family, const float* factor, const vf* wanted, const Grid* grids,
    vf* levels, vf* errors, vf* losses,
) noexcept nogil:
    """Rounds a group on ABREAST grids. `factor` points at its first diagonal element."""
    cdef vf lowest = splat(-job.format.zero), highest = splat(job.format.top - job.format.zero)
    cdef vf x[ABREAST]
    cdef vf per_step[ABREAST]
    cdef vf level, error
    cdef int i, j, k
    for k in range(ABREAST):
        per_step[k], losses[k] = inverse(grids[k].step), splat(0)
    for j in range(job.format.group):
        for k in range(ABREAST):
            x[k] = wanted[j] - grids[k].offset
        for i in range(j):
            for k in range(ABREAST):
                x[k] -= splat(factor[i]) * errors[i * ABREAST + k]
        for k in range(ABREAST):
            levels[j * ABREAST + k] = level = level_near(family, x[k] * per_step[k], lowest, highest)
            errors[j * ABREAST + k] = error = x[k] - level * grids[k].step
            losses[k] += splat(factor[j]) * error * error
        factor += job.columns


cdef void gather_wanted(
    const Rounding* job, Py_ssize_t row, Py_ssize_t first, const vf* errors, vf* wanted
) noexcept nogil:
    """SWEEP columns from `first`, less the errors of all the groups before theirs."""
    cdef const float* factor = job.factor + first * job.columns
    cdef vf x[SWEEP]
    cdef Py_ssize_t i
    cdef int k
    for k in range(SWEEP):
        x[k] = load_floats(job.values + (first + k) * job.rows + row)
    for i in range(first - first % job.format.group):
        for k in range(SWEEP):
            x[k] -= splat(factor[k * job.columns + i]) * errors[i]
    for k in range(SWEEP):
        wanted[k] = x[k]


cdef inline void round_rows(const Rounding* job, Family family, Py_ssize_t row, vf* errors) noexcept nogil:
    cdef const Format* format = job.format
    cdef int size = format.group, j, k
    cdef Py_ssize_t group, batch, first
    cdef vf wanted[LARGEST_GROUP]
    cdef vf levels[LARGEST_GROUP * ABREAST]
    cdef vf trial_errors[LARGEST_GROUP * ABREAST]
    cdef vf losses[ABREAST]
    cdef Grid grids[ABREAST]
    cdef Grid best
    cdef vf low, high, d, dmin, step, least, code
    cdef vm better
    cdef float* scales
    cdef const float* factor
    cdef const float* trial
    for group in range(job.columns // size):
        first = group * size
        scales, factor = job.scales + 2 * group * job.rows + row, job.factor + first * (job.columns + 1)
        d, dmin = load_floats(scales), load_floats(scales + job.rows)
        for j in range(size // SWEEP):
            gather_wanted(job, row, first + j * SWEEP, errors, wanted + j * SWEEP)
        if family == AFFINE:
            # A k-quant's offset is never positive.
            low = smallest(wanted, size, wanted[0] if size == format.size else splat(0))
            high = largest(wanted, size, wanted[0])
        else:
            low, high = splat(0), extreme(wanted, size)

        best.scale = best.min = best.step = best.offset = splat(0)
        least = from_bits(splat_int(0x7F800000))
        for batch in range(job.trial_count // ABREAST):
            for k in range(ABREAST):
                trial = job.trials + 2 * (batch * ABREAST + k)
                step = (high - low) / splat(trial[1] - trial[0])
                grids[k] = storable_grid(format, step, low - step * splat(trial[0]), d, dmin)
            round_group(job, family, factor, wanted, grids, levels, trial_errors, losses)
            for k in range(ABREAST):
                better = less(losses[k], least)
                least = select(better, losses[k], least)
                best.scale, best.step = select(better, grids[k].scale, best.scale), select(better, grids[k].step, best.step)
                best.min, best.offset = select(better, grids[k].min, best.min), select(better, grids[k].offset, best.offset)

        for k in range(ABREAST):
            grids[k] = best
        round_group(job, family, factor, wanted, grids, levels, trial_errors, losses)
        for j in range(size):
            errors[first + j] = trial_errors[j * ABREAST]
            code = levels[j * ABREAST]
            code = to_float(iq4_code(code)) if family == NONLINEAR else code + splat(format.zero)
            store_words(<uint8_t*>(job.codes + (first + j) * job.rows + row), bits_of(code))
        store_words(<uint8_t*>scales, bits_of(best.scale))
        store_words(<uint8_t*>(scales + job.rows), bits_of(best.min))


def round_with_feedback(values, Py_ssize_t columns, int type_id, factor, trials, codes, scales):
    """Fills `codes` and `scales`. All arrays are float32, with rows along their last axis; see `Rounding`."""
    cdef const Format* format = format_of(type_id)
    cdef Buffer given = Buffer(values), lower = Buffer(factor), tried = Buffer(trials)
    cdef Buffer coded = Buffer(codes, writable=True), scaled = Buffer(scales, writable=True)
    cdef Buffer scratch = Buffer(bytearray((columns + 1) * sizeof(vf)), writable=True)
    cdef vf* errors = <vf*>(scratch.data + sizeof(vf) - <size_t>scratch.data % sizeof(vf))
    cdef Py_ssize_t rows = given.count(4 * columns * LANES) * LANES, tile
    if format.family > NONLINEAR or format.group > LARGEST_GROUP or columns % format.size:
        raise ValueError(f"cannot round {columns} columns of type {type_id} with feedback")
    cdef Rounding job = Rounding(
        format,
        columns,
        rows,
        <float*>given.data,
        <float*>coded.exactly(given.size),
        <float*>scaled.exactly(2 * given.size // format.group),
        <float*>lower.exactly(4 * columns * columns),
        <float*>tried.data,
        tried.count(8 * ABREAST) * ABREAST,
    )
    with nogil:
        for tile in range(rows // LANES):
            round_rows(&job, format.family, tile * LANES, errors)
