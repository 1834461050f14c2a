// Experts for many tokens, on tensor cores.
//
// A block multiplies one group of up to 64 rows by 128 weight rows, 32 to a warp. It walks the
// depth in stages of 128 bytes of input, and copies the next stage while it multiplies this one.
#pragma once

#include "moe.cuh"
#include "tile.cuh"

constexpr int GROUP_ROWS = 64;
constexpr int BLOCK_WEIGHT_ROWS = 128;
constexpr int WARP_WEIGHT_ROWS = BLOCK_WEIGHT_ROWS / WARPS;
constexpr int STAGE_CHUNKS = 8;

// A warp takes a stage in slices, since the weights of a whole stage would spill registers on the
// SMs that widen FP8 operands internally.
constexpr int SLICE_CHUNKS = 4;

// A warp's share of a slice, counted in mma instructions of 16 rows by 8 columns by two chunks.
constexpr int ROW_TILES = GROUP_ROWS / 16;
constexpr int COLUMN_TILES = WARP_WEIGHT_ROWS / 8;
constexpr int DEPTH_TILES = SLICE_CHUNKS / 2;

constexpr int LANE_SCALES = GROUP_ROWS / WARP;

template <class Step, class Weight, class Input>
struct PrefillBlock {
  static constexpr int STAGE_DEPTH = STAGE_CHUNKS * CHUNK_BYTES / Input::BYTES;
  // A warp holds the same columns of gate and up, so that it can finish them by itself.
  static constexpr int WARP_COLUMNS = WARP_WEIGHT_ROWS / Step::MATRICES;
  static constexpr int MATRIX_TILES = WARP_COLUMNS / 8;

  using InputTile = Tile<GROUP_ROWS, STAGE_CHUNKS>;
  using WeightTile = Tile<BLOCK_WEIGHT_ROWS, STAGE_DEPTH * Weight::BYTES / CHUNK_BYTES>;
  struct Stage {
    InputTile input;
    WeightTile weights;
  };
  // The `b` operands of one slice.
  using Operands = u32[COLUMN_TILES][SLICE_CHUNKS];

  const Projection& p;
  const Group group;
  const Expert<Step, Weight> expert;
  const int first_column;
  // The input rows that this thread copies, and those whose scales it reads for its warp.
  int copied_rows[InputTile::PASSES];
  int scaled_rows[LANE_SCALES];
  float sums[ROW_TILES][COLUMN_TILES][4] = {};

  KT_INLINE explicit PrefillBlock(const Projection& p)
      : p(p),
        group(p.groups[blockIdx.x]),
        expert{p, group.expert},
        first_column(blockIdx.y * WARPS * WARP_COLUMNS) {
#pragma unroll
    for (int pass = 0; pass < InputTile::PASSES; ++pass) {
      copied_rows[pass] = input_row(InputTile::own_row(pass));
    }
#pragma unroll
    for (int i = 0; i < LANE_SCALES; ++i) scaled_rows[i] = input_row(i * WARP + lane_index());
  }

  // Rows past the group's end repeat its last one, and are never stored.
  KT_INLINE int input_row(int row) const {
    return Step::input_row(p, group.first_row + min(row, group.rows - 1));
  }

  KT_INLINE void start_loading(Stage& stage, int k) const {
    const bool has_input = k + InputTile::own_chunk() * CHUNK_BYTES / Input::BYTES < p.depth;
#pragma unroll
    for (int pass = 0; pass < InputTile::PASSES; ++pass) {
      const size_t offset = (size_t(copied_rows[pass]) * p.depth + k) * Input::BYTES;
      stage.input.fill(pass, p.input, offset, has_input && InputTile::own_row(pass) < group.rows);
    }

    const bool has_weights = k + WeightTile::own_chunk() * CHUNK_BYTES / Weight::BYTES < p.depth;
#pragma unroll
    for (int pass = 0; pass < WeightTile::PASSES; ++pass) {
      const u32 row = WeightTile::own_row(pass);
      const int matrix = row % WARP_WEIGHT_ROWS / WARP_COLUMNS;
      const int column = first_column + row / WARP_WEIGHT_ROWS * WARP_COLUMNS + row % WARP_COLUMNS;
      const size_t offset = expert.offset(matrix, column) + k * Weight::BYTES;
      stage.weights.fill(pass, p.weights, offset, has_weights && column < p.width);
    }
  }

  static KT_INLINE void load_weights(Operands& b, WeightTile& weights, int chunk) {
#pragma unroll
    for (int n = 0; n < COLUMN_TILES; ++n) {
      const int row = warp_index() * WARP_WEIGHT_ROWS + 8 * n;
      if constexpr (Weight::BYTES == Input::BYTES) {
        weights.load_b(b[n], row, chunk);
      } else {
        // One chunk of FP8 widens into the two chunks of one mma.
#pragma unroll
        for (int i = 0; i < SLICE_CHUNKS; ++i) {
          const Chunk* narrow = weights.at(row + lane_index() / 4, (chunk + i) / 2);
          b[n][i] = Fp8::widen(reinterpret_cast<const u16*>(narrow)[i % 2 * 4 + lane_index() % 4]);
        }
      }
    }
  }

  static KT_INLINE void multiply(float (&into)[COLUMN_TILES][4], InputTile& input, int row,
                                 int chunk, const Operands& b) {
#pragma unroll
    for (int d = 0; d < DEPTH_TILES; ++d) {
      u32 a[4];
      input.load_a(a, row, chunk + 2 * d);
#pragma unroll
      for (int n = 0; n < COLUMN_TILES; ++n) {
#if KT_FP8_MMA
        if constexpr (Input::SCALED) mma_fp8(into[n], a, b[n][2 * d], b[n][2 * d + 1]);
#endif
        if constexpr (!Input::SCALED) mma_bf16(into[n], a, b[n][2 * d], b[n][2 * d + 1]);
      }
    }
  }

