/* Small helpers that every other file uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "../kt.h"

/* For functions whose constant arguments must be folded: the templates of C. */
#define INLINE static inline __attribute__((always_inline))

/* Accumulator arrays live in registers only once their loops are unrolled. */
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

enum { CACHE_LINE = 64 };

INLINE size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
INLINE size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
INLINE size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }
INLINE size_t round_up(size_t a, size_t b) { return divide_up(a, b) * b; }

INLINE bool is_size(int64_t value) { return value >= 1 && value <= KT_MAX_SIZE; }

typedef struct {
    size_t first, end;
} Range;

/* Part `index` of `whole` cut into `parts` nearly equal parts. */
INLINE Range share(Range whole, size_t index, size_t parts) {
    size_t length = whole.end - whole.first;
    return (Range){whole.first + length * index / parts,
                   whole.first + length * (index + 1) / parts};
}

/* Rounds to nearest even, and keeps a NaN a NaN. */
INLINE uint16_t float_to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (value != value) return 0x7FC0;
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}
