/* Holds one kernel library to the reference, over seeded random shapes.
 * Usage: properties LIBRARY CASES */
#include <dlfcn.h>

#include "reference.h"

static const kt_table *kt;

/* Float arithmetic; bfloat16 activations; 8-bit activations. */
static const double EXACT = 2e-5, ROUNDED = 8e-3, QUANTISED = 2e-2;

enum { MOST_EXPERTS = 3 };

static kt_pool *random_pool(int seed) {
    kt_pool *pool;
    static const uint32_t avoid[] = {0, 0, KT_EXTENSION_BF16,
                                     KT_EXTENSION_BF16 | KT_EXTENSION_VNNI};
    REQUIRE(kt->pool_create(between(1, 5), avoid[seed % 4], &pool) == KT_OK);
    REQUIRE((kt->pool_extensions(pool) & avoid[seed % 4]) == 0);
    return pool;
}

static double dense_tolerance(const kt_pool *pool) {
    return kt->pool_extensions(pool) & KT_EXTENSION_BF16 ? ROUNDED : EXACT;
}

static kt_experts *load_layer(kt_pool *pool, int format, const Expert *experts, int count) {
    kt_experts *layer;
    const Matrix *gate = &experts->gate;
    REQUIRE(kt->experts_create(pool, format, MOST_EXPERTS + 1, gate->columns, gate->rows, &layer) ==
            KT_OK);
    for (int id = 0; id < count; id++) {
        const Expert *e = &experts[id];
        REQUIRE(kt->experts_load(layer, id, &e->gate.stored, &e->up.stored, &e->down.stored) ==
                KT_OK);
    }
    return layer;
}

static void check_forward(kt_experts *layer, kt_experts *serial, const Expert *experts, int count,
                          int tokens, double tolerance) {
    int hidden = experts->gate.columns, top_k = between(1, 3), slots = tokens * top_k;
    size_t bytes = (size_t)tokens * hidden * sizeof(float);
    float *x = guarded_noise(tokens * hidden, 2), *weights = guarded(slots * sizeof(float));
    float *y = guarded(bytes), *again = guarded(bytes);
    int32_t *ids = guarded(slots * sizeof *ids);
    double *expected = calloc(tokens * hidden, sizeof *expected);
    for (int slot = 0; slot < slots; slot++) {
        int token = slot / top_k;
        ids[slot] = slot > 0 && between(0, 5) == 0 ? KT_SKIP : between(0, count - 1);
        weights[slot] = ids[slot] == KT_SKIP ? NAN : 1 + noise() / 2;
        if (ids[slot] != KT_SKIP)
            add_expert(&experts[ids[slot]], x + token * hidden, weights[slot],
                       expected + token * hidden);
    }
    REQUIRE(kt->experts_forward(layer, tokens, top_k, x, ids, weights, y) == KT_OK);
    REQUIRE(worst_error(y, expected, tokens, hidden) < tolerance);
    REQUIRE(kt->experts_forward(serial, tokens, top_k, x, ids, weights, again) == KT_OK);
    REQUIRE(memcmp(y, again, bytes) == 0);

    /* A NaN reaches its own token's output, and no other. */
    x[between(0, hidden - 1)] = NAN;
    REQUIRE(kt->experts_forward(layer, tokens, top_k, x, ids, weights, again) == KT_OK);
    REQUIRE(isnan(again[0]) &&
            memcmp(y + hidden, again + hidden, bytes - hidden * sizeof(float)) == 0);

    for (int slot = 0; slot < slots; slot++) ids[slot] = KT_SKIP;
    REQUIRE(kt->experts_forward(layer, tokens, top_k, x, ids, weights, y) == KT_OK);
    for (int i = 0; i < tokens * hidden; i++) REQUIRE(y[i] == 0);

    /* Below the range, never loaded, and above the range. */
    const int32_t bad_ids[] = {-2, MOST_EXPERTS, MOST_EXPERTS + 1};
    for (int i = 0; i < 3; i++) {
        ids[slots - 1] = bad_ids[i];
        REQUIRE(kt->experts_forward(layer, tokens, top_k, x, ids, weights, y) == KT_INVALID);
    }
    release(x, bytes), release(y, bytes), release(again, bytes);
    release(ids, slots * sizeof *ids), release(weights, slots * sizeof(float));
    free(expected);
}

