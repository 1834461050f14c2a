// Attention for many tokens, on tensor cores.
//
// A block takes 64 tokens of one head, 16 to a warp, through the cache in steps of 64 positions.
// Scores never leave the registers: the sums of one mma are laid out as the `a` operand of the
// next. Values are copied while the scores are made, and the next keys while the values are used.
#pragma once

#include "attention.cuh"
#include "tile.cuh"

constexpr int PREFILL_TOKENS = 16 * WARPS;
constexpr int PREFILL_POSITIONS = 64;

// A lane holds parts of two tokens, eight apart; `half` says which.
template <int SIZE>
struct AttentionWarp {
  static constexpr int CHUNKS = SIZE * Bf16::BYTES / CHUNK_BYTES;
  static constexpr int SCORE_TILES = PREFILL_POSITIONS / 8;
  using CacheTile = Tile<PREFILL_POSITIONS, CHUNKS>;
  using Scores = float[SCORE_TILES][4];

  const Attention& a;
  const int head;
  const int upper_token;
  u32 queries[CHUNKS / 2][4];
  float largest[2] = {NO_SCORE, NO_SCORE};
  float sum[2] = {};  // of this lane's columns only
  float output[CHUNKS][4] = {};

  KT_INLINE AttentionWarp(const Attention& a, int first_token, int head)
      : a(a), head(head), upper_token(first_token + 16 * warp_index() + lane_index() / 4) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32* words = reinterpret_cast<const u32*>(a.queries + a.query_offset(token(half), head));
#pragma unroll
      for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        queries[chunk / 2][chunk % 2 * 2 + half] = words[4 * chunk + lane_index() % 4];
      }
    }
  }

  // Tokens past the end repeat the last one, and are never stored.
  KT_INLINE int token(int half) const { return min(upper_token + 8 * half, a.tokens - 1); }

  KT_INLINE void score(Scores& scores, CacheTile& keys) const {
#pragma unroll
    for (int n = 0; n < SCORE_TILES; ++n) {
#pragma unroll
      for (int chunk = 0; chunk < CHUNKS; chunk += 4) {
        u32 b[4];
        keys.load_b(b, 8 * n, chunk);
        mma_bf16(scores[n], queries[chunk / 2], b[0], b[1]);
        mma_bf16(scores[n], queries[chunk / 2 + 1], b[2], b[3]);
      }
    }
  }

  // Turns scores into weights. Every token sees position 0, so from the first step on `largest` is
  // a real score, and masked positions get a weight of exactly zero.
  KT_INLINE void soften(Scores& scores, int first_position) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int last_seen = a.past + token(half) - first_position - lane_index() % 4 * 2;
      float next = largest[half];
#pragma unroll
      for (int i = 0; i < 2 * SCORE_TILES; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = i / 2 * 8 + i % 2 <= last_seen ? score * (a.scale * LOG2_E) : NO_SCORE;
        next = fmaxf(next, score);
      }
      next = max_across<4>(next);

      const float shrink = fast_exp2(largest[half] - next);
      largest[half] = next;
      sum[half] *= shrink;
#pragma unroll
      for (int i = 0; i < 2 * CHUNKS; ++i) output[i / 2][2 * half + i % 2] *= shrink;
#pragma unroll
      for (int i = 0; i < 2 * SCORE_TILES; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = fast_exp2(score - next);
        sum[half] += score;
      }
    }
  }

  KT_INLINE void gather(const Scores& weights, CacheTile& values) {
#pragma unroll
    for (int n = 0; n < SCORE_TILES; n += 2) {
      u32 packed[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* pair = &weights[n + i / 2][i % 2 * 2];
        packed[i] = pack_bf16(pair[0], pair[1]);
      }
#pragma unroll
      for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
        u32 b[4];
        values.load_b_transposed(b, 8 * n, chunk);
        mma_bf16(output[chunk], packed, b[0], b[1]);
        mma_bf16(output[chunk + 1], packed, b[2], b[3]);
      }
    }
  }

  KT_INLINE void store() const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float inverse = 1.0f / sum_across<4>(sum[half]);
      if (upper_token + 8 * half >= a.tokens) continue;
      float2* pairs = reinterpret_cast<float2*>(a.output + (size_t(token(half)) * a.heads + head) * SIZE);
#pragma unroll
      for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        const float* pair = &output[chunk][2 * half];
        pairs[4 * chunk + lane_index() % 4] = {pair[0] * inverse, pair[1] * inverse};
      }
    }
  }
};

// Grid: ceil(tokens / PREFILL_TOKENS) by heads.
template <int SIZE>
KT_INLINE void attention_prefill(const Attention& a) {
  using Warp = AttentionWarp<SIZE>;
  using CacheTile = typename Warp::CacheTile;
  __shared__ CacheTile keys, values;

  // The last tokens have the most work, so their blocks start first.
  const int first_token = (gridDim.x - 1 - blockIdx.x) * PREFILL_TOKENS;
  const int kv_head = blockIdx.y / (a.heads / a.kv_heads);
  const int end = a.past + min(first_token + PREFILL_TOKENS, a.tokens);
  // Past `end` the cache may hold anything, and a weight of zero would not cancel a NaN.
  const auto start_loading = [&](CacheTile& tile, const u8* cache, int start) {
#pragma unroll
    for (int pass = 0; pass < CacheTile::PASSES; ++pass) {
      const int position = start + CacheTile::own_row(pass);
      tile.fill(pass, cache, a.cache_offset(position, kv_head), position < end);
    }
  };

  start_loading(keys, a.keys, 0);
  Warp warp(a, first_token, blockIdx.y);
#pragma unroll 1
  for (int start = 0; start < end; start += PREFILL_POSITIONS) {
    // Each barrier also says that every warp is done with the tile about to be overwritten.
    finish_copies();
    start_loading(values, a.values, start);
    typename Warp::Scores scores = {};
    warp.score(scores, keys);
    warp.soften(scores, start);

    finish_copies();
    const int next = start + PREFILL_POSITIONS;
    if (next < end) start_loading(keys, a.keys, next);
    warp.gather(scores, values);
  }
  warp.store();
}
