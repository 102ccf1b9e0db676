# The search of the IQ types. It minimizes sum(w * (x - value)^2) over a block, in three stages:
#
#   1. find the step that each group would like; the greatest gives d;
#   2. match words at the storable steps nearest to that one, and keep the best;
#   3. fit d to the chosen words.
#
# To match a word, round its values to a point and measure the words that the book lists for that point.

cdef struct GridSearch:
    const Book* book
    # grids.py describes the rest.
    float typical_level
    float peak_level
    int depth
    int probes
    int scales
    int ds


# The words chosen for one group.
cdef struct Match:
    vi words[MAX_GROUP_WORDS]
    vi shifts[2]  # the sign bit of each span, for a format that shifts
    vi scale
    vf error


# With the words fixed, the error at a step s is sum(w * x^2) - 2 * s * cross + s^2 * energy.
cdef struct WordSums:
    vf cross  # sum(w * x * level)
    vf energy  # sum(w * level^2)


cdef inline vf fitted_step(WordSums sums) noexcept nogil:
    """It lowers the error by step * cross, compared with a step of zero."""
    return maximum(sums.cross / sums.energy, splat(0))


cdef inline vf distance_of_four(const float* levels, vi word, const vf* z, const vf* w) noexcept nogil:
    cdef vf a = z[0] - lookup_digit(levels, word), b = z[1] - lookup_digit(levels, word >> 4)
    cdef vf c = z[2] - lookup_digit(levels, word >> 8), d = z[3] - lookup_digit(levels, word >> 12)
    return (w[0] * a * a + w[1] * b * b) + (w[2] * c * c + w[3] * d * d)


cdef inline vi nearest_point(const Book* book, const vf* z) noexcept nogil:
    cdef vf lowest = splat(book.levels[0]), gain = splat(1) / (splat(book.levels[1]) - lowest)
    cdef vf radix = splat(book.radix), top = splat(book.radix - 1), point = splat(0)
    cdef int i
    for i in range(book.format.width - 1, -1, -1):
        point = point * radix + nearest(clamp((z[i] - lowest) * gain, splat(0), top))
    return to_int(point)