static void check_experts(int format, int seed) {
    random_state = seed * 3 + format;
    int blocks = format == KT_Q4_K, count = between(1, MOST_EXPERTS);
    int hidden = blocks ? 256 * between(1, 2) : between(17, 300);
    int intermediate = blocks ? 256 * between(1, 2) : between(17, 300);
    snprintf(current_case, sizeof current_case, "experts, format %d, seed %d, %d of %d x %d",
             format, seed, count, hidden, intermediate);
    Expert experts[count];
    for (int id = 0; id < count; id++)
        experts[id] = (Expert){random_matrix(format, intermediate, hidden),
                               random_matrix(format, intermediate, hidden),
                               random_matrix(format, hidden, intermediate)};
    kt_pool *pool = random_pool(seed), *one_thread;
    REQUIRE(kt->pool_create(1, ~kt->pool_extensions(pool), &one_thread) == KT_OK);
    kt_experts *layer = load_layer(pool, format, experts, count);
    kt_experts *serial = load_layer(one_thread, format, experts, count);

    double tolerance = blocks ? QUANTISED : dense_tolerance(pool);
    check_forward(layer, serial, experts, count, 1, tolerance);
    check_forward(layer, serial, experts, count, between(2, 16), tolerance);
    if (seed % 3 == 0) check_forward(layer, serial, experts, 1, between(60, 130), tolerance);

    kt->experts_destroy(layer), kt->experts_destroy(serial);
    kt->pool_destroy(pool), kt->pool_destroy(one_thread);
    for (Expert *e = experts; e < experts + count; e++)
        release_matrix(&e->gate), release_matrix(&e->up), release_matrix(&e->down);
}

static void check_attention(int seed) {
    random_state = seed;
    int kv_heads = between(1, 3), group = between(1, 9), heads = kv_heads * group;
    int size = seed % 2 ? between(1, 200) : 64 << seed / 2 % 2, stride = kv_heads * size;
    int capacity = seed % 3 ? between(1, 140) : between(260, 700);
    snprintf(current_case, sizeof current_case, "attention, seed %d, %d/%d heads of %d, %d tokens",
             seed, heads, kv_heads, size, capacity);
    /* Every fifth case has scores in the hundreds, which overflow a naive softmax. */
    float scale = (seed % 5 ? 4 : 200) / sqrtf(size);
    size_t cache_bytes = (size_t)capacity * stride * sizeof(float);
    float *keys = guarded_noise(capacity * stride, 1),
          *values = guarded_noise(capacity * stride, 1);
    kt_pool *pool = random_pool(seed / 2);
    kt_cache *cache;
    REQUIRE(kt->cache_create(pool, kv_heads, size, capacity, &cache) == KT_OK);

    /* An earlier sequence of NaN must leave no trace. */
    float *stale = guarded(cache_bytes);
    for (int i = 0; i < capacity * stride; i++) stale[i] = NAN;
    REQUIRE(kt->cache_store(cache, 0, capacity, stale, stale) == KT_OK);
    release(stale, cache_bytes);

    for (int length = 0; length < capacity;) {
        int added = between(1, capacity - length), tokens = between(0, 1) ? 1 : between(1, 40);
        REQUIRE(kt->cache_store(cache, length, added, keys + length * stride,
                                values + length * stride) == KT_OK);
        length += added;
        if (tokens > length) tokens = length;
        int rows = tokens * heads;
        float *queries = guarded_noise(rows * size, 1), *out = guarded(rows * size * sizeof(float));
        double *expected = calloc(rows * size, sizeof *expected);
        for (int row = 0; row < rows; row++) {
            int offset = row % heads / group * size, seen = length - tokens + row / heads + 1;
            attend(queries + row * size, keys + offset, values + offset, seen, stride, size, scale,
                   expected + row * size);
        }
        REQUIRE(kt->cache_attend(cache, tokens, heads, scale, queries, out) == KT_OK);
        REQUIRE(worst_error(out, expected, rows, size) < 4 * EXACT + dense_tolerance(pool));
        REQUIRE(kt->cache_attend(cache, length + 1, heads, scale, queries, out) == KT_INVALID);
        release(queries, rows * size * sizeof(float)), release(out, rows * size * sizeof(float));
        free(expected);
    }
    REQUIRE(kt->cache_store(cache, capacity, 1, keys, values) == KT_INVALID);
    kt->cache_destroy(cache), kt->pool_destroy(pool);
    release(keys, cache_bytes), release(values, cache_bytes);
}

