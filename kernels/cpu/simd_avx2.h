/* The operations of simd_portable.h with AVX2, FMA and F16C. */
#pragma once

#include <immintrin.h>

#define DENSE_ROWS 6
#define Q4_ROWS 4
#define MAY_USE_VNNI 0
#define MAY_USE_BF16 0

static uint32_t cpu_extensions(void) { return 0; }

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats to_floats(Ints v) { return _mm256_cvtepi32_ps((__m256i)v); }

INLINE Floats add_product(Floats sum, Floats a, Floats b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

INLINE float sum_lanes(Floats v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE float max_lanes(Floats v) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

INLINE PanelRow widen_halves(Halves h) {
    Floats low = _mm256_cvtph_ps(_mm256_castsi256_si128((__m256i)h));
    Floats high = _mm256_cvtph_ps(_mm256_extracti128_si256((__m256i)h, 1));
    return (PanelRow){{low, high}};
}

INLINE void store_bytes(int8_t *to, Ints v) {
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v),
                                     _mm256_extracti128_si256((__m256i)v, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packs_epi16(shorts, shorts));
}

/* The sums are 16 bits wide: 8 calls * 2 products * 15 * 127 fits. */
INLINE Ints dot_bytes(Ints sum, Words nibbles, Words bytes, bool vnni) {
    (void)vnni;
    __m256i products = _mm256_maddubs_epi16((__m256i)nibbles, (__m256i)bytes);
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(products));
    return sum;
}

INLINE Floats finish_bytes(Ints sum, bool vnni) {
    (void)vnni;
    return to_floats((Ints)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1)));
}
