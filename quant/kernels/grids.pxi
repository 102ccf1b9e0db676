# The IQ types, as Python calls them. Their tables come from grids.py.

include "grid_formats.pxi"
include "grid_search.pxi"


cdef Book open_book(int type_id, Buffer levels, Buffer words) except *:
    """A book that can decode, for as long as `words` lives."""
    if not (0 <= type_id < 32 and GRID_FORMATS[type_id].nbytes):
        raise ValueError(f"no IQ kernel for type {type_id}")
    cdef Book book
    memset(&book, 0, sizeof(book))
    book.format = &GRID_FORMATS[type_id]
    book.radix = 3 if book.format.width == 8 else 8
    memcpy(book.levels, levels.exactly(4 * book.radix), 4 * book.radix)
    book.words = <const int32_t*>words.data
    return book


def encode_grid(source, int kind, Py_ssize_t columns, importance, target, int type_id, codebook, candidates, effort):
    """Encodes rows of F32, F16 or BF16 as blocks. Returns the first row that cannot be stored, or -1."""
    cdef Buffer words = Buffer(codebook.words), indices = Buffer(codebook.indices), lists = Buffer(candidates)
    cdef Book book = open_book(type_id, Buffer(codebook.levels), words)
    cdef int points = 3 ** 8 if book.radix == 3 else 8 ** 4
    book.indices = <const int32_t*>indices.exactly(4 * points)
    book.candidates = <const int32_t*>lists.exactly(4 * points * LIST_LENGTH)
    cdef GridSearch search
    search.book = &book
    search.typical_level, search.peak_level = codebook.typical_level, codebook.peak_level
    search.depth, search.probes, search.scales, search.ds = effort
    cdef Buffer given = Buffer(source), result = Buffer(target, writable=True)
    cdef Buffer weights = None if importance is None else Buffer(importance)
    cdef Job job = make_job(given, kind, columns, weights, result, GRID_SIZE, book.format.nbytes)
    cdef Py_ssize_t refused
    with nogil:
        refused = encode_tiles(&job, encode_grid_tile, &search)
    return refused


def decode_grid(source, int type_id, codebook, target):
    """Decodes blocks to float32."""
    cdef Buffer words = Buffer(codebook.words), given = Buffer(source), result = Buffer(target, writable=True)
    cdef Book book = open_book(type_id, Buffer(codebook.levels), words)
    cdef Py_ssize_t blocks = given.count(book.format.nbytes)
    cdef uint8_t* values = result.exactly(4 * blocks * GRID_SIZE)
    with nogil:
        decode_tiles(given.data, values, blocks, GRID_SIZE, book.format.nbytes, decode_grid_tile, &book)
