/* Eight lanes: AVX2, FMA and F16C. */
#include <immintrin.h>

#define LANES 8
#define HARDWARE_HALVES
#define FUSED_PRODUCTS
typedef float vf __attribute__((vector_size(32)));
typedef int32_t vi __attribute__((vector_size(32)));
typedef vi vm;

LANEWISE vf splat(float v) { return _mm256_set1_ps(v); }
LANEWISE vi splat_int(int32_t v) { return (vi)_mm256_set1_epi32(v); }
LANEWISE vm less(vf a, vf b) { return (vm)_mm256_cmp_ps(a, b, _CMP_LT_OQ); }
LANEWISE vm equal(vf a, vf b) { return (vm)_mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
LANEWISE int lanes_set(vm m) { return _mm256_movemask_ps((vf)m); }
LANEWISE vf select_float(vm m, vf a, vf b) { return _mm256_blendv_ps(b, a, (vf)m); }
LANEWISE vf minimum(vf a, vf b) { return _mm256_min_ps(a, b); }
LANEWISE vf maximum(vf a, vf b) { return _mm256_max_ps(a, b); }
LANEWISE vi maximum_int(vi a, vi b) { return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b); }
LANEWISE vf add_product(vf sum, vf a, vf b) { return _mm256_fmadd_ps(a, b, sum); }
LANEWISE vf root(vf v) { return _mm256_sqrt_ps(v); }
LANEWISE vf nearest(vf v) { return _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
LANEWISE vi to_int(vf v) { return (vi)_mm256_cvttps_epi32(v); }
LANEWISE vf to_float(vi v) { return _mm256_cvtepi32_ps((__m256i)v); }

LANEWISE __m128i low_shorts(vi v) {
    __m256i low = (__m256i)(v & 0xFFFF);
    return _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
}

LANEWISE vf from_half(vi halves) { return _mm256_cvtph_ps(low_shorts(halves)); }
LANEWISE vi to_half(vf v) { return (vi)_mm256_cvtepu16_epi32(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }
LANEWISE vi load_shorts(const uint8_t *from) { return (vi)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from)); }
LANEWISE void store_shorts(uint8_t *to, vi v) { _mm_storeu_si128((__m128i *)to, low_shorts(v)); }

LANEWISE vf lookup(const float *table, vi index) {
    vf low = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)index);
    vf high = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + 8), (__m256i)index);
    return select_float(index << 28, high, low);
}

LANEWISE void transpose(vi *square) {
    __m256i pairs[8], quads[8];
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_epi32((__m256i)square[i], (__m256i)square[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi32((__m256i)square[i], (__m256i)square[i + 1]);
    }
    for (int i = 0; i < 8; i += 4)
        for (int j = 0; j < 2; j++) {
            quads[i + 2 * j] = _mm256_unpacklo_epi64(pairs[i + j], pairs[i + j + 2]);
            quads[i + 2 * j + 1] = _mm256_unpackhi_epi64(pairs[i + j], pairs[i + j + 2]);
        }
    for (int i = 0; i < 4; i++) {
        square[i] = (vi)_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x20);
        square[i + 4] = (vi)_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x31);
    }
}
