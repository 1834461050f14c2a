/* Panels of bfloat16: BF16 experts, the KV cache, and other formats once widened. */
#pragma once

#include "amx.h"
#include "product.h"

enum { LINES_PER_PAIR = (PAIR_BYTES + CACHE_LINE - 1) / CACHE_LINE };

INLINE size_t bf16_panel_bytes(size_t depth) { return depth / 2 * PAIR_BYTES; }

/* Fills a zeroed panel from `outputs` rows of `inputs` values of `size` bytes, in pairs. */
INLINE void pack_pairs(uint8_t *panel, const uint8_t *from, size_t outputs, size_t inputs,
                       size_t size) {
    for (size_t k = 0; k + 1 < inputs; k += 2)
        for (size_t n = 0; n < outputs; n++)
            memcpy(panel + (k * PANEL + 2 * n) * size, from + (n * inputs + k) * size, 2 * size);
    if (inputs % 2 == 0) return;
    size_t k = inputs - 1;
    for (size_t n = 0; n < outputs; n++)
        memcpy(panel + (k * PANEL + 2 * n) * size, from + (n * inputs + k) * size, size);
}

/* The inverse of the widening in `bf16_tile`; it drops the low bits. */
INLINE void store_pair(uint8_t *to, Floats even, Floats odd) {
    Words pair = (Words)even >> 16 | ((Words)odd & 0xFFFF0000);
    memcpy(to, &pair, sizeof pair);
}

INLINE void bf16_tile(Product product, const int rows, const Encoding encoding) {
    /* Few rows make too few chains of additions to hide their latency, so each gets two. */
    const int chains = encoding == AS_FLOATS && 2 * rows <= DENSE_ROWS ? 2 : 1;
    Floats sums[DENSE_ROWS][2];
    UNROLL for (int i = 0; i < rows * chains; i++) sums[i][0] = sums[i][1] = (Floats){0};

    const size_t step = product.ahead_bytes / (CHUNK / 2 * LINES_PER_PAIR);
    const uint8_t *weights = product.weights, *x = product.x;
    const uint8_t *end = weights + bf16_panel_bytes(product.depth);
    do {
        UNROLL for (int line = 0; line < LINES_PER_PAIR; line++) prefetch(&product.ahead, step);
#if MAY_USE_BF16
        if (encoding == AS_BF16) {
            Words left = load_words(weights), right = load_words(weights + VECTOR_BYTES);
            UNROLL for (int row = 0; row < rows; row++) {
                Words pair = splat_word(x + row * chunk_bytes(AS_BF16));
                sums[row][0] = vdpbf16ps(sums[row][0], left, pair);
                sums[row][1] = vdpbf16ps(sums[row][1], right, pair);
            }
        }
#endif
        UNROLL for (int odd = 0; odd < 2; odd++) {
            if (encoding != AS_FLOATS) break;
            Words left = load_words(weights), right = load_words(weights + VECTOR_BYTES);
            left = odd ? left & 0xFFFF0000 : left << 16;
            right = odd ? right & 0xFFFF0000 : right << 16;
            UNROLL for (int row = 0; row < rows; row++) {
                Floats value = splat(((const float *)x)[row * CHUNK + odd]);
                const int i = row + odd % chains * rows;
                sums[i][0] = add_product(sums[i][0], (Floats)left, value);
                sums[i][1] = add_product(sums[i][1], (Floats)right, value);
            }
            /* Reload the weights for the odd input: AVX2 has no registers to keep them in. */
            FORGET(weights);
        }
        x += 2 * chunk_bytes(encoding) / CHUNK;
        weights += PAIR_BYTES;
    } while (weights < end);

    UNROLL for (int row = 0; row < rows; row++) {
        if (chains == 1)
            emit_row(&product, sums[row][0], sums[row][1]);
        else
            emit_row(&product, sums[row][0] + sums[rows + row][0],
                     sums[row][1] + sums[rows + row][1]);
    }
}

TILES(bf16_by_floats, DENSE_ROWS, bf16_tile, AS_FLOATS);
#if MAY_USE_BF16
TILES(bf16_by_bf16, DENSE_ROWS, bf16_tile, AS_BF16);
#endif

/* Rounding activations to bfloat16 doubles the arithmetic's speed, which one or two
 * rows cannot use: they wait for memory. */
INLINE Encoding bf16_encoding(uint32_t extensions, size_t rows) {
    return (extensions & KT_EXTENSION_BF16) && rows > 2 ? AS_BF16 : AS_FLOATS;
}

static void multiply_bf16_chunk(const Product *product, const Rows *x) {
#ifdef KT_LEVEL_AMX
    if (x->encoding == AS_BF16 && tiles_pay(x->count)) {
        multiply_on_tiles(*product, x->count);
        return;
    }
#endif
#if MAY_USE_BF16
    if (x->encoding == AS_BF16) {
        run_tiles(bf16_by_bf16, DENSE_ROWS, *product, x->count, AS_BF16);
        return;
    }
#endif
    run_tiles(bf16_by_floats, DENSE_ROWS, *product, x->count, AS_FLOATS);
}

/* `product` describes the whole panel here, and is walked chunk by chunk. */
static void multiply_bf16(Product product, const Rows *x) {
    size_t depth = product.depth;
    product.ahead_bytes = bf16_panel_bytes(CHUNK);
    for (size_t k = 0; k < depth; k += CHUNK) {
        product.x = chunk_at(x, 0, k);
        product.depth = min_size(CHUNK, depth - k);
        product.ahead = product.weights + PREFETCH_DISTANCE;
        multiply_bf16_chunk(&product, x);
        product.weights += bf16_panel_bytes(CHUNK);
        product.accumulate = true;
    }
}
