// Routed SwiGLU experts: what decode and prefill share.
//
// A *row* is one token on its way through one expert. The host sorts the rows by expert and cuts
// them into groups. Each group is projected twice (gate and up, then down), and each token's rows
// are then summed in a fixed order, so results are repeatable.
//
// The host pads `width` and `depth` with zeros to a multiple of 16, so every row of every matrix
// starts on a chunk. src/cuda/abi.rs mirrors the argument structures.
#pragma once

#include "numbers.cuh"

// Consecutive rows that go through the same expert.
struct Group {
  int expert;
  int first_row;
  int rows;
};

struct Projection {
  const Group* groups;         // one to each blockIdx.x
  const int* tokens;           // [row]: the token of each row
  const u8* input;             // [token or row][depth]
  const float* input_scales;   // [token or row][depth block], for FP8 input
  const u8* weights;           // [expert][matrix][width][depth]
  const float* weight_scales;  // [expert][matrix][width block][depth block], for FP8 weights
  void* output;                // [row][width]
  int width;
  int depth;
};

// The two projections differ in where a row's input is, and in what becomes of its sums.
// `store` is given the sums of two neighbouring columns for each matrix.
struct GateUp {
  static constexpr int MATRICES = 2;

  static KT_INLINE int input_row(const Projection& p, int row) { return p.tokens[row]; }

  static KT_INLINE float swiglu(float gate, float up) {
    return __fdividef(gate, 1.0f + fast_exp2(-gate * LOG2_E)) * up;
  }

  static KT_INLINE void store(const Projection& p, int row, int column, const float (&sums)[2][2]) {
    static_cast<u32*>(p.output)[(size_t(row) * p.width + column) / 2] =
        pack_bf16(swiglu(sums[0][0], sums[1][0]), swiglu(sums[0][1], sums[1][1]));
  }
};

struct Down {
  static constexpr int MATRICES = 1;

  static KT_INLINE int input_row(const Projection&, int row) { return row; }

  static KT_INLINE void store(const Projection& p, int row, int column, const float (&sums)[1][2]) {
    static_cast<float2*>(p.output)[(size_t(row) * p.width + column) / 2] = {sums[0][0], sums[0][1]};
  }
};

// The weights and scales of one expert.
template <class Step, class Weight>
struct Expert {
  const Projection& p;
  int index;

  // Where the weights that make one output column start, in bytes.
  KT_INLINE size_t offset(int matrix, int column) const {
    return (size_t(index * Step::MATRICES + matrix) * p.width + column) * p.depth * Weight::BYTES;
  }

  KT_INLINE float scale(int matrix, int column, int k) const {
    if (!Weight::SCALED) return 1.0f;
    const int block_row =
        (index * Step::MATRICES + matrix) * divide_up(p.width, SCALE_BLOCK) + column / SCALE_BLOCK;
    return p.weight_scales[block_row * divide_up(p.depth, SCALE_BLOCK) + k / SCALE_BLOCK];
  }
};

struct Combination {
  const int* rows;       // [token][choice]: its row, or -1 for an expert that is not on this GPU
  const float* weights;  // [token][choice]
  const float* input;    // [row][width]
  float* output;         // [token][width]
  int width;
  int choices;
};

// Grid: tokens by ceil(width / THREADS).
KT_INLINE void moe_combine(const Combination& c) {
  const int token = blockIdx.x;
  const int column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= c.width) return;

  float sum = 0.0f;
  for (int slot = token * c.choices; slot < (token + 1) * c.choices; ++slot) {
    const int row = c.rows[slot];
    if (row >= 0) sum += c.weights[slot] * c.input[size_t(row) * c.width + column];
  }
  c.output[size_t(token) * c.width + column] = sum;
}
