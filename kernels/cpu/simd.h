/* The vector layer. The kernels are written once, in GNU C vectors of LANES
 * floats; a level supplies the few operations that those cannot express. */
#pragma once

#include "base.h"

#if defined(KT_LEVEL_AMX)
#define LEVEL_NAME "amx"
#define LANES 16
#elif defined(KT_LEVEL_AVX512)
#define LEVEL_NAME "avx512"
#define LANES 16
#elif defined(KT_LEVEL_AVX2)
#define LEVEL_NAME "avx2"
#define LANES 8
#else
#define LEVEL_NAME "portable"
#define LANES 4
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef int16_t Shorts __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(4 * LANES)));

/* One value for each column of a weight panel. */
typedef struct {
    Floats part[2];
} PanelRow;

enum { VECTOR_BYTES = 4 * LANES, PANEL = 2 * LANES };

INLINE Words load_words(const void *from) {
    Words value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE Floats load(const float *from) { return (Floats)load_words(from); }
INLINE void store(float *to, Floats value) { memcpy(to, &value, sizeof value); }
INLINE Floats splat(float value) { return value - (Floats){0}; }

INLINE Words splat_word(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return word + (Words){0};
}

#if LANES == 16
#include "simd_avx512.h"
#elif LANES == 8
#include "simd_avx2.h"
#else
#include "simd_portable.h"
#endif

/* Adding this leaves the nearest integer in a float's low bits. */
#define ROUNDER 12582912.0f
#define LOG2_E 1.44269504f

/* 2^x to 2 parts in 10^7, for x up to 127. It is 0 from -127 down, and NaN for NaN. */
INLINE Floats power_of_two(Floats x) {
    x = maximum(splat(-127.0f), x);
    Floats rounded = x + ROUNDER;
    Floats fraction = x - (rounded - ROUNDER);
    Floats series = splat(1.32764719e-3f);
    series = multiply_add(series, fraction, splat(9.67554133e-3f));
    series = multiply_add(series, fraction, splat(5.55071327e-2f));
    series = multiply_add(series, fraction, splat(2.40221197e-1f));
    series = multiply_add(series, fraction, splat(6.93146967e-1f));
    series = multiply_add(series, fraction, splat(1.00000007f));
    return series * (Floats)(((Words)rounded + 127) << 23);
}

INLINE Floats silu(Floats x) {
    Floats exponent = -maximum(splat(-126.0f), x * LOG2_E);
    return x / (1.0f + power_of_two(exponent));
}
