// Causal grouped-query attention over a KV cache: what decode and prefill share.
//
// Both use online softmax in base 2: a running maximum, a running sum and a running output that
// are rescaled whenever the maximum grows. The host pads heads with zeros to 64 or 128.
// src/cuda/abi.rs mirrors the argument structure.
#pragma once

#include "numbers.cuh"

// Stands for minus infinity, but leaves no NaN when subtracted from itself.
constexpr float NO_SCORE = -1e30f;

struct Attention {
  const u8* queries;  // [token][head][size] in BF16
  const u8* keys;     // [position][KV head][size] in BF16, the new tokens' included
  const u8* values;   // as keys
  float* output;      // [token][head][size]
  float* partials;    // decode only: [token][head][split][size + 2]
  int tokens;
  int past;  // positions that come before the first token
  int heads;
  int kv_heads;
  int size;
  int splits;      // decode only
  int split_keys;  // decode only: positions in each split
  float scale;     // of the scores

  // Offsets in bytes.
  KT_INLINE size_t query_offset(int token, int head) const {
    return (size_t(token) * heads + head) * size * Bf16::BYTES;
  }

  KT_INLINE size_t cache_offset(int position, int kv_head) const {
    return (size_t(position) * kv_heads + kv_head) * size * Bf16::BYTES;
  }

  // One split's unnormalised output, followed by its maximum and its sum.
  KT_INLINE float* partial(int token, int head, int split) const {
    return partials + ((size_t(token) * heads + head) * splits + split) * (size + 2);
  }
};
