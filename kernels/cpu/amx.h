/* The bfloat16 product on AMX tiles. The other levels get empty stand-ins. */
#pragma once

#include "product.h"

enum { TILE_ROWS = 16 };

#ifdef KT_LEVEL_AMX

/* Below this many rows, memory sets the pace and vectors do as well. */
INLINE bool tiles_pay(size_t rows) { return rows >= 5; }

static bool tiles_permitted(void) { return request_tiles(); }

/* Tiles 0 to 3 hold sums, 4 and 5 activations, 6 and 7 weights: all 16 rows of 64 bytes. */
static void tiles_acquire(void) {
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {
        .palette = 1,
        .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
        .rows = {16, 16, 16, 16, 16, 16, 16, 16},
    };
    LDTILECFG(&config);
}

static void tiles_release(void) { TILERELEASE(); }

/* Up to two tiles of rows. It reads whole tiles, so up to 15 rows past the last
 * one, for which buffers leave TILE_SLACK; their sums are dropped. */
static void multiply_tile_pair(Product product, size_t rows) {
    const size_t x_stride = chunk_bytes(AS_BF16);
    const uint8_t *ahead = product.ahead;
    size_t lines_per_step = divide_up(product.ahead_bytes, CACHE_LINE * (CHUNK / GROUP));
    TILEZERO(0);
    TILEZERO(1);
    TILEZERO(2);
    TILEZERO(3);
    for (size_t k = 0; k < product.depth; k += GROUP) {
        const uint8_t *weights = product.weights + k / 2 * PAIR_BYTES, *x = product.x + k * 2;
        TILELOADD(4, x, x_stride);
        TILELOADD(6, weights, PAIR_BYTES);
        TDPBF16PS(0, 4, 6);
        TILELOADD(7, weights + VECTOR_BYTES, PAIR_BYTES);
        TDPBF16PS(1, 4, 7);
        if (rows > TILE_ROWS) {
            TILELOADD(5, x + TILE_ROWS * x_stride, x_stride);
            TDPBF16PS(2, 5, 6);
            TDPBF16PS(3, 5, 7);
        }
        for (size_t line = 0; line < lines_per_step; line++) prefetch(&ahead, CACHE_LINE);
    }
    Floats sums[2 * TILE_ROWS][2];
    TILESTORED(0, &sums[0][0], sizeof *sums);
    TILESTORED(1, &sums[0][1], sizeof *sums);
    if (rows > TILE_ROWS) {
        TILESTORED(2, &sums[TILE_ROWS][0], sizeof *sums);
        TILESTORED(3, &sums[TILE_ROWS][1], sizeof *sums);
    }
    for (size_t row = 0; row < rows; row++) emit_row(&product, sums[row][0], sums[row][1]);
}

static void multiply_on_tiles(Product product, size_t rows) {
    const size_t step = 2 * TILE_ROWS;
    product.ahead_bytes = divide_up(product.ahead_bytes, divide_up(rows, step));
    for (size_t row = 0; row < rows; row += step) {
        multiply_tile_pair(product, min_size(step, rows - row));
        product.x += step * chunk_bytes(AS_BF16);
        product.out += step * product.out_stride;
        product.ahead += product.ahead_bytes;
    }
}

#else

INLINE bool tiles_pay(size_t rows) {
    (void)rows;
    return false;
}

static bool tiles_permitted(void) { return true; }
static void tiles_acquire(void) {}
static void tiles_release(void) {}

#endif

enum { TILE_SLACK = TILE_ROWS * 2 * CHUNK };