cdef vf match_words(const GridSearch* search, const vf* z, const vf* w, int n, vi* words) noexcept nogil:
    """Finds words for n values that are measured in steps. Returns their error, in steps squared."""
    cdef const Book* book = search.book
    cdef int width = book.format.width, depth = search.depth, lane, k, i
    cdef int32_t points[MAX_GROUP_WORDS][LANES]
    cdef const uint8_t* lists[LANES]
    cdef vi candidates[LIST_LENGTH]
    cdef vf total = splat(0), least, distance
    cdef vi best
    for k in range(n // width):  # all at once, so that the reads of one list overlap the arithmetic on another
        store_words(<uint8_t*>points[k], nearest_point(book, z + k * width))
    for k in range(n // width):
        for lane in range(LANES):
            lists[lane] = <const uint8_t*>(book.candidates + LIST_LENGTH * points[k][lane])
        for i in range((depth - 1) // LANES + 1):
            load_square(&candidates[LANES * i], lists, 4 * LANES * i)
        least, best = splat(3e38), candidates[0]
        for i in range(depth):
            distance = distance_of_four(book.levels, candidates[i], z, w)
            if width == 8:
                distance += distance_of_four(book.levels, candidates[i] >> 16, z + 4, w + 4)
            best = select_int(less(distance, least), candidates[i], best)
            least = minimum(distance, least)
        words[k] = best
        total += least
        z += width
        w += width
    return total


cdef vf match_shifted(const GridSearch* search, const vf* z, const vf* w, vi* words, vi* sign) noexcept nogil:
    """Like match_words for one span, which takes the better of its two shifts."""
    cdef int n = search.book.format.span, i
    cdef vf moved[32]
    cdef vi others[4]
    for i in range(n):
        moved[i] = z[i] - shift_of(splat_int(0))
    cdef vf up = match_words(search, moved, w, n, words)
    for i in range(n):
        moved[i] = z[i] - shift_of(splat_int(1))
    cdef vf down = match_words(search, moved, w, n, others)
    for i in range(n // 8):
        words[i] = select_int(less(down, up), others[i], words[i])
    sign[0] = select_int(less(down, up), splat_int(1), splat_int(0))
    return minimum(down, up)


cdef void match_group(const GridSearch* search, const vf* x, const vf* w, vf step, Match* match) noexcept nogil:
    cdef const GridFormat* format = search.book.format
    cdef int n = format.group, span = format.span, i
    cdef vf z[32]
    cdef vf gain = inverse(step), error = splat(0)
    for i in range(n):
        z[i] = x[i] * gain
    if format.signs == SHIFT:
        for i in range(n // span):  # one span of four words, or two of one
            error += match_shifted(search, z + i * span, w + i * span, &match.words[i], &match.shifts[i])
    else:
        error = match_words(search, z, w, n, match.words)
    match.error = error * step * step


cdef void keep_where(vm better, const Match* match, Match* kept) noexcept nogil:
    for i in range(MAX_GROUP_WORDS):
        kept.words[i] = select_int(better, match.words[i], kept.words[i])
    for i in range(2):
        kept.shifts[i] = select_int(better, match.shifts[i], kept.shifts[i])
    kept.scale = select_int(better, match.scale, kept.scale)
    kept.error = select(better, match.error, kept.error)


cdef WordSums sum_words(const Book* book, const vf* x, const vf* w, const Match* match) noexcept nogil:
    cdef const GridFormat* format = book.format
    cdef WordSums sums = WordSums(splat(0), splat(0))
    cdef vf levels[32]
    cdef int i
    spell(book, match.words, format.group, levels)
    if format.signs == SHIFT:
        for i in range(format.group):
            levels[i] += shift_of(match.shifts[i >= format.span])
    for i in range(format.group):
        sums.cross += w[i] * levels[i] * x[i]
        sums.energy += w[i] * levels[i] * levels[i]
    return sums


cdef void weigh_block(const Tile* tile, vf* w) noexcept nogil:
    """w = importance * sqrt(1 + x^2 / (4 * mean square)), with the block's greatest importance as 1.

    Least squares shrinks large values, which costs a model more than the error shows. The root counters that.
    """
    cdef vf gain = splat(GRID_SIZE // 4) / (sum_of_squares(tile.x, GRID_SIZE) + splat(1e-30)), unit
    for i in range(GRID_SIZE):
        w[i] = root(splat(1) + gain * tile.x[i] * tile.x[i])
    if tile.weighted:
        unit = inverse(largest(tile.importance, GRID_SIZE, splat(0)))
        for i in range(GRID_SIZE):
            w[i] *= maximum(tile.importance[i] * unit, splat(1e-9))


cdef vi take_signs(vf* x, const vf* w, bint even, vf step) noexcept nogil:
    """Replaces eight values by their magnitudes and returns their signs.

    If the minus signs must be even and are not, the value that costs least takes the wrong sign, and becomes negative.
    """
    cdef vi signs = splat_int(0), cheapest = splat_int(0), flips
    cdef vf least = splat(3e38), cost
    cdef int i
    for i in range(8):
        signs |= ((bits_of(x[i]) >> 31) & 1) << i
        x[i] = magnitude(x[i])
    if not even:
        return signs
    for i in range(8):
        cost = w[i] * x[i] * (x[i] + splat(4) * step)  # a large value also gives up its level
        cheapest = select_int(less(cost, least), splat_int(1 << i), cheapest)
        least = minimum(cost, least)
    flips = cheapest & -parity(signs)
    for i in range(8):
        x[i] = signed_by(x[i], flips >> i)
    return signs ^ flips


cdef vf guess_step(const GridSearch* search, const vf* x, const vf* w) noexcept nogil:
    """The step that gives a group the typical level, or a greater one if that would clip an important value."""
    cdef int n = search.book.format.group, i
    cdef vf mean = sum_of(w, n) / splat(n), total = splat(0), weight = splat(0), peak = splat(0)
    # Every value counts for something in the mean square, and only the quite unimportant ones may be clipped.
    cdef vf floor = mean * splat(2), unit = splat(8) / mean
    for i in range(n):
        total += (w[i] + floor) * x[i] * x[i]
        weight += w[i] + floor
        peak = maximum(minimum(w[i] * unit, splat(1)) * x[i] * x[i], peak)
    return maximum(root(total / weight) / splat(search.typical_level), root(peak) / splat(search.peak_level))


cdef inline vf fanned_out(int i, int count, float spread) noexcept nogil:
    """Factor i of `count`, which are spread evenly over `spread` around 1."""
    return splat(1) + splat(spread) * splat(2 * i + 1 - count) / splat(2 * count)


cdef vf wanted_step(const GridSearch* search, const vf* x, const vf* w, vf guess) noexcept nogil:
    """Matches words at a few steps around `guess`, fits a step to each match, and returns the best of those."""
    cdef vf best = guess, most = splat(0), step, explained
    cdef Match match
    cdef WordSums sums
    cdef int probe
    for probe in range(search.probes):
        step = guess * fanned_out(probe, search.probes, spread=0.6)
        match_group(search, x, w, step, &match)
        sums = sum_words(search.book, x, w, &match)
        step = fitted_step(sums)
        explained = step * sums.cross
        best = select(less(most, explained), step, best)
        most = maximum(explained, most)
    return best


cdef void match_scale(
    const GridSearch* search, const vf* x, const vf* w, vf d, vf wanted, Match* best
) noexcept nogil:
    """Tries the storable steps that are nearest to `wanted`."""
    cdef int count = search.scales, i
    cdef vf lowest = (wanted / d - splat(count)) * splat(0.5)
    cdef vi first = to_int(nearest(clamp(lowest, splat(0), splat(search.book.format.scale_top + 1 - count))))
    cdef Match match
    memset(&match, 0, sizeof(match))
    for i in range(count):
        match.scale = first + i
        match_group(search, x, w, d * multiplier(match.scale), &match)
        if i == 0:
            best[0] = match
        else:
            keep_where(less(match.error, best.error), &match, best)


cdef WordSums match_block(
    const GridSearch* search, const vf* x, const vf* w, vf d, const vf* wanted, Match* matches
) noexcept nogil:
    """Chooses every group's scale and words for one d. Returns the sums with d as the step."""
    cdef int n = search.book.format.group, group
    cdef WordSums total = WordSums(splat(0), splat(0)), sums
    cdef vf times
    d = from_half(to_half(clamp(d, splat(2.0 ** -24), splat(65504))))
    for group in range(GRID_SIZE // n):
        match_scale(search, x + group * n, w + group * n, d, wanted[group], matches + group)
        sums = sum_words(search.book, x + group * n, w + group * n, matches + group)
        times = multiplier(matches[group].scale)
        total.cross += times * sums.cross
        total.energy += times * times * sums.energy
    return total


cdef void record_matches(const Book* book, const Match* matches, vm chosen, GridFields* fields) noexcept nogil:
    """Writes the matches of a block into the chosen lanes of `fields`."""
    cdef const GridFormat* format = book.format
    cdef int words = format.group // format.width, spans = format.group // format.span, group, k, i
    cdef vi point
    for group in range(GRID_SIZE // format.group):
        fields.scales[group] = select_int(chosen, matches[group].scale, fields.scales[group])
        for k in range(words):
            point = splat_int(0)
            for i in range(format.width - 1, -1, -1):
                point = point * book.radix + ((matches[group].words[k] >> (4 * i)) & 7)
            i = group * words + k
            fields.indices[i] = select_int(chosen, gather(book.indices, point), fields.indices[i])
        for k in range(spans if format.signs == SHIFT else 0):
            i = group * spans + k
            fields.signs[i] = select_int(chosen, matches[group].shifts[k], fields.signs[i])


cdef vf choose_d(const GridSearch* search, vf* x, const vf* w, vf* wanted, GridFields* fields) noexcept nogil:
    """Moves the signs of x to `fields`, finds the step that each group wants, and returns a d that reaches them all."""
    cdef const GridFormat* format = search.book.format
    cdef int n = format.group, group, i
    cdef vf guess
    for group in range(GRID_SIZE // n):
        guess = guess_step(search, x + group * n, w + group * n)
        if format.signs != SHIFT:
            for i in range(group * n // 8, (group + 1) * n // 8):
                fields.signs[i] = take_signs(x + 8 * i, w + 8 * i, format.signs == EVEN, guess)
        wanted[group] = wanted_step(search, x + group * n, w + group * n, guess)
    return largest(wanted, GRID_SIZE // n, splat(0)) / splat(2 * format.scale_top + 1)


cdef vm encode_grid_tile(const void* context, Tile* tile, vi* octets) noexcept nogil:
    cdef const GridSearch* search = <const GridSearch*>context
    cdef const GridFormat* format = search.book.format
    cdef vf w[GRID_SIZE]
    cdef vf wanted[MAX_GROUPS]
    cdef Match matches[MAX_GROUPS]
    cdef GridFields fields
    cdef WordSums sums
    cdef vf d, fitted, most = splat(-1)
    cdef vm better
    memset(&fields, 0, sizeof(fields))
    weigh_block(tile, w)
    d = choose_d(search, tile.x, w, wanted, &fields)
    for i in range(search.ds):
        sums = match_block(search, tile.x, w, d * fanned_out(i, search.ds, spread=0.1), wanted, matches)
        fitted = fitted_step(sums)
        better = less(most, fitted * sums.cross)
        most = maximum(fitted * sums.cross, most)
        record_matches(search.book, matches, better, &fields)
        fields.d = select_int(better, to_half(fitted), fields.d)

    memset(octets, 0, (format.nbytes + 1) * sizeof(vi))
    format.layout(Wire(octets, packing=True), &fields)
    # Beyond 2^29 the sums can overflow and leave d finite.
    return less(splat(1 << 29), tile.peak) | less(splat(65504), d) | ~is_finite(from_half(fields.d))
