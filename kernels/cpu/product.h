/* The unit of work that every inner loop does.
 *
 * Weights are repacked into panels of PANEL outputs, in which one vector holds
 * the same few inputs of LANES outputs. A loop broadcasts an activation and
 * multiplies it into the panel, so it reads weights once and in order, needs no
 * sum across lanes, and serves one token or many. */
#pragma once

#include "rows.h"

/* Bytes of one pair of inputs in a bfloat16 panel, [input / 2][PANEL][2]. This
 * is the layout that both VDPBF16PS and AMX multiply. */
enum { PAIR_BYTES = PANEL * 4 };

/* In bytes: a whole chunk of the widest panel. */
enum { PREFETCH_DISTANCE = 8192 };

/* out[row][0..PANEL] (+)= scale * one chunk of a panel * that chunk of each row. */
typedef struct {
    const uint8_t *weights;
    const uint8_t *x;
    size_t depth; /* inputs: a multiple of GROUP, up to one chunk */
    float scale;
    bool accumulate;
    float *out;
    size_t out_stride;
    /* Weights to request meanwhile, so that memory and arithmetic overlap. */
    const uint8_t *ahead;
    size_t ahead_bytes;
} Product;

typedef void Tile(const Product *product);

/* Requests the next of `ahead`'s cache lines, or the same again if `step` is short. */
INLINE void prefetch(const uint8_t **ahead, size_t step) {
    __builtin_prefetch(*ahead, 0, 3);
    *ahead += step;
}

/* Hides a pointer's value, so that the compiler keeps nothing derived from it in registers. */
#define FORGET(pointer) __asm__("" : "+r"(pointer))

/* Writes the next row's sums. They come by value: an array whose address is taken
 * stays in memory throughout the loop before. */
INLINE void emit_row(Product *product, Floats left, Floats right) {
    float *out = product->out;
    Floats scale = splat(product->scale);
    store(out, product->accumulate ? multiply_add(left, scale, load(out)) : left * scale);
    store(out + LANES,
          product->accumulate ? multiply_add(right, scale, load(out + LANES)) : right * scale);
    product->out += product->out_stride;
    FORGET(product->out);
}

/* Covers `rows` with nearly equal tiles; tiles[n - 1] does n rows, for n up to `most`. */
INLINE void run_tiles(Tile *const *tiles, size_t most, Product product, size_t rows,
                      Encoding encoding) {
    unsigned left = (unsigned)divide_up(rows, most);
    if (left > 1) product.ahead_bytes = divide_up(product.ahead_bytes, left);
    for (; left > 1; left--) {
        size_t count = (unsigned)rows / left;
        tiles[count - 1](&product);
        rows -= count;
        product.x += count * chunk_bytes(encoding);
        product.out += count * product.out_stride;
        product.ahead += product.ahead_bytes;
    }
    tiles[rows - 1](&product);
}

/* TILES(name, 6, body, argument) defines name[6], where name[n - 1](p) is body(p, n, argument). */
#define TILES(name, most, body, argument) TILES_EXPANDED(name, most, body, argument)
#define TILES_EXPANDED(name, most, body, argument) \
    UP_TO_##most(TILE_FUNCTION, name, body, argument) \
    static Tile *const name[] = {UP_TO_##most(TILE_ENTRY, name, body, argument)}
#define TILE_FUNCTION(n, name, body, argument) \
    static void name##_##n(const Product *product) { body(*product, n, argument); }
#define TILE_ENTRY(n, name, body, argument) name##_##n,
#define UP_TO_2(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__)
#define UP_TO_4(X, ...) UP_TO_2(X, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__)
#define UP_TO_6(X, ...) UP_TO_4(X, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__)
#define UP_TO_9(X, ...) UP_TO_6(X, __VA_ARGS__) X(7, __VA_ARGS__) X(8, __VA_ARGS__) X(9, __VA_ARGS__)
#define UP_TO_12(X, ...) UP_TO_9(X, __VA_ARGS__) X(10, __VA_ARGS__) X(11, __VA_ARGS__) X(12, __VA_ARGS__)
