/* Sixteen lanes: AVX-512 F, BW, DQ and VL. */
#include <immintrin.h>

#define LANES 16
#define HARDWARE_HALVES
#define FUSED_PRODUCTS
typedef float vf __attribute__((vector_size(64)));
typedef int32_t vi __attribute__((vector_size(64)));
typedef __mmask16 vm;

LANEWISE vf splat(float v) { return _mm512_set1_ps(v); }
LANEWISE vi splat_int(int32_t v) { return (vi)_mm512_set1_epi32(v); }
LANEWISE vm less(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
LANEWISE vm equal(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
LANEWISE int lanes_set(vm m) { return m; }
LANEWISE vf select_float(vm m, vf a, vf b) { return _mm512_mask_blend_ps(m, b, a); }
LANEWISE vf minimum(vf a, vf b) { return _mm512_min_ps(a, b); }
LANEWISE vf maximum(vf a, vf b) { return _mm512_max_ps(a, b); }
LANEWISE vi maximum_int(vi a, vi b) { return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b); }
LANEWISE vf add_product(vf sum, vf a, vf b) { return _mm512_fmadd_ps(a, b, sum); }
LANEWISE vf root(vf v) { return _mm512_sqrt_ps(v); }
LANEWISE vf nearest(vf v) { return _mm512_roundscale_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
LANEWISE vi to_int(vf v) { return (vi)_mm512_cvttps_epi32(v); }
LANEWISE vf to_float(vi v) { return _mm512_cvtepi32_ps((__m512i)v); }
LANEWISE vf lookup(const float *table, vi index) { return _mm512_permutexvar_ps((__m512i)index, _mm512_loadu_ps(table)); }
LANEWISE vf from_half(vi halves) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves)); }
LANEWISE vi to_half(vf v) { return (vi)_mm512_cvtepu16_epi32(_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }
LANEWISE vi load_shorts(const uint8_t *from) { return (vi)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from)); }
LANEWISE void store_shorts(uint8_t *to, vi v) { _mm256_storeu_si256((__m256i *)to, _mm512_cvtepi32_epi16((__m512i)v)); }

LANEWISE void transpose(vi *square) {
    __m512i pairs[16], quads[16], octets[16];
    for (int i = 0; i < 16; i += 2) {
        pairs[i] = _mm512_unpacklo_epi32((__m512i)square[i], (__m512i)square[i + 1]);
        pairs[i + 1] = _mm512_unpackhi_epi32((__m512i)square[i], (__m512i)square[i + 1]);
    }
    for (int i = 0; i < 16; i += 4)
        for (int j = 0; j < 2; j++) {
            quads[i + 2 * j] = _mm512_unpacklo_epi64(pairs[i + j], pairs[i + j + 2]);
            quads[i + 2 * j + 1] = _mm512_unpackhi_epi64(pairs[i + j], pairs[i + j + 2]);
        }
    for (int i = 0; i < 16; i += 8)
        for (int j = i; j < i + 4; j++) {
            octets[j] = _mm512_shuffle_i32x4(quads[j], quads[j + 4], 0x88);
            octets[j + 4] = _mm512_shuffle_i32x4(quads[j], quads[j + 4], 0xDD);
        }
    for (int i = 0; i < 8; i++) {
        square[i] = (vi)_mm512_shuffle_i32x4(octets[i], octets[i + 8], 0x88);
        square[i + 8] = (vi)_mm512_shuffle_i32x4(octets[i], octets[i + 8], 0xDD);
    }
}
