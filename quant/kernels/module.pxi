# One kernel module: every source file, and the functions that Python calls. `isa.Kernels` gives their types.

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
include "feedback.pxi"
include "grids.pxi"
include "scaled.pxi"


def convert(source, int source_kind, target, int target_kind):
    """Converts between F32, F16 and BF16. Returns the greatest magnitude in `source`, or NaN if it holds one."""
    cdef Buffer given = Buffer(source), result = Buffer(target, writable=True)
    cdef Py_ssize_t count = given.count(float_bytes(source_kind))
    cdef uint8_t* converted = result.exactly(count * float_bytes(target_kind))
    cdef float peak
    with nogil:
        peak = convert_floats(given.data, source_kind, converted, target_kind, count)
    return peak


def encode(source, int kind, Py_ssize_t columns, importance, target, int type_id, int search):
    """Encodes rows of F32, F16 or BF16 as blocks. Returns the first row that cannot be stored, or -1."""
    cdef const Format* format = format_of(type_id)
    cdef Buffer given = Buffer(source), result = Buffer(target, writable=True)
    cdef Buffer weights = None if importance is None else Buffer(importance)
    cdef Job job = make_job(given, kind, columns, weights, result, format.size, format.nbytes)
    cdef Buffer variances = Buffer(bytearray(4 * job.rows), writable=True)
    cdef Py_ssize_t refused
    if not REFERENCE <= search <= BEST:
        raise ValueError(f"no search {search}")
    with nogil:
        refused = encode_blocks(job, type_id, search, <float*>variances.data)
    return refused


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
