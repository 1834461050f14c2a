/* Panels of Q4_K. A weight is d * scale * nibble - dmin * minimum, with d and dmin
 * for each 256 inputs, and a six-bit scale and minimum for each 32. */
#pragma once

#include "bf16.h"

enum { Q4_GROUPS = BYTE_CHUNK / GROUP };

/* As GGUF stores 256 inputs of one output. */
typedef struct {
    uint8_t d[2], dmin[2];
    uint8_t six_bit[12];
    uint8_t nibbles[BYTE_CHUNK / 2];
} GgufBlock;

typedef struct {
    uint8_t factors[LANES][2][2]; /* [lane][part]: scale, minimum */
    /* Of each 8 inputs, the first 4 are the low nibbles and the last 4 the high. */
    uint8_t nibbles[GROUP / 8][PANEL][4];
} Q4Group;

typedef struct {
    uint16_t d[PANEL], dmin[PANEL];
    Q4Group groups[Q4_GROUPS];
} Q4Block;

INLINE size_t q4k_panel_bytes(size_t depth) { return depth / BYTE_CHUNK * sizeof(Q4Block); }

static void pack_q4k_block(Q4Block *to, size_t output, const GgufBlock *from) {
    memcpy(&to->d[output], from->d, 2);
    memcpy(&to->dmin[output], from->dmin, 2);
    for (int g = 0; g < Q4_GROUPS; g++) {
        const uint8_t *bits = from->six_bit + g % 4;
        uint8_t *factors = to->groups[g].factors[output % LANES][output / LANES];
        factors[0] = g < 4 ? bits[0] & 63 : (bits[8] & 15) | (bits[0] >> 6 << 4);
        factors[1] = g < 4 ? bits[4] & 63 : (bits[8] >> 4) | (bits[4] >> 6 << 4);
        /* GGUF keeps an even group in 32 low nibbles and the next in the high ones. */
        for (int i = 0; i < GROUP / 8; i++) {
            uint32_t words[2];
            memcpy(words, from->nibbles + g / 2 * GROUP + i * 8, sizeof words);
            int shift = g % 2 * 4;
            uint32_t low = words[0] >> shift & 0x0F0F0F0F, high = words[1] >> shift & 0x0F0F0F0F;
            uint32_t both = low | high << 4;
            memcpy(to->groups[g].nibbles[i][output], &both, sizeof both);
        }
    }
}

static void pack_q4k(uint8_t *panel, const GgufBlock *from, size_t outputs, size_t inputs) {
    size_t blocks = inputs / BYTE_CHUNK;
    for (size_t block = 0; block < blocks; block++)
        for (size_t n = 0; n < outputs; n++)
            pack_q4k_block((Q4Block *)panel + block, n, from + n * blocks + block);
}

/* Byte `byte` of each lane's four factors. */
INLINE Floats q4_factor(const Q4Group *group, int byte) {
    return to_floats((Ints)(load_words(group->factors) >> 8 * byte & 0xFF));
}

INLINE Words q4_nibbles(const Q4Group *group, int quad, int part) {
    Words both = load_words(group->nibbles[quad / 2][part * LANES]);
    return (quad % 2 ? both >> 4 : both) & 0x0F0F0F0F;
}

INLINE void q4k_tile(Product product, const int rows, const bool vnni) {
    enum { LINES = (sizeof(Q4Block) / Q4_GROUPS + CACHE_LINE - 1) / CACHE_LINE };
    const Q4Block *block = (const Q4Block *)product.weights;
    const ByteChunk *x = (const ByteChunk *)product.x;
    const size_t step = divide_up(product.ahead_bytes, Q4_GROUPS * LINES);
    const PanelRow d = widen_halves((Halves)load_words(block->d));
    const PanelRow dmin = widen_halves((Halves)load_words(block->dmin) ^ 0x8000);
    Floats sums[Q4_ROWS][2];
    UNROLL for (int row = 0; row < rows; row++) sums[row][0] = sums[row][1] = (Floats){0};

    for (int g = 0; g < Q4_GROUPS; g++) {
        const Q4Group *group = &block->groups[g];
        UNROLL for (int line = 0; line < LINES; line++) prefetch(&product.ahead, step);
        Ints dots[Q4_ROWS][2];
        UNROLL for (int row = 0; row < rows; row++) dots[row][0] = dots[row][1] = (Ints){0};
        UNROLL for (int quad = 0; quad < GROUP / 4; quad++) {
            Words left = q4_nibbles(group, quad, 0), right = q4_nibbles(group, quad, 1);
            UNROLL for (int row = 0; row < rows; row++) {
                Words bytes = splat_word(x[row].values + g * GROUP + quad * 4);
                dots[row][0] = dot_bytes(dots[row][0], left, bytes, vnni);
                dots[row][1] = dot_bytes(dots[row][1], right, bytes, vnni);
            }
        }
        UNROLL for (int part = 0; part < 2; part++) {
            Floats scale = d.part[part] * q4_factor(group, 2 * part);
            Floats offset = dmin.part[part] * q4_factor(group, 2 * part + 1);
            UNROLL for (int row = 0; row < rows; row++) {
                Floats dot = finish_bytes(dots[row][part], vnni) * x[row].scales[g];
                Floats sum = multiply_add(offset, splat(x[row].sums[g]), sums[row][part]);
                sums[row][part] = multiply_add(scale, dot, sum);
            }
        }
    }
    UNROLL for (int row = 0; row < rows; row++) emit_row(&product, sums[row][0], sums[row][1]);
}

