/* Four lanes on any x86-64 CPU. */
#include <emmintrin.h>

#define LANES 4
typedef float vf __attribute__((vector_size(16)));
typedef int32_t vi __attribute__((vector_size(16)));
typedef vi vm;

LANEWISE vf splat(float v) { return _mm_set1_ps(v); }
LANEWISE vi splat_int(int32_t v) { return (vi)_mm_set1_epi32(v); }
LANEWISE vm less(vf a, vf b) { return (vm)_mm_cmplt_ps(a, b); }
LANEWISE vm equal(vf a, vf b) { return (vm)_mm_cmpeq_ps(a, b); }
LANEWISE int lanes_set(vm m) { return _mm_movemask_ps((vf)m); }
LANEWISE vf select_float(vm m, vf a, vf b) { return (vf)((m & (vi)a) | (~m & (vi)b)); }
LANEWISE vf minimum(vf a, vf b) { return _mm_min_ps(a, b); }
LANEWISE vf maximum(vf a, vf b) { return _mm_max_ps(a, b); }
LANEWISE vi maximum_int(vi a, vi b) { return (vi)select_float(a > b, (vf)a, (vf)b); }
LANEWISE vf root(vf v) { return _mm_sqrt_ps(v); }
LANEWISE vf nearest(vf v) { return v + ROUNDING_BIAS - ROUNDING_BIAS; }
LANEWISE vi to_int(vf v) { return (vi)_mm_cvttps_epi32(v); }
LANEWISE vf to_float(vi v) { return _mm_cvtepi32_ps((__m128i)v); }
LANEWISE vf lookup(const float *table, vi i) { return (vf){table[i[0]], table[i[1]], table[i[2]], table[i[3]]}; }

LANEWISE vi load_shorts(const uint8_t *from) {
    return (vi)_mm_unpacklo_epi16(_mm_loadl_epi64((const __m128i *)from), _mm_setzero_si128());
}

LANEWISE void store_shorts(uint8_t *to, vi v) {
    __m128i extended = (__m128i)(v << 16 >> 16);
    _mm_storel_epi64((__m128i *)to, _mm_packs_epi32(extended, extended));
}

LANEWISE void transpose(vi *square) {
    __m128 a = (vf)square[0], b = (vf)square[1], c = (vf)square[2], d = (vf)square[3];
    _MM_TRANSPOSE4_PS(a, b, c, d);
    square[0] = (vi)a, square[1] = (vi)b, square[2] = (vi)c, square[3] = (vi)d;
}
