# One kernel module: every source file, and the functions that Python calls beside the coders.
# `isa.Kernels` gives their types.

include "lanes.pxi"
include "floats.pxi"
include "tiles.pxi"
include "buffers.pxi"
include "fields.pxi"
include "layouts.pxi"
include "reference_searches.pxi"
include "reference.pxi"
include "formats.pxi"
include "candidates.pxi"
include "fit.pxi"
include "budgets.pxi"
include "blocks.pxi"
include "coders.pxi"
include "feedback.pxi"
include "grids.pxi"
include "scaled.pxi"


def widen(source, int kind, target):
    """From F32, F16 or BF16 to float32, NaN and infinity included."""
    cdef Buffer given = Buffer(source), result = Buffer(target, writable=True)
    cdef Py_ssize_t count = given.count(float_bytes(kind))
    cdef uint8_t* values = result.exactly(4 * count)
    with nogil:
        convert_floats(given.data, kind, values, F32, count)


def decode(source, int type_id, target):
    """Decodes blocks to float32."""
    cdef const Format* format = format_of(type_id)
    cdef Buffer given = Buffer(source), result = Buffer(target, writable=True)
    cdef Py_ssize_t blocks = given.count(format.nbytes)
    cdef uint8_t* values = result.exactly(4 * blocks * format.size)
    with nogil:
        decode_tiles(given.data, values, blocks, format.size, format.nbytes, decode_tile, format)


def repack(blocks, int type_id, records, bint packing):
    """Turns records of fields into blocks if `packing`, and otherwise blocks into records."""
    cdef const Format* format = format_of(type_id)
    cdef Buffer packed = Buffer(blocks, writable=packing), unpacked = Buffer(records, writable=not packing)
    cdef Py_ssize_t count = packed.count(format.nbytes)
    cdef uint8_t* fields = unpacked.exactly(count * record_bytes(format))
    with nogil:
        repack_tiles(format, packed.data, fields, count, packing)
