# The signatures stand once, in the protocol by which the package calls whichever module it has chosen.
from ..isa import Kernels

_module: Kernels

FloatConverter = _module.FloatConverter
BlockQuantizer = _module.BlockQuantizer
GridQuantizer = _module.GridQuantizer
ByteDecoder = _module.ByteDecoder
widen = _module.widen
decode = _module.decode
decode_grid = _module.decode_grid
repack = _module.repack
round_with_feedback = _module.round_with_feedback
