# A tile is LANES blocks turned on their side: vector i holds value i, or byte i, of every block.
# This file moves blocks between memory and tiles, and runs an encoder or a decoder over a whole array.

cdef enum:
    MAX_SIZE = 256  # values in a block
    MAX_BYTES = 320  # bytes in a block, rounded up to whole squares of words
    MAX_ROWS = 1024  # in a job

cdef enum:  # the searches, as codec.SEARCHES orders them
    REFERENCE
    FAST
    BEST


cdef struct Tile:
    vf x[MAX_SIZE]
    vf importance[MAX_SIZE]  # set if `weighted`
    vf row_variance  # the mean square of the block's row; set if the job has `row_variances`
    vf peak  # the greatest magnitude in the block
    bint weighted
    const uint8_t* source  # the next tile lies `source_bytes` after it
    int source_bytes


# Both work on `octets`, one vector for each byte of a block. An encoder returns the lanes it could not store.
ctypedef vm (*TileEncoder)(const void* context, Tile* tile, vi* octets) noexcept nogil
ctypedef void (*TileDecoder)(const void* context, vi* octets, vf* values) noexcept nogil


cdef struct Job:
    const uint8_t* source
    int kind  # F32, F16 or BF16
    Py_ssize_t rows
    Py_ssize_t columns
    const uint8_t* importance  # a float32 for each column, or NULL
    const float* row_variances  # or NULL
    uint8_t* target
    int size  # values in a block
    int nbytes  # bytes in a block


cdef inline void point_lanes(
    const uint8_t** lanes, const uint8_t* first, Py_ssize_t stride, int count
) noexcept nogil:
    """Lanes beyond `count` repeat the last, so a short tile needs no special code."""
    cdef int lane
    for lane in range(LANES):
        lanes[lane] = first + min(lane, count - 1) * stride


cdef inline int lowest_lane(int lanes) noexcept nogil:
    cdef int lane = 0
    while not (lanes >> lane) & 1:
        lane += 1
    return lane