  // The scale of the input behind this lane's sums, among the eight rows from `row` on.
  KT_INLINE float input_scale(int row, int k) const {
    if (!Input::SCALED) return 1.0f;
    const size_t first = size_t(scaled_rows[row / WARP]) * divide_up(p.depth, SCALE_BLOCK);
    return __shfl_sync(~0u, p.input_scales[first + k / SCALE_BLOCK], row % WARP + lane_index() / 4);
  }

  // A slice lies within one scale block, so its products are scaled once, in FP32. That also keeps
  // short the sums made by the FP8 units, which carry fewer bits than FP32.
  KT_INLINE void accumulate(Stage& stage, int k, int chunk) {
    Operands b;
    load_weights(b, stage.weights, chunk);
    float weight_scales[Step::MATRICES];
#pragma unroll
    for (int matrix = 0; matrix < Step::MATRICES; ++matrix) {
      weight_scales[matrix] = expert.scale(matrix, first_column, k);
    }

#pragma unroll
    for (int m = 0; m < ROW_TILES; ++m) {
      if (16 * m >= group.rows) break;
      if constexpr (Weight::SCALED) {
        const float scales[2] = {input_scale(16 * m, k), input_scale(16 * m + 8, k)};
        float products[COLUMN_TILES][4] = {};
        multiply(products, stage.input, 16 * m, chunk, b);
#pragma unroll
        for (int i = 0; i < COLUMN_TILES * 4; ++i) {
          const int n = i / 4, j = i % 4;
          sums[m][n][j] += products[n][j] * (scales[j / 2] * weight_scales[n / MATRIX_TILES]);
        }
      } else {
        multiply(sums[m], stage.input, 16 * m, chunk, b);
      }
    }
  }

  KT_INLINE void store() const {
#pragma unroll
    for (int i = 0; i < 2 * ROW_TILES; ++i) {
      const int row = 8 * i + lane_index() / 4;
#pragma unroll
      for (int n = 0; n < MATRIX_TILES; ++n) {
        const int column = first_column + warp_index() * WARP_COLUMNS + 8 * n + lane_index() % 4 * 2;
        float totals[Step::MATRICES][2];
#pragma unroll
        for (int matrix = 0; matrix < Step::MATRICES; ++matrix) {
          const float* pair = &sums[i / 2][matrix * MATRIX_TILES + n][i % 2 * 2];
          totals[matrix][0] = pair[0];
          totals[matrix][1] = pair[1];
        }
        if (row < group.rows && column < p.width) Step::store(p, group.first_row + row, column, totals);
      }
    }
  }
};

// Grid: groups by ceil(width / (BLOCK_WEIGHT_ROWS / MATRICES)).
template <class Step, class Weight, class Input>
KT_INLINE void moe_prefill(const Projection& p) {
  using Block = PrefillBlock<Step, Weight, Input>;
  // At most 48 KiB, which every SM gives a block without being asked for more.
  __shared__ typename Block::Stage stages[2];

  Block block(p);
  block.start_loading(stages[0], 0);
#pragma unroll 1
  for (int k = 0, current = 0; k < p.depth; k += Block::STAGE_DEPTH, current ^= 1) {
    // This barrier also says that every warp is done with the stage about to be overwritten.
    finish_copies();
    const int next = k + Block::STAGE_DEPTH;
    if (next < p.depth) block.start_loading(stages[current ^ 1], next);
#pragma unroll(Input::SCALED ? 1 : STAGE_CHUNKS / SLICE_CHUNKS)
    for (int chunk = 0; chunk < STAGE_CHUNKS; chunk += SLICE_CHUNKS) {
      block.accumulate(stages[current], k, chunk);
    }
  }
  block.store();
}

#if KT_FP8_MMA

struct Quantisation {
  const u8* input;  // [row][depth] in BF16
  u8* output;       // [row][depth] in FP8
  float* scales;    // [row][depth block]
  int depth;
};

// Scales each 128 activations so that the largest is FP8's largest, as DeepSeek-V3 does.
// Grid: rows by ceil(depth / (8 * THREADS)).
KT_INLINE void moe_quantise(const Quantisation& q) {
  constexpr int SPAN = CHUNK_BYTES / Bf16::BYTES;
  const int k = (blockIdx.y * THREADS + threadIdx.x) * SPAN;
  const size_t start = size_t(blockIdx.x) * q.depth + k;

  float x[SPAN] = {};
  if (k < q.depth) Bf16::unpack(load_chunk(q.input + start * Bf16::BYTES), x);
  // The floor keeps a block of zeros from being divided by zero.
  float largest = 1e-20f;
#pragma unroll
  for (int j = 0; j < SPAN; ++j) largest = fmaxf(largest, fabsf(x[j]));
  const float scale = max_across<SCALE_BLOCK / SPAN>(largest) / FP8_MAX;
  if (k >= q.depth) return;

  u32 words[2] = {};
#pragma unroll
  for (int j = 0; j < SPAN; j += 2) {
    words[j / 4] |= Fp8::pack(x[j] / scale, x[j + 1] / scale) << j % 4 * 8;
  }
  *reinterpret_cast<uint2*>(q.output + start) = {words[0], words[1]};
  if (k % SCALE_BLOCK == 0) {
    q.scales[size_t(blockIdx.x) * divide_up(q.depth, SCALE_BLOCK) + k / SCALE_BLOCK] = scale;
  }
}

#endif  // KT_FP8_MMA
