/* Routed SwiGLU experts, in two jobs: gate and up for each batch of an expert's
 * tokens, then down for each range of outputs. One task sums all of an output's
 * experts, in order, so the result does not depend on the number of threads. */
#pragma once

#include "weights.h"

struct kt_experts {
    Bank gate_up, down;
    bool *loaded;
    size_t *cursors; /* for sorting routes by expert */
    Region plan;     /* the batches and routes of the current call */
};

typedef struct {
    uint32_t token;
    float weight;
} Route;

/* Up to MAX_ROWS tokens of one expert. */
typedef struct {
    size_t expert;
    const Route *routes;
    Encoding encoding;
    size_t rows;
    size_t offset; /* of its intermediate activations in the pool's shared memory */
} Batch;

typedef struct {
    const kt_experts *layer;
    size_t tokens;
    const float *x;
    float *y;
    Batch *batches;
    size_t batch_count, most_rows, intermediate_bytes;
    size_t parts; /* of a node's strips, in the running job */
} Forward;

static void experts_destroy(kt_experts *layer) {
    if (!layer) return;
    region_free(&layer->gate_up.region);
    region_free(&layer->down.region);
    region_free(&layer->plan);
    free(layer->loaded);
    free(layer->cursors);
    free(layer);
}

static kt_status experts_create(kt_pool *pool, int32_t format, int32_t count, int32_t hidden,
                                int32_t intermediate, kt_experts **created) {
    if (format != KT_BF16 && format != KT_FP8 && format != KT_Q4_K) return KT_INVALID;
    if (!is_size(count) || !is_size(hidden) || !is_size(intermediate)) return KT_INVALID;
    if (format == KT_Q4_K && (hidden % BYTE_CHUNK || intermediate % BYTE_CHUNK)) return KT_INVALID;
    kt_experts *layer = calloc(1, sizeof *layer);
    if (!layer) return KT_NO_MEMORY;
    layer->gate_up = (Bank){.pool = pool, .format = format, .experts = count,
                            .matrices = 2, .outputs = intermediate, .inputs = hidden};
    layer->down = (Bank){.pool = pool, .format = format, .experts = count,
                         .matrices = 1, .outputs = hidden, .inputs = intermediate};
    layer->loaded = calloc(count, sizeof *layer->loaded);
    layer->cursors = calloc(count, sizeof *layer->cursors);
    if (!layer->loaded || !layer->cursors || !bank_allocate(&layer->gate_up) ||
        !bank_allocate(&layer->down)) {
        experts_destroy(layer);
        return KT_NO_MEMORY;
    }
    *created = layer;
    return KT_OK;
}

static kt_status experts_load(kt_experts *layer, int32_t id, const kt_matrix *gate,
                              const kt_matrix *up, const kt_matrix *down) {
    if (id < 0 || (size_t)id >= layer->down.experts) return KT_INVALID;
    if (layer->down.format == KT_FP8 && !(gate->scales && up->scales && down->scales))
        return KT_INVALID;
    bank_load(&layer->gate_up, id, (kt_matrix[]){*gate, *up});
    bank_load(&layer->down, id, down);
    layer->loaded[id] = true;
    return KT_OK;
}

static void add_batches(Forward *call, size_t expert, const Route *routes, size_t count) {
    const Bank *down = &call->layer->down;
    size_t batches = divide_up(count, MAX_ROWS);
    for (size_t i = 0; i < batches; i++) {
        Range range = share((Range){0, count}, i, batches);
        size_t rows = range.end - range.first;
        Encoding encoding = bank_encoding(down, rows);
        call->batches[call->batch_count++] =
            (Batch){expert, routes + range.first, encoding, rows, call->intermediate_bytes};
        call->intermediate_bytes += encoded_bytes(encoding, rows, down->inputs);
        call->most_rows = max_size(call->most_rows, rows);
    }
}

/* Sorts the routes by expert and cuts them into batches. */
static kt_status plan_batches(kt_experts *layer, Forward *call, size_t top_k, const int32_t *ids,
                              const float *weights) {
    const size_t experts = layer->down.experts, count = call->tokens * top_k;
    size_t *cursors = layer->cursors;
    memset(cursors, 0, experts * sizeof *cursors);
    for (size_t i = 0; i < count; i++) {
        if (ids[i] == KT_SKIP) continue;
        if (ids[i] < 0 || (size_t)ids[i] >= experts || !layer->loaded[ids[i]]) return KT_INVALID;
        cursors[ids[i]]++;
    }
    if (!region_reserve(&layer->plan, count, sizeof(Batch) + sizeof(Route))) return KT_NO_MEMORY;
    Route *routes = (Route *)layer->plan.bytes;
    call->batches = (Batch *)(routes + count);
    for (size_t expert = 0, first = 0; expert < experts; expert++) {
        size_t routed = cursors[expert];
        add_batches(call, expert, routes + first, routed);
        cursors[expert] = first;
        first += routed;
    }
    for (size_t i = 0; i < count; i++)
        if (ids[i] != KT_SKIP)
            routes[cursors[ids[i]]++] = (Route){(uint32_t)(i / top_k), weights[i]};
    return KT_OK;
}

