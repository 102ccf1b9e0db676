# The signatures stand once, in the protocol by which the package calls whichever module it has chosen.
from ..isa import Kernels

_module: Kernels

convert = _module.convert
encode = _module.encode
decode = _module.decode
encode_grid = _module.encode_grid
decode_grid = _module.decode_grid
repack = _module.repack
round_with_feedback = _module.round_with_feedback
scale_codes = _module.scale_codes
