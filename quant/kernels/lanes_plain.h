/* One lane of standard C, for any compiler and any little-endian CPU. */
#define LANES 1
typedef float vf;
typedef int32_t vi;
typedef int32_t vm;

LANEWISE vf splat(float v) { return v; }
LANEWISE vi splat_int(int32_t v) { return v; }
LANEWISE vm less(vf a, vf b) { return -(a < b); }
LANEWISE vm equal(vf a, vf b) { return -(a == b); }
LANEWISE int lanes_set(vm m) { return m & 1; }
LANEWISE vf select_float(vm m, vf a, vf b) { return m ? a : b; }
LANEWISE vf minimum(vf a, vf b) { return a < b ? a : b; }
LANEWISE vf maximum(vf a, vf b) { return a > b ? a : b; }
LANEWISE vi maximum_int(vi a, vi b) { return a > b ? a : b; }
LANEWISE vf root(vf v) { return sqrtf(v); }
LANEWISE vf nearest(vf v) { vf biased = v + ROUNDING_BIAS; return biased - ROUNDING_BIAS; }
LANEWISE vi to_int(vf v) { return (vi)v; }
LANEWISE vf to_float(vi v) { return (vf)v; }
LANEWISE vf lookup(const float *table, vi index) { return table[index]; }
LANEWISE vi load_shorts(const uint8_t *from) { return from[0] | from[1] << 8; }
LANEWISE void store_shorts(uint8_t *to, vi v) { to[0] = (uint8_t)v; to[1] = (uint8_t)(v >> 8); }
LANEWISE void transpose(vi *square) { (void)square; }
