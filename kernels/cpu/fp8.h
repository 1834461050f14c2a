/* Panels of FP8 (e4m3fn): each chunk's scale, then bytes as [input / 2][PANEL][2]. */
#pragma once

#include <math.h>

#include "bf16.h"

/* More rows than this share one widening of each chunk to bfloat16. */
#define FP8_ROWS 2

/* An e4m3 value shifted into a half is exact, subnormals too, and this much too small. */
#define FP8_HALF_BIAS 256.0f

INLINE size_t fp8_header_bytes(size_t depth) {
    return round_up(divide_up(depth, CHUNK) * sizeof(float), CACHE_LINE);
}

INLINE size_t fp8_panel_bytes(size_t depth) { return fp8_header_bytes(depth) + depth * PANEL; }

static bool has_fp8_nan(const uint8_t *codes, size_t count) {
    return memchr(codes, 0x7F, count) || memchr(codes, 0xFF, count);
}

/* `scales` is the row of block scales that these outputs share. */
static void pack_fp8(uint8_t *panel, const uint8_t *codes, const float *scales, size_t outputs,
                     size_t inputs) {
    /* The shift would read NaN as 480, so the scales carry it instead. */
    float bias = has_fp8_nan(codes, outputs * inputs) ? NAN : FP8_HALF_BIAS;
    for (size_t chunk = 0; chunk < divide_up(inputs, CHUNK); chunk++)
        ((float *)panel)[chunk] = scales[chunk] * bias;
    pack_pairs(panel + fp8_header_bytes(inputs), codes, outputs, inputs, 1);
}

INLINE PanelRow widen_fp8(const uint8_t *pairs, int odd) {
    Halves codes = (Halves)load_words(pairs);
    Shorts shifted = (Shorts)(odd ? codes : codes << 8) >> 1;
    return widen_halves((Halves)shifted & 0xBF80);
}

INLINE void fp8_tile(Product product, const int rows, const int chains) {
    Floats sums[2][FP8_ROWS][2] = {0};
    const float *x = (const float *)product.x;
    for (size_t k = 0; k < product.depth; k += 2) {
        prefetch(&product.ahead, VECTOR_BYTES);
        UNROLL for (int odd = 0; odd < 2; odd++) {
            PanelRow weights = widen_fp8(product.weights + k * PANEL, odd);
            UNROLL for (int row = 0; row < rows; row++) {
                Floats value = splat(x[row * CHUNK + k + odd]), *sum = sums[odd % chains][row];
                sum[0] = multiply_add(weights.part[0], value, sum[0]);
                sum[1] = multiply_add(weights.part[1], value, sum[1]);
            }
        }
    }
    UNROLL for (int row = 0; row < rows; row++)
        emit_row(&product, sums[0][row][0] + sums[1][row][0], sums[0][row][1] + sums[1][row][1]);
}

TILES(fp8_by_floats, FP8_ROWS, fp8_tile, 2);

static void fp8_to_bf16(uint8_t *to, const uint8_t *codes, size_t depth) {
    for (size_t k = 0; k < depth; k += 2, to += PAIR_BYTES) {
        PanelRow even = widen_fp8(codes + k * PANEL, 0), odd = widen_fp8(codes + k * PANEL, 1);
        store_pair(to, even.part[0], odd.part[0]);
        store_pair(to + VECTOR_BYTES, even.part[1], odd.part[1]);
    }
}

static void multiply_fp8(Product product, const Rows *x) {
    _Alignas(CACHE_LINE) uint8_t widened[CHUNK / 2 * PAIR_BYTES];
    const size_t depth = product.depth;
    const float *scales = (const float *)product.weights;
    const uint8_t *codes = product.weights + fp8_header_bytes(depth);
    product.ahead_bytes = CHUNK * PANEL;
    for (size_t k = 0; k < depth; k += CHUNK, codes += CHUNK * PANEL) {
        product.x = chunk_at(x, 0, k);
        product.depth = min_size(CHUNK, depth - k);
        product.scale = scales[k / CHUNK];
        product.ahead = codes + PREFETCH_DISTANCE;
        if (x->encoding == AS_FLOATS && x->count <= FP8_ROWS) {
            product.weights = codes;
            fp8_by_floats[x->count - 1](&product);
        } else {
            fp8_to_bf16(widened, codes, product.depth);
            product.weights = widened;
            multiply_bf16_chunk(&product, x);
        }
        product.accumulate = true;
    }
}
