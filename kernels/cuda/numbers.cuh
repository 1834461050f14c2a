// The number formats: BF16, and FP8 (E4M3) with one scale to a block of 128 by 128.
// In a packed word, the element with the lower index has the lower bits.
#pragma once

#include "ptx.cuh"

constexpr float LOG2_E = 1.44269504f;
constexpr int SCALE_BLOCK = 128;
constexpr float FP8_MAX = 448.0f;

// Rounds to nearest, ties to even, and keeps NaN.
KT_INLINE u32 pack_bf16(float low, float high) {
#if KT_BF16_MMA
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto round = [](float value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}

struct Bf16 {
  static constexpr int BYTES = 2;
  static constexpr bool SCALED = false;
  // What `unpack`'s values must be multiplied by.
  static constexpr float UNIT = 1.0f;

  static KT_INLINE void unpack(const Chunk& chunk, float* values) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[2 * i] = __uint_as_float(chunk.words[i] << 16);
      values[2 * i + 1] = __uint_as_float(chunk.words[i] & 0xffff0000u);
    }
  }
};

// Before SM89 no instruction reads FP8. Its bits, moved into the same fields of a wider format,
// give the exact value times a power of two, subnormals included. The two NaN codes read as 480.
struct Fp8 {
  static constexpr int BYTES = 1;
  static constexpr bool SCALED = true;
  static constexpr float UNIT = 256.0f;

  // Bytes 0 and 1 of `word`, or 2 and 3, with SHIFT more exponent bits in each half of the result.
  template <int SHIFT>
  static KT_INLINE u32 spread(u32 word, bool upper) {
    const u32 pair = __byte_perm(word, 0, upper ? 0x3424 : 0x1404);
    return (pair & 0x80008000u) | (pair & 0x7f007f00u) >> SHIFT;
  }

  static KT_INLINE float from_f16(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }

  static KT_INLINE void unpack(const Chunk& chunk, float* values) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const u32 halves = spread<1>(chunk.words[i / 2], i % 2);
      values[2 * i] = from_f16(u16(halves));
      values[2 * i + 1] = from_f16(u16(halves >> 16));
    }
  }

#if KT_BF16_MMA
  // Two FP8 values as two BF16 values, exactly.
  static KT_INLINE u32 widen(u16 pair) {
    constexpr u32 TWO_TO_THE_120 = 0x7b807b80u, MINUS_ZERO = 0x80008000u;
    u32 wide;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(wide)
        : "r"(spread<4>(pair, false)), "r"(TWO_TO_THE_120), "r"(MINUS_ZERO));
    return wide;
  }
#endif

#if KT_FP8_MMA
  static KT_INLINE u32 pack(float low, float high) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
  }
#endif
};
