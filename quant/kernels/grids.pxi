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


@cython.auto_pickle(False)
cdef class GridQuantizer(Quantizer):
    cdef Buffer words, indices, lists
    cdef Book book
    cdef GridSearch search

    def __init__(self, int kind, Py_ssize_t columns, importance, int type_id, codebook, candidates, effort):
        self.words, self.indices, self.lists = Buffer(codebook.words), Buffer(codebook.indices), Buffer(candidates)
        self.book = open_book(type_id, Buffer(codebook.levels), self.words)
        cdef int points = 3 ** 8 if self.book.radix == 3 else 8 ** 4
        self.book.indices = <const int32_t*>self.indices.exactly(4 * points)
        self.book.candidates = <const int32_t*>self.lists.exactly(4 * points * LIST_LENGTH)
        self.search.book = &self.book
        self.search.typical_level, self.search.peak_level = codebook.typical_level, codebook.peak_level
        self.search.depth, self.search.probes, self.search.scales, self.search.ds = effort
        self.prepare(kind, columns, importance, GRID_SIZE, self.book.format.nbytes)

    cdef Py_ssize_t encode(self, Job job) noexcept nogil:
        return encode_tiles(&job, encode_grid_tile, &self.search)


def decode_grid(source, int type_id, codebook, target):
    """Decodes blocks to float32."""
    cdef Buffer words = Buffer(codebook.words), given = Buffer(source), result = Buffer(target, writable=True)
    cdef Book book = open_book(type_id, Buffer(codebook.levels), words)
    cdef Py_ssize_t blocks = given.count(book.format.nbytes)
    cdef uint8_t* values = result.exactly(4 * blocks * GRID_SIZE)
    with nogil:
        decode_tiles(given.data, values, blocks, GRID_SIZE, book.format.nbytes, decode_grid_tile, &book)