TILES(q4k_by_bytes, Q4_ROWS, q4k_tile, false);
#if MAY_USE_VNNI
TILES(q4k_by_bytes_vnni, Q4_ROWS, q4k_tile, true);
#endif

static void multiply_q4k(Product product, const Rows *x, uint32_t extensions) {
    Tile *const *tiles = q4k_by_bytes;
#if MAY_USE_VNNI
    if (extensions & KT_EXTENSION_VNNI) tiles = q4k_by_bytes_vnni;
#endif
    (void)extensions;
    product.ahead_bytes = sizeof(Q4Block);
    for (size_t k = 0; k < product.depth; k += BYTE_CHUNK) {
        product.x = chunk_at(x, 0, k);
        product.ahead = product.weights + PREFETCH_DISTANCE;
        run_tiles(tiles, Q4_ROWS, product, x->count, AS_BYTES);
        product.weights += sizeof(Q4Block);
        product.accumulate = true;
    }
}

#ifdef KT_LEVEL_AMX

/* Half a block, from group `first` on, rounded to bfloat16. */
static void q4k_to_bf16(uint8_t *to, const Q4Block *block, size_t first) {
    const PanelRow d = widen_halves((Halves)load_words(block->d));
    const PanelRow dmin = widen_halves((Halves)load_words(block->dmin) ^ 0x8000);
    for (size_t g = first; g < first + CHUNK / GROUP; g++, to += GROUP / 2 * PAIR_BYTES) {
        const Q4Group *group = &block->groups[g];
        UNROLL for (int part = 0; part < 2; part++) {
            Floats scale = d.part[part] * q4_factor(group, 2 * part);
            Floats offset = dmin.part[part] * q4_factor(group, 2 * part + 1);
            for (int quad = 0; quad < GROUP / 4; quad++) {
                Words nibbles = q4_nibbles(group, quad, part);
                Floats values[4];
                UNROLL for (int i = 0; i < 4; i++) {
                    Floats exact =
                        multiply_add(to_floats((Ints)(nibbles >> 8 * i & 15)), scale, offset);
                    values[i] = (Floats)((Words)exact + 0x8000);
                }
                uint8_t *pairs = to + 2 * quad * PAIR_BYTES + part * VECTOR_BYTES;
                store_pair(pairs, values[0], values[1]);
                store_pair(pairs + PAIR_BYTES, values[2], values[3]);
            }
        }
    }
}

/* Integer tiles would have to stop for the scales every 32 inputs, so AMX takes bfloat16. */
static void multiply_q4k_widened(Product product, const Rows *x) {
    _Alignas(CACHE_LINE) uint8_t widened[CHUNK / 2 * PAIR_BYTES];
    const uint8_t *panel = product.weights;
    const size_t depth = product.depth;
    product.weights = widened;
    product.depth = CHUNK;
    product.ahead_bytes = sizeof(Q4Block) / 2;
    for (size_t k = 0; k < depth; k += CHUNK) {
        q4k_to_bf16(widened, (const Q4Block *)panel + k / BYTE_CHUNK, k % BYTE_CHUNK / GROUP);
        product.x = chunk_at(x, 0, k);
        product.ahead = panel + k / CHUNK * product.ahead_bytes + PREFETCH_DISTANCE;
        multiply_bf16_chunk(&product, x);
        product.accumulate = true;
    }
}

#endif
