/* The operations of simd_portable.h with AVX-512 F, BW, DQ and VL, and two more
 * for CPUs with AVX-512 BF16. */
#pragma once

#define DENSE_ROWS 12
#define Q4_ROWS 6

/* Tests name a header that stands in for the instructions. */
#ifdef KT_EMULATION
#include KT_EMULATION
#else
#include "x86.h"
#endif

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Floats add_product(Floats sum, Floats a, Floats b) { return vfmadd231ps(sum, a, b); }
INLINE Floats maximum(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats to_floats(Ints v) { return _mm512_cvtepi32_ps((__m512i)v); }

INLINE __m256i low_half(Words v) { return _mm512_castsi512_si256((__m512i)v); }
INLINE __m256i high_half(Words v) { return _mm512_extracti64x4_epi64((__m512i)v, 1); }

INLINE float sum_lanes(Floats v) {
    __m256 eight = (__m256)low_half((Words)v) + (__m256)high_half((Words)v);
    __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE float max_lanes(Floats v) {
    __m256 eight = _mm256_max_ps((__m256)low_half((Words)v), (__m256)high_half((Words)v));
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

INLINE PanelRow widen_halves(Halves h) {
    Floats low = _mm512_cvtph_ps(low_half((Words)h)), high = _mm512_cvtph_ps(high_half((Words)h));
    return (PanelRow){{low, high}};
}

INLINE void store_bytes(int8_t *to, Ints v) {
    _mm_storeu_si128((__m128i *)to, _mm512_cvtsepi32_epi8((__m512i)v));
}

INLINE Ints dot_bytes(Ints sum, Words nibbles, Words bytes, bool vnni) {
#if MAY_USE_VNNI
    if (vnni) return vpdpbusd(sum, nibbles, bytes);
#endif
    (void)vnni;
    return vpaddw(sum, (Ints)_mm512_maddubs_epi16((__m512i)nibbles, (__m512i)bytes));
}

INLINE Floats finish_bytes(Ints sum, bool vnni) {
    return to_floats(vnni ? sum : (Ints)_mm512_madd_epi16((__m512i)sum, _mm512_set1_epi16(1)));
}