static void check_edges(void) {
    snprintf(current_case, sizeof current_case, "edges");
    kt_pool *pool;
    kt_experts *layer;
    kt_cache *cache;
    REQUIRE(kt->pool_create(0, 0, &pool) == KT_INVALID);
    REQUIRE(kt->pool_create(2, 0, &pool) == KT_OK);
    REQUIRE(kt->experts_create(pool, 3, 1, 256, 256, &layer) == KT_INVALID);
    REQUIRE(kt->experts_create(pool, KT_Q4_K, 1, 256, 384, &layer) == KT_INVALID);
    REQUIRE(kt->experts_create(pool, KT_BF16, 1, -1, 256, &layer) == KT_INVALID);
    REQUIRE(kt->experts_create(pool, KT_BF16, KT_MAX_SIZE, KT_MAX_SIZE, KT_MAX_SIZE, &layer) ==
            KT_NO_MEMORY);
    REQUIRE(kt->cache_create(pool, KT_MAX_SIZE, KT_MAX_SIZE, KT_MAX_SIZE, &cache) == KT_NO_MEMORY);

    /* One weight a matrix: 0x38 is 1 and 0x7F is NaN. SiLU must hold far from zero. */
    const float scale = 1, x[] = {-200, 200}, weights[] = {1, 1};
    const int32_t ids[] = {0, 0};
    const kt_matrix one = {(uint8_t[]){0x38}, &scale}, not_a_number = {(uint8_t[]){0x7F}, &scale};
    float y[2];
    REQUIRE(kt->experts_create(pool, KT_FP8, 1, 1, 1, &layer) == KT_OK);
    REQUIRE(kt->experts_load(layer, 1, &one, &one, &one) == KT_INVALID);
    REQUIRE(kt->experts_load(layer, 0, &one, &one, &one) == KT_OK);
    REQUIRE(kt->experts_forward(layer, 2, 1, x, ids, weights, y) == KT_OK);
    REQUIRE(fabsf(y[0]) < 1e-20f && y[1] == 40000);
    REQUIRE(kt->experts_load(layer, 0, &one, &not_a_number, &one) == KT_OK);
    REQUIRE(kt->experts_forward(layer, 2, 1, x, ids, weights, y) == KT_OK);
    REQUIRE(isnan(y[0]) && isnan(y[1]));
    kt->experts_destroy(layer), kt->pool_destroy(pool);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    void *library = dlopen(argv[1], RTLD_NOW);
    REQUIRE(library && (kt = dlsym(library, "kt_kernels")));
    REQUIRE(kt->abi_version == KT_ABI_VERSION);
    check_edges();
    for (int seed = 0; seed < atoi(argv[2]); seed++) {
        for (int format = KT_BF16; format <= KT_Q4_K; format++) check_experts(format, seed);
        check_attention(seed);
    }
    puts("passed");
}
