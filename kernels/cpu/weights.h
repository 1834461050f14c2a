/* The experts' packed weights, whatever their format.
 *
 * A strip is GROUP outputs of a matrix. Each NUMA node owns the same range of
 * every expert's strips, so all nodes work on any token and read only their own
 * memory. A bank is [node][expert][the node's strips][matrix][panel]. */
#pragma once

#include "fp8.h"
#include "pool.h"
#include "q4k.h"

enum { STRIP_PANELS = GROUP / PANEL };

/* Matrices of one shape: gate and up, or down. */
typedef struct {
    kt_pool *pool;
    int32_t format;
    size_t experts, matrices, outputs, inputs;
    size_t strips, panel_bytes;
    Region region;
} Bank;

INLINE size_t strip_bytes(const Bank *bank) {
    return bank->matrices * STRIP_PANELS * bank->panel_bytes;
}

static Range node_strips(const Bank *bank, size_t node) {
    return share((Range){0, bank->strips}, node, bank->pool->node_count);
}

/* Part of one node's strips, as a task takes them. */
typedef struct {
    Range owned, strips;
} Slice;

static Slice bank_slice(const Bank *bank, size_t node, size_t part, size_t parts) {
    Range owned = node_strips(bank, node);
    return (Slice){owned, share(owned, part, parts)};
}

static size_t most_strips_of_a_node(const Bank *bank) {
    return divide_up(bank->strips, bank->pool->node_count);
}

static uint8_t *strip_at(const Bank *bank, const Slice *slice, size_t expert, size_t strip,
                         size_t matrix) {
    Range owned = slice->owned;
    size_t index = owned.first * bank->experts + expert * (owned.end - owned.first) +
                   (strip - owned.first);
    return bank->region.bytes + index * strip_bytes(bank) +
           matrix * STRIP_PANELS * bank->panel_bytes;
}

/* Takes a bank whose pool, format and sizes are set. */
static bool bank_allocate(Bank *bank) {
    size_t depth = round_up(bank->inputs, GROUP);
    bank->strips = divide_up(bank->outputs, GROUP);
    bank->panel_bytes = bank->format == KT_BF16  ? bf16_panel_bytes(depth)
                        : bank->format == KT_FP8 ? fp8_panel_bytes(depth)
                                                 : q4k_panel_bytes(depth);
    if (!region_reserve(&bank->region, bank->experts * bank->strips, strip_bytes(bank)))
        return false;
    const kt_pool *pool = bank->pool;
    for (size_t node = 0; pool->node_count > 1 && node < pool->node_count; node++) {
        Range owned = node_strips(bank, node);
        size_t unit = bank->experts * strip_bytes(bank);
        prefer_node(&bank->region, (Range){owned.first * unit, owned.end * unit},
                    &pool->nodes[node]);
    }
    return true;
}

static void pack_panel(const Bank *bank, uint8_t *panel, const kt_matrix *matrix, size_t first) {
    const uint8_t *data = matrix->data;
    size_t inputs = bank->inputs, outputs = min_size(PANEL, bank->outputs - first);
    if (bank->format == KT_BF16) {
        pack_pairs(panel, data + first * inputs * 2, outputs, inputs, 2);
    } else if (bank->format == KT_FP8) {
        const float *scales = matrix->scales + first / CHUNK * divide_up(inputs, CHUNK);
        pack_fp8(panel, data + first * inputs, scales, outputs, inputs);
    } else {
        pack_q4k(panel, (const GgufBlock *)data + first * (inputs / BYTE_CHUNK), outputs, inputs);
    }
}

typedef struct {
    const Bank *bank;
    size_t expert, parts;
    const kt_matrix *matrices;
} Packing;

static void pack_task(const void *job, size_t task, uint8_t *scratch) {
    (void)scratch;
    const Packing *packing = job;
    const Bank *bank = packing->bank;
    Slice slice = bank_slice(bank, task / packing->parts, task % packing->parts, packing->parts);
    for (size_t strip = slice.strips.first; strip < slice.strips.end; strip++) {
        for (size_t matrix = 0; matrix < bank->matrices; matrix++) {
            uint8_t *panel = strip_at(bank, &slice, packing->expert, strip, matrix);
            size_t end = min_size((strip + 1) * GROUP, bank->outputs);
            for (size_t first = strip * GROUP; first < end; first += PANEL) {
                pack_panel(bank, panel, &packing->matrices[matrix], first);
                panel += bank->panel_bytes;
            }
        }
    }
}

static void bank_load(const Bank *bank, size_t expert, const kt_matrix *matrices) {
    kt_pool *pool = bank->pool;
    Packing packing = {bank, expert, divide_up(pool->threads, pool->node_count), matrices};
    pool_run(pool, pool->node_count * packing.parts, pack_task, &packing);
}

/* How a batch of `rows` activations is best encoded for this bank. */
static Encoding bank_encoding(const Bank *bank, size_t rows) {
    Encoding dense = bf16_encoding(bank->pool->extensions, rows);
    if (bank->format != KT_Q4_K) return dense;
    /* Widening every weight costs about as much as the integer products of 8 rows. */
    return dense == AS_BF16 && tiles_pay(rows / 2) ? AS_BF16 : AS_BYTES;
}

/* out[row][0..GROUP] = the strip's outputs for each row of x. */
static void multiply_strip(const Bank *bank, const uint8_t *strip, const Rows *x, float *out) {
    for (size_t panel = 0; panel < STRIP_PANELS; panel++) {
        Product product = {
            .weights = strip + panel * bank->panel_bytes,
            .depth = round_up(bank->inputs, GROUP),
            .scale = 1.0f,
            .out = out + panel * PANEL,
            .out_stride = GROUP,
        };
        if (bank->format == KT_BF16) multiply_bf16(product, x);
        else if (bank->format == KT_FP8) multiply_fp8(product, x);
#ifdef KT_LEVEL_AMX
        else if (x->encoding == AS_BF16) multiply_q4k_widened(product, x);
#endif
        else multiply_q4k(product, x, bank->pool->extensions);
    }
}
