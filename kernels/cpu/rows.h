/* Activations, encoded for the inner loops.
 *
 * A batch of rows is stored chunk by chunk, [chunk][row][chunk's values], so the
 * inner loops reach each row at a constant offset and never meet the cache
 * conflicts of a power-of-two stride. */
#pragma once

#include <float.h>

#include "simd.h"

enum {
    GROUP = 32,       /* values encoded together; every length is padded to this */
    CHUNK = 128,      /* values in a chunk of floats or bfloat16; also FP8's block */
    BYTE_CHUNK = 256, /* values in a chunk of bytes; also Q4_K's block */
    MAX_ROWS = 96,    /* rows in a batch: with their sums, they stay in the L2 cache */
};

typedef enum { AS_FLOATS, AS_BF16, AS_BYTES } Encoding;

/* Each group has its own scale, where ggml has one for 256 values; that takes a third off the
 * error. */
typedef struct {
    int8_t values[BYTE_CHUNK];
    float scales[BYTE_CHUNK / GROUP];
    float sums[BYTE_CHUNK / GROUP]; /* of the values as rounded */
} ByteChunk;

typedef struct {
    uint8_t *bytes;
    size_t count;
    Encoding encoding;
} Rows;

INLINE size_t chunk_values(Encoding encoding) { return encoding == AS_BYTES ? BYTE_CHUNK : CHUNK; }

INLINE size_t chunk_bytes(Encoding encoding) {
    return encoding == AS_BYTES ? sizeof(ByteChunk) : encoding == AS_BF16 ? 2 * CHUNK : 4 * CHUNK;
}

INLINE size_t encoded_bytes(Encoding encoding, size_t rows, size_t length) {
    return divide_up(length, chunk_values(encoding)) * rows * chunk_bytes(encoding);
}

/* The chunk of `row` that holds value number `index`. */
INLINE uint8_t *chunk_at(const Rows *rows, size_t row, size_t index) {
    size_t chunk = rows->encoding == AS_BYTES ? index / BYTE_CHUNK : index / CHUNK;
    return rows->bytes + (chunk * rows->count + row) * chunk_bytes(rows->encoding);
}

typedef struct {
    Floats part[GROUP / LANES];
} Group;

INLINE Group load_group(const float *from) {
    Group group;
    UNROLL for (int i = 0; i < GROUP / LANES; i++) group.part[i] = load(from + i * LANES);
    return group;
}

INLINE void quantise_group(ByteChunk *chunk, size_t index, Group group) {
    Floats magnitude = splat(127 * FLT_MIN);
    UNROLL for (int i = 0; i < GROUP / LANES; i++)
        magnitude = maximum((Floats)((Words)group.part[i] & 0x7FFFFFFF), magnitude);
    float scale = max_lanes(magnitude) * (1.0f / 127);
    Floats inverse = splat(1.0f / scale), sum = {0};
    UNROLL for (int i = 0; i < GROUP / LANES; i++) {
        Floats rounded = multiply_add(group.part[i], inverse, splat(ROUNDER));
        store_bytes(chunk->values + index + i * LANES,
                    (Ints)((Words)rounded - (Words)splat(ROUNDER)));
        /* Summed as floats, so that a NaN reaches the output. */
        sum += rounded - ROUNDER;
    }
    chunk->scales[index / GROUP] = scale;
    chunk->sums[index / GROUP] = scale * sum_lanes(sum);
}

/* Writes the values from number `index` on, which is a multiple of GROUP. */
INLINE void encode_group(const Rows *rows, size_t row, size_t index, Group group) {
    uint8_t *chunk = chunk_at(rows, row, index);
    if (rows->encoding == AS_BYTES) {
        quantise_group((ByteChunk *)chunk, index % BYTE_CHUNK, group);
#if MAY_USE_BF16
    } else if (rows->encoding == AS_BF16) {
        Words pairs = vcvtne2ps2bf16(group.part[0], group.part[1]);
        memcpy(chunk + index % CHUNK * 2, &pairs, sizeof pairs);
#endif
    } else {
        UNROLL for (int i = 0; i < GROUP / LANES; i++)
            store((float *)chunk + index % CHUNK + i * LANES, group.part[i]);
    }
}

/* `next` is the row to request meanwhile: rows lie scattered, so the CPU cannot guess it. */
static void encode_row(Rows rows, size_t row, const float *values, size_t length,
                       const float *next) {
    size_t index = 0;
    for (; index + GROUP <= length; index += GROUP) {
        __builtin_prefetch(next + index);
        __builtin_prefetch(next + index + CACHE_LINE / sizeof(float));
        encode_group(&rows, row, index, load_group(values + index));
    }
    if (index < length) {
        float padded[GROUP] = {0};
        memcpy(padded, values + index, (length - index) * sizeof(float));
        encode_group(&rows, row, index, load_group(padded));
    }
}
