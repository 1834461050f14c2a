/* Causal grouped-query attention with an online softmax.
 *
 * A row is one query head of one token. The rows that share a KV head are taken
 * together, so each key and value is read once for all of them. When that gives
 * too few tasks, as in decoding, the keys are split too and the parts merged. */
#pragma once

#include <math.h>

#include "cache.h"

typedef struct {
    const kt_cache *cache;
    size_t tokens, group; /* `group` query heads share a KV head */
    float scale;          /* for a softmax in base 2 */
    const float *queries;
    float *out;
    size_t batches, splits; /* of each KV head's rows, and of each batch's keys */
} Attention;

/* The softmax of one batch of rows over the keys so far. */
typedef struct {
    Floats totals[MAX_ROWS]; /* of 2^(score - peak), still to be summed across lanes */
    float peaks[MAX_ROWS];
    _Alignas(CACHE_LINE) float sums[]; /* [row][depth]: the values, weighted likewise */
} Softmax;

static size_t batch_rows(const Attention *call) {
    return min_size(MAX_ROWS, call->tokens * call->group);
}

static size_t softmax_bytes(const Attention *call) {
    return sizeof(Softmax) + batch_rows(call) * call->cache->depth * sizeof(float);
}

/* Later rows see more keys, so they go first and the short tasks fill the gaps. */
static Range rows_of_batch(const Attention *call, size_t batch) {
    size_t first = (call->batches - 1 - batch) * MAX_ROWS;
    return (Range){first, min_size(first + MAX_ROWS, call->tokens * call->group)};
}

/* Where a row is in `queries` and `out`. */
static size_t row_offset(const Attention *call, size_t head, size_t row) {
    const kt_cache *cache = call->cache;
    size_t token = row / call->group;
    return ((token * cache->kv_heads + head) * call->group + row % call->group) * cache->head_size;
}

static size_t visible_keys(const Attention *call, size_t row) {
    return call->cache->length - call->tokens + row / call->group + 1;
}

/* Raises a row's peak, and shrinks what was summed under the old one. */
static void raise_peak(Softmax *softmax, size_t row, size_t depth, float peak) {
    Floats shrink = power_of_two(splat(softmax->peaks[row] - peak));
    softmax->peaks[row] = peak;
    softmax->totals[row] *= shrink;
    float *sums = softmax->sums + row * depth;
    for (size_t i = 0; i < depth; i += LANES) store(sums + i, load(sums + i) * shrink);
}

/* Turns one row's first `width` scores into weights for the values. */
INLINE void weigh_scores(Softmax *softmax, size_t row, size_t depth, const float *scores,
                         size_t width, const Rows *weights) {
    Floats peaks = load(scores);
    for (size_t i = LANES; i < width; i += LANES) peaks = maximum(peaks, load(scores + i));
    float peak = max_lanes(peaks);
    if (peak > softmax->peaks[row]) raise_peak(softmax, row, depth, peak);
    Floats base = splat(softmax->peaks[row]), total = softmax->totals[row];
    for (size_t first = 0; first < width; first += GROUP) {
        Group group;
        UNROLL for (int i = 0; i < GROUP / LANES; i++) {
            group.part[i] = power_of_two(load(scores + first + i * LANES) - base);
            total += group.part[i];
        }
        encode_group(weights, row, first, group);
    }
    softmax->totals[row] = total;
}

/* Takes in the block of keys and values that starts at `position`. */
static void attend_block(const Attention *call, size_t head, Range rows, size_t position,
                         const Rows *queries, const Rows *weights, Softmax *softmax) {
    const kt_cache *cache = call->cache;
    const size_t depth = cache->depth;
    const size_t width =
        round_up(min_size(CHUNK, visible_keys(call, rows.end - 1) - position), GROUP);

    _Alignas(CACHE_LINE) float scores[MAX_ROWS][CHUNK];
    const uint8_t *keys = block_keys(cache, head, position);
    for (size_t key = 0; key < width; key += PANEL, keys += bf16_panel_bytes(depth))
        multiply_bf16((Product){.weights = keys, .depth = depth, .scale = call->scale,
                                .out = scores[0] + key, .out_stride = CHUNK},
                      queries);

    for (size_t row = 0; row < queries->count; row++) {
        size_t visible = visible_keys(call, rows.first + row);
        if (visible >= position + width) break;
        for (size_t key = max_size(visible, position) - position; key < width; key++)
            scores[row][key] = -INFINITY;
    }
    for (size_t row = 0; row < queries->count; row++)
        weigh_scores(softmax, row, depth, scores[row], width, weights);

    const uint8_t *values = block_values(cache, head, position);
    for (size_t i = 0; i < depth; i += PANEL, values += bf16_panel_bytes(CHUNK))
        multiply_bf16((Product){.weights = values,
                                .depth = width,
                                .scale = 1.0f,
                                .accumulate = true,
                                .out = softmax->sums + i,
                                .out_stride = depth},
                      weights);
}

