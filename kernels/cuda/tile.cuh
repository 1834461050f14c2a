// A matrix tile in shared memory, and how tensor-core operands are read from it.
#pragma once

#include "ptx.cuh"

// Chunks are permuted within each row, so that the same chunk of eight neighbouring rows, which is
// what ldmatrix reads at once, covers all 32 banks.
template <int ROWS, int CHUNKS>
struct Tile {
  static_assert(CHUNKS == 4 || CHUNKS % 8 == 0, "the permutation must stay within a row");

  // `fill` gives each thread the same chunk of every ROW_STEP-th row.
  static constexpr int ROW_STEP = THREADS / CHUNKS;
  static constexpr int PASSES = ROWS / ROW_STEP;
  static KT_INLINE int own_row(int pass) { return pass * ROW_STEP + threadIdx.x / CHUNKS; }
  static KT_INLINE int own_chunk() { return threadIdx.x % CHUNKS; }

  Chunk chunks[ROWS * CHUNKS];

  KT_INLINE Chunk* at(u32 row, u32 chunk) {
    return &chunks[row * CHUNKS + (chunk ^ (CHUNKS == 4 ? row / 2 % 4 : row % 8))];
  }

  // Starts copying this thread's chunk of one pass; see `start_copy`.
  KT_INLINE void fill(int pass, const void* base, size_t row_offset, bool present) {
    start_copy(at(own_row(pass), own_chunk()), base, row_offset + own_chunk() * CHUNK_BYTES, present);
  }

  // The `a` operand of one mma: 16 rows by two chunks.
  KT_INLINE void load_a(u32 (&a)[4], int row, int chunk) {
    load_matrices(a, at(row + lane_index() % 16, chunk + lane_index() / 16));
  }

  // The `b` operands of two mma that follow each other in depth: 8 rows by four chunks.
  KT_INLINE void load_b(u32 (&b)[4], int row, int chunk) {
    load_matrices(b, at(row + lane_index() % 8, chunk + lane_index() / 8));
  }

  // The `b` operands of two mma side by side, where depth runs down the rows: 16 rows by two chunks.
  KT_INLINE void load_b_transposed(u32 (&b)[4], int row, int chunk) {
    load_matrices_transposed(b, at(row + lane_index() % 16, chunk + lane_index() / 16));
  }
};