static Rows intermediate_rows(const Forward *call, const Batch *batch) {
    return (Rows){call->layer->down.pool->shared.bytes + batch->offset, batch->rows,
                  batch->encoding};
}

/* Tasks are numbered [node][batch][part]. */
static void gate_up_task(const void *job, size_t task, uint8_t *scratch) {
    const Forward *call = job;
    const Bank *bank = &call->layer->gate_up;
    const Batch *batch = &call->batches[task / call->parts % call->batch_count];
    size_t node = task / call->parts / call->batch_count;
    Slice slice = bank_slice(bank, node, task % call->parts, call->parts);

    Rows x = {scratch, batch->rows, batch->encoding}, out = intermediate_rows(call, batch);
    for (size_t row = 0; row < x.count; row++) {
        const float *values = call->x + batch->routes[row].token * bank->inputs;
        size_t next = batch->routes[min_size(row + 1, x.count - 1)].token;
        encode_row(x, row, values, bank->inputs, call->x + next * bank->inputs);
    }

    _Alignas(CACHE_LINE) float gate[MAX_ROWS][GROUP], up[MAX_ROWS][GROUP];
    for (size_t strip = slice.strips.first; strip < slice.strips.end; strip++) {
        multiply_strip(bank, strip_at(bank, &slice, batch->expert, strip, 0), &x, gate[0]);
        multiply_strip(bank, strip_at(bank, &slice, batch->expert, strip, 1), &x, up[0]);
        for (size_t row = 0; row < x.count; row++) {
            Group group;
            UNROLL for (int i = 0; i < GROUP / LANES; i++)
                group.part[i] = silu(load(gate[row] + i * LANES)) * load(up[row] + i * LANES);
            encode_group(&out, row, strip * GROUP, group);
        }
    }
}

/* Tasks are numbered [node][part]. The sums grow in scratch, as [strip][token][GROUP]. */
static void down_task(const void *job, size_t task, uint8_t *scratch) {
    const Forward *call = job;
    const Bank *bank = &call->layer->down;
    Slice slice = bank_slice(bank, task / call->parts, task % call->parts, call->parts);
    const size_t first = slice.strips.first, strips = slice.strips.end - first;
    float(*sums)[GROUP] = (float(*)[GROUP])scratch;
    memset(sums, 0, strips * call->tokens * sizeof *sums);

    _Alignas(CACHE_LINE) float out[MAX_ROWS][GROUP];
    for (const Batch *batch = call->batches; batch < call->batches + call->batch_count; batch++) {
        Rows x = intermediate_rows(call, batch);
        for (size_t strip = 0; strip < strips; strip++) {
            multiply_strip(bank, strip_at(bank, &slice, batch->expert, first + strip, 0), &x,
                           out[0]);
            for (size_t row = 0; row < x.count; row++) {
                Route route = batch->routes[row];
                float *sum = sums[strip * call->tokens + route.token];
                Floats weight = splat(route.weight);
                UNROLL for (int i = 0; i < GROUP; i += LANES)
                    store(sum + i, multiply_add(load(out[row] + i), weight, load(sum + i)));
            }
        }
    }
    for (size_t token = 0; token < call->tokens; token++) {
        for (size_t strip = 0; strip < strips; strip++) {
            size_t column = (first + strip) * GROUP;
            memcpy(call->y + token * bank->outputs + column, sums[strip * call->tokens + token],
                   min_size(GROUP, bank->outputs - column) * sizeof(float));
        }
    }
}

static kt_status experts_forward(kt_experts *layer, int32_t tokens, int32_t top_k, const float *x,
                                 const int32_t *ids, const float *weights, float *y) {
    enum { CACHED_SUMS_BYTES = 512 * 1024 };
    if (tokens == 0) return KT_OK;
    if (!is_size(tokens) || !is_size(top_k) || !is_size((int64_t)tokens * top_k)) return KT_INVALID;
    kt_pool *pool = layer->down.pool;
    Forward call = {.layer = layer, .tokens = tokens, .x = x, .y = y};
    kt_status status = plan_batches(layer, &call, top_k, ids, weights);
    if (status != KT_OK) return status;

    size_t down_strips = most_strips_of_a_node(&layer->down);
    size_t strip_sums_bytes = call.tokens * GROUP * sizeof(float);
    size_t down_parts = max_size(parts_to_balance(pool, pool->node_count),
                                 divide_up(down_strips * strip_sums_bytes, CACHED_SUMS_BYTES));
    down_parts = min_size(down_parts, down_strips);
    size_t scratch = max_size(encoded_bytes(AS_FLOATS, call.most_rows, layer->gate_up.inputs),
                              divide_up(down_strips, down_parts) * strip_sums_bytes);
    if (!pool_reserve(pool, scratch + TILE_SLACK, call.intermediate_bytes + TILE_SLACK))
        return KT_NO_MEMORY;

    if (call.batch_count > 0) {
        size_t items = pool->node_count * call.batch_count;
        call.parts =
            min_size(parts_to_balance(pool, items), most_strips_of_a_node(&layer->gate_up));
        pool_run(pool, items * call.parts, gate_up_task, &call);
    }
    call.parts = down_parts;
    pool_run(pool, pool->node_count * call.parts, down_task, &call);
    return KT_OK;
}