cdef inline void prefetch_next(const Tile* tile, int part, int parts) noexcept nogil:
    """A tile is read across its lanes, which the CPU does not foresee. A search asks for the next one as it goes."""
    cdef int share = tile.source_bytes // parts, line
    for line in range(share // 64):
        prefetch(tile.source, tile.source_bytes + part * share + 64 * line)


cdef inline void load_square(vi* square, const uint8_t** lanes, Py_ssize_t offset) noexcept nogil:
    for lane in range(LANES):
        square[lane] = load_words(lanes[lane] + offset)
    transpose(square)


cdef vf load_values(vf* x, int n, const uint8_t** lanes, Py_ssize_t offset, int kind) noexcept nogil:
    """Widens n values from each lane's address. Returns their greatest magnitude, or NaN if there is one."""
    cdef vi square[LANES]
    cdef vi peak = splat_int(0)
    cdef int start, i
    for start in range(n * float_bytes(kind) // (4 * LANES)):
        load_square(square, lanes, offset + 4 * LANES * start)
        if kind == F32:
            for i in range(LANES):
                x[i] = from_bits(square[i])
                peak = maximum_int(peak, magnitude_bits(x[i]))
            x += LANES
        elif kind == F16:
            for i in range(LANES):
                x[2 * i] = from_half(square[i])
                x[2 * i + 1] = from_half(square[i] >> 16)
                peak = maximum_int(peak, maximum_int(magnitude_bits(x[2 * i]), magnitude_bits(x[2 * i + 1])))
            x += 2 * LANES
        else:
            for i in range(LANES):
                x[2 * i] = from_bits(square[i] << 16)
                x[2 * i + 1] = from_bits(square[i] & ~0xFFFF)
                peak = maximum_int(peak, maximum_int(magnitude_bits(x[2 * i]), magnitude_bits(x[2 * i + 1])))
            x += 2 * LANES
    return from_bits(peak)


cdef void store_values(uint8_t* target, int count, const vf* x, int n) noexcept nogil:
    cdef vi square[LANES]
    cdef int start, i
    for start in range(n // LANES):
        for i in range(LANES):
            square[i] = bits_of(x[LANES * start + i])
        transpose(square)
        for i in range(LANES):
            if i < count:
                store_words(target + 4 * (n * i + LANES * start), square[i])


cdef void load_octets(vi* octets, const uint8_t* source, int count, int nbytes) noexcept nogil:
    cdef uint8_t padded[LANES * MAX_BYTES]  # whole vectors read past the end of a block
    cdef const uint8_t* lanes[LANES]
    cdef vi square[LANES]
    cdef int start, i, byte
    memcpy(padded, source, count * nbytes)
    memset(&padded[count * nbytes], 0, 4 * LANES)
    point_lanes(lanes, padded, nbytes, count)
    for start in range((nbytes - 1) // (4 * LANES) + 1):
        load_square(square, lanes, 4 * LANES * start)
        for i in range(LANES):
            for byte in range(4):
                octets[4 * (LANES * start + i) + byte] = (square[i] >> (8 * byte)) & 255


cdef void store_octets(uint8_t* target, int count, const vi* octets, int nbytes) noexcept nogil:
    """The first `nbytes` octets must each lie in 0..255."""
    cdef uint8_t padded[LANES * MAX_BYTES]
    cdef vi square[LANES]
    cdef const vi* four
    cdef int start, i
    # Last square first: what it spills into the next block is then overwritten.
    for start in range((nbytes - 1) // (4 * LANES), -1, -1):
        for i in range(LANES):
            four = octets + 4 * (LANES * start + i)
            square[i] = four[0] | (four[1] << 8) | (four[2] << 16) | (four[3] << 24)
        transpose(square)
        for i in range(LANES):
            store_words(&padded[nbytes * i + 4 * LANES * start], square[i])
    memcpy(target, padded, count * nbytes)


cdef void measure_rows(const Job* job, float* variances) noexcept nogil:
    """The mean square of each row, summed from left to right as ggml does. Here a lane is a row."""
    cdef Py_ssize_t width = float_bytes(job.kind), first = 0, start
    cdef const uint8_t* lanes[LANES]
    cdef vf x[32]
    cdef vf total
    cdef int count
    while first < job.rows:
        count = min(<Py_ssize_t>LANES, job.rows - first)
        point_lanes(lanes, job.source + first * job.columns * width, job.columns * width, count)
        total = splat(0)
        for start in range(0, job.columns, 32):
            load_values(x, 32, lanes, start * width, job.kind)
            for i in range(32):
                total += x[i] * x[i]
        total = total / splat(job.columns)
        memcpy(variances + first, &total, 4 * count)
        first += count


cdef Py_ssize_t find_coarse_row(const Job* job, int min_distinct) noexcept nogil:
    """The first row with under `min_distinct` distinct values in its first 32, or -1. Here too a lane is a row."""
    cdef Py_ssize_t stride = job.columns * float_bytes(job.kind), first = 0
    cdef const uint8_t* lanes[LANES]
    cdef vf x[32]
    cdef vf distinct, is_new
    while first < job.rows:
        point_lanes(lanes, job.source + first * stride, stride, min(<Py_ssize_t>LANES, job.rows - first))
        load_values(x, 32, lanes, 0, job.kind)
        distinct = splat(0)
        for i in range(32):
            is_new = splat(1)
            for earlier in range(i):
                is_new = select(equal(x[i], x[earlier]), splat(0), is_new)
            distinct += is_new
        if coarse := lanes_set(less(distinct, splat(min_distinct))):
            return first + lowest_lane(coarse)
        first += LANES
    return -1


cdef void load_importance(const Job* job, Tile* tile, Py_ssize_t first, int count) noexcept nogil:
    cdef Py_ssize_t row = first * job.size // job.columns, column = first * job.size % job.columns
    cdef const uint8_t* lanes[LANES]
    cdef float variances[LANES]
    cdef int lane
    for lane in range(LANES):
        lanes[lane] = job.importance + 4 * column
        variances[lane] = job.row_variances[row] if job.row_variances else 0
        if lane + 1 < count:
            column += job.size
            if column == job.columns:
                row, column = row + 1, 0
    load_values(tile.importance, job.size, lanes, 0, F32)
    tile.row_variance = load_floats(variances)


cdef Py_ssize_t encode_tiles(const Job* job, TileEncoder encoder, const void* context) noexcept nogil:
    """Returns the first row that holds a value which is not finite or cannot be stored, or -1."""
    cdef Py_ssize_t blocks = job.rows * job.columns // job.size, first = 0
    cdef int stride = job.size * float_bytes(job.kind), count, refused
    cdef const uint8_t* lanes[LANES]
    cdef vi octets[MAX_BYTES]
    cdef Tile tile
    memset(octets, 0, sizeof(octets))
    tile.weighted = job.importance != NULL
    while first < blocks:
        count = min(<Py_ssize_t>LANES, blocks - first)
        tile.source, tile.source_bytes = job.source + first * stride, LANES * stride
        point_lanes(lanes, tile.source, stride, count)
        tile.peak = load_values(tile.x, job.size, lanes, 0, job.kind)
        if tile.weighted:
            load_importance(job, &tile, first, count)
        refused = lanes_set(~is_finite(tile.peak) | encoder(context, &tile, octets))
        if refused:
            return (first + lowest_lane(refused)) * job.size // job.columns
        store_octets(job.target + first * job.nbytes, count, octets, job.nbytes)
        first += count
    return -1


cdef void decode_tiles(
    const uint8_t* source, uint8_t* target, Py_ssize_t blocks, int size, int nbytes,
    TileDecoder decoder, const void* context,
) noexcept nogil:
    cdef vi octets[MAX_BYTES]
    cdef vf values[MAX_SIZE]
    cdef Py_ssize_t first = 0
    cdef int count
    while first < blocks:
        count = min(<Py_ssize_t>LANES, blocks - first)
        load_octets(octets, source + first * nbytes, count, nbytes)
        decoder(context, octets, values)
        store_values(target + 4 * first * size, count, values, size)
        first += count
