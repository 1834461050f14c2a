/* The vector operations in plain C, which also defines them for the other levels. */
#pragma once

/* How many tokens' accumulators fit in the registers. */
#define DENSE_ROWS 4
#define Q4_ROWS 2

/* Whether this compiler and level can use each extension at all. */
#define MAY_USE_VNNI 0
#define MAY_USE_BF16 0

static uint32_t cpu_extensions(void) { return 0; }

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

/* The same for inner loops. It stays in order and in the sum's own register: left
 * to itself, GCC moves sums about until they spill. */
INLINE Floats add_product(Floats sum, Floats a, Floats b) { return a * b + sum; }

/* Gives b where either is NaN. */
INLINE Floats maximum(Floats a, Floats b) {
    Ints greater = a > b;
    return (Floats)((greater & (Ints)a) | (~greater & (Ints)b));
}

INLINE float sum_lanes(Floats v) { return (v[0] + v[2]) + (v[1] + v[3]); }

INLINE float max_lanes(Floats v) {
    v = maximum(v, (Floats){v[2], v[3], v[0], v[1]});
    return v[0] > v[1] ? v[0] : v[1];
}

INLINE Floats to_floats(Ints v) {
    return (Floats){(float)v[0], (float)v[1], (float)v[2], (float)v[3]};
}

/* IEEE half precision, one in the low bits of each lane, to floats. */
INLINE Floats widen_half_lanes(Words half) {
    Words exponent = half & 0x7C00;
    Words subnormal = (Words)(exponent == 0);
    Words special = (Words)(exponent == 0x7C00) & 0x7F800000;
    Words normal = (((half & 0x7FFF) << 13) + ((127 - 15) << 23)) | special;
    Words tiny = (Words)(to_floats((Ints)(half & 0x3FF)) * 0x1p-24f);
    return (Floats)((subnormal & tiny) | (~subnormal & normal) | (half & 0x8000) << 16);
}

INLINE PanelRow widen_halves(Halves h) {
    return (PanelRow){{widen_half_lanes((Words){h[0], h[1], h[2], h[3]}),
                       widen_half_lanes((Words){h[4], h[5], h[6], h[7]})}};
}

/* Stores each lane, which is within -127..127, as one byte. */
INLINE void store_bytes(int8_t *to, Ints v) {
    for (int lane = 0; lane < LANES; lane++) to[lane] = (int8_t)v[lane];
}

/* Adds each lane's four products of a nibble and a signed byte to a running sum,
 * whose form is the level's own. At most eight calls precede `finish_bytes`. */
INLINE Ints dot_bytes(Ints sum, Words nibbles, Words bytes, bool vnni) {
    (void)vnni;
    Shorts even = (Shorts)((Halves)nibbles & 0xFF) * ((Shorts)((Halves)bytes << 8) >> 8);
    Shorts odd = (Shorts)((Halves)nibbles >> 8) * ((Shorts)bytes >> 8);
    return (Ints)((Shorts)sum + even + odd);
}

INLINE Floats finish_bytes(Ints sum, bool vnni) {
    (void)vnni;
    return to_floats(((Ints)((Words)sum << 16) >> 16) + (sum >> 16));
}