static void write_rows(const Attention *call, size_t head, Range rows, const Softmax *softmax) {
    const size_t size = call->cache->head_size;
    for (size_t row = 0; row < rows.end - rows.first; row++) {
        float inverse = 1.0f / sum_lanes(softmax->totals[row]);
        const float *sums = softmax->sums + row * call->cache->depth;
        float *out = call->out + row_offset(call, head, rows.first + row);
        size_t i = 0;
        for (; i + LANES <= size; i += LANES) store(out + i, load(sums + i) * inverse);
        for (; i < size; i++) out[i] = sums[i] * inverse;
    }
}

static Softmax *shared_softmax(const Attention *call, size_t task) {
    return (Softmax *)(call->cache->pool->shared.bytes + task * softmax_bytes(call));
}

/* Tasks are numbered [KV head][batch][split]. Scratch holds a softmax, queries and weights. */
static void attend_task(const void *job, size_t task, uint8_t *scratch) {
    const Attention *call = job;
    const kt_cache *cache = call->cache;
    const size_t head = task / call->splits / call->batches;
    const Range rows = rows_of_batch(call, task / call->splits % call->batches);
    const size_t count = rows.end - rows.first;

    Softmax *softmax = call->splits == 1 ? (Softmax *)scratch : shared_softmax(call, task);
    Encoding encoding = bf16_encoding(cache->pool->extensions, count);
    Rows queries = {scratch + softmax_bytes(call), count, encoding};
    /* A model's queries are bfloat16 already, but the softmax is not: only AMX is worth rounding
     * it. */
    Rows weights = {queries.bytes + encoded_bytes(encoding, count, cache->depth), count,
                    tiles_pay(count) ? encoding : AS_FLOATS};
    memset(softmax->sums, 0, count * cache->depth * sizeof(float));
    for (size_t row = 0; row < count; row++) {
        /* Finite, so that a row which sees none of this split's keys computes no NaN. */
        softmax->peaks[row] = -FLT_MAX;
        softmax->totals[row] = (Floats){0};
        size_t next = min_size(rows.first + row + call->group, rows.end - 1);
        encode_row(queries, row, call->queries + row_offset(call, head, rows.first + row),
                   cache->head_size, call->queries + row_offset(call, head, next));
    }

    Range all_blocks = {0, divide_up(visible_keys(call, rows.end - 1), CHUNK)};
    Range blocks = share(all_blocks, task % call->splits, call->splits);
    for (size_t block = blocks.first; block < blocks.end; block++)
        attend_block(call, head, rows, block * CHUNK, &queries, &weights, softmax);
    if (call->splits == 1) write_rows(call, head, rows, softmax);
}

/* Tasks are numbered [KV head][batch]. */
static void merge_task(const void *job, size_t task, uint8_t *scratch) {
    (void)scratch;
    const Attention *call = job;
    const size_t depth = call->cache->depth;
    const Range rows = rows_of_batch(call, task % call->batches);
    Softmax *whole = shared_softmax(call, task * call->splits);
    for (size_t split = 1; split < call->splits; split++) {
        const Softmax *part = shared_softmax(call, task * call->splits + split);
        for (size_t row = 0; row < rows.end - rows.first; row++) {
            if (part->peaks[row] > whole->peaks[row])
                raise_peak(whole, row, depth, part->peaks[row]);
            Floats shrink = power_of_two(splat(part->peaks[row] - whole->peaks[row]));
            whole->totals[row] += part->totals[row] * shrink;
            for (size_t i = row * depth; i < (row + 1) * depth; i += LANES)
                store(whole->sums + i,
                      multiply_add(load(part->sums + i), shrink, load(whole->sums + i)));
        }
    }
    write_rows(call, task / call->batches, rows, whole);
}

static kt_status cache_attend(kt_cache *cache, int32_t tokens, int32_t heads, float scale,
                              const float *queries, float *out) {
    if (tokens == 0) return KT_OK;
    if (!is_size(tokens) || (size_t)tokens > cache->length) return KT_INVALID;
    if (!is_size(heads) || heads % cache->kv_heads != 0 || !(scale > 0)) return KT_INVALID;
    kt_pool *pool = cache->pool;
    Attention call = {.cache = cache, .tokens = tokens, .group = heads / cache->kv_heads,
                      .scale = scale * LOG2_E, .queries = queries, .out = out};
    call.batches = divide_up(call.tokens * call.group, MAX_ROWS);
    size_t items = cache->kv_heads * call.batches;
    call.splits = min_size(parts_to_balance(pool, items), divide_up(cache->length, 2 * CHUNK));

    size_t scratch = softmax_bytes(&call) +
                     encoded_bytes(AS_FLOATS, batch_rows(&call), cache->depth + CHUNK) + TILE_SLACK;
    size_t shared = call.splits == 1 ? 0 : items * call.splits * softmax_bytes(&call);
    if (!pool_reserve(pool, scratch, shared)) return KT_NO_MEMORY;
    pool_run(pool, items * call.splits, attend_task, &call);
    if (call.splits > 1) pool_run(pool, items, merge_task, &call);
    return KT_OK;
}
