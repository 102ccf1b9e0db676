"""The kernels for SSE2, NEON or plain C: whatever every CPU of the platform has."""

include "module.pxi"
