/* The two table reads that the IQ types need beyond lanes.h. They are described in grid_formats.pxi. */
#include "lanes.h"

LANEWISE vf lookup_digit(const float *table, vi word) {
#if LANES == 16
    return _mm512_permutexvar_ps((__m512i)word, _mm512_loadu_ps(table));
#elif LANES == 8
    return _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)word);
#else
    return lookup(table, word & 7);
#endif
}

LANEWISE vi gather(const int32_t *table, vi index) {
    int32_t found[LANES];
    for (int lane = 0; lane < LANES; lane++) found[lane] = table[lane_of(index, lane)];
    return load_words((const uint8_t *)found);
}
