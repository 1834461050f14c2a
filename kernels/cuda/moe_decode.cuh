// Experts for a few tokens, bound by memory bandwidth: each weight is read once, in 16-byte loads
// that a warp makes side by side. With no tensor cores in it, this is also SM75's prefill.
#pragma once

#include "moe.cuh"

// Weight rows that a warp streams at once. They share each load of the input.
constexpr int DECODE_STREAMS = 4;

// Grid: groups of one row, by width / (WARPS * DECODE_STREAMS / MATRICES).
template <class Step, class Weight>
KT_INLINE void moe_decode(const Projection& p) {
  constexpr int COLUMNS = DECODE_STREAMS / Step::MATRICES;
  constexpr int SPAN = CHUNK_BYTES / Weight::BYTES;
  constexpr int INPUT_SPAN = CHUNK_BYTES / Bf16::BYTES;

  const Group group = p.groups[blockIdx.x];
  const Expert<Step, Weight> expert{p, group.expert};
  const int first_column = (blockIdx.y * WARPS + warp_index()) * COLUMNS;
  const u8* input = p.input + size_t(Step::input_row(p, group.first_row)) * p.depth * Bf16::BYTES;

  float sums[Step::MATRICES][COLUMNS] = {};
#pragma unroll 2
  for (int k = lane_index() * SPAN; k < p.depth; k += WARP * SPAN) {
    Chunk chunks[DECODE_STREAMS];
#pragma unroll
    for (int i = 0; i < DECODE_STREAMS; ++i) {
      const size_t start = expert.offset(i / COLUMNS, first_column + i % COLUMNS);
      chunks[i] = load_chunk(p.weights + start + k * Weight::BYTES);
    }
    float x[SPAN];
#pragma unroll
    for (int j = 0; j < SPAN; j += INPUT_SPAN) {
      Bf16::unpack(load_chunk(input + (k + j) * Bf16::BYTES), x + j);
    }
#pragma unroll
    for (int i = 0; i < DECODE_STREAMS; ++i) {
      float w[SPAN];
      Weight::unpack(chunks[i], w);
      float dot = 0.0f;
#pragma unroll
      for (int j = 0; j < SPAN; ++j) dot += w[j] * x[j];
      sums[i / COLUMNS][i % COLUMNS] += dot * expert.scale(i / COLUMNS, first_column, k);
    }
  }

#pragma unroll
  for (int column = 0; column < COLUMNS; column += 2) {
    float totals[Step::MATRICES][2];
#pragma unroll
    for (int i = 0; i < 2 * Step::MATRICES; ++i) {
      totals[i / 2][i % 2] = sum_across<WARP>(sums[i / 2][column + i % 2]) * Weight::UNIT;
    }
    if (lane_index() == 0) Step::store(p, group.first_row, first_column + column, totals);
  }
}
