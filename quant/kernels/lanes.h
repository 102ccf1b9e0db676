/* Vectors of LANES floats (vf), 32-bit integers (vi) and truth values (vm), at the target's native width.
 *
 * Arithmetic uses C's operators; everything else is a function here, described in lanes.pxi. Each gives the same
 * bits on every target, which is why there is no approximate reciprocal, and only exact products are fused.
 */
#ifndef GGUFSMITH_LANES_H
#define GGUFSMITH_LANES_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__)
#define LANEWISE static inline __attribute__((always_inline, unused))
#else
#define LANEWISE static __inline
#endif

/* Adding 1.5 * 2^23 leaves no bits for a fraction, so the addition itself rounds. */
#define ROUNDING_BIAS 12582912.0f

#if defined(GGUFSMITH_PLAIN_C) || !defined(__GNUC__)
#include "lanes_plain.h"
#elif defined(GGUFSMITH_AVX512)
#include "lanes_avx512.h"
#elif defined(GGUFSMITH_AVX2)
#include "lanes_avx2.h"
#elif defined(__SSE2__)
#include "lanes_sse2.h"
#elif defined(__aarch64__)
#include "lanes_neon.h"
#else
#include "lanes_plain.h"
#endif

#ifndef FUSED_PRODUCTS
LANEWISE vf add_product(vf sum, vf a, vf b) { return sum + a * b; }
#endif

/* By address, since it may lie past the end of an array. */
#if defined(__GNUC__)
LANEWISE void prefetch(const uint8_t *from, size_t ahead) { __builtin_prefetch((void *)((uintptr_t)from + ahead), 0, 2); }
#else
LANEWISE void prefetch(const uint8_t *from, size_t ahead) { (void)from, (void)ahead; }
#endif

LANEWISE vi load_words(const uint8_t *from) { vi v; memcpy(&v, from, sizeof v); return v; }
LANEWISE void store_words(uint8_t *to, vi v) { memcpy(to, &v, sizeof v); }
LANEWISE vf load_floats(const float *from) { vf v; memcpy(&v, from, sizeof v); return v; }
LANEWISE vi bits_of(vf v) { vi bits; memcpy(&bits, &v, sizeof v); return bits; }
LANEWISE vf from_bits(vi bits) { vf v; memcpy(&v, &bits, sizeof v); return v; }
LANEWISE int32_t lane_of(vi v, int lane) { int32_t all[LANES]; memcpy(all, &v, sizeof v); return all[lane]; }
LANEWISE vf magnitude(vf v) { return from_bits(bits_of(v) & 0x7FFFFFFF); }
LANEWISE vi select_int(vm m, vi a, vi b) { return bits_of(select_float(m, from_bits(a), from_bits(b))); }

#include "halves.h"

#endif
