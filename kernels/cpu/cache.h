/* The KV cache, kept as bfloat16 panels so that attention uses the experts' inner loops.
 *
 * It is [KV head][block of CHUNK tokens]. A block holds its keys, as panels whose
 * outputs are tokens, then its values, as panels whose inputs are tokens. */
#pragma once

#include "bf16.h"
#include "pool.h"

struct kt_cache {
    kt_pool *pool;
    size_t kv_heads, head_size, capacity, length;
    size_t stale_end; /* the greatest length so far */
    size_t depth;     /* head_size, padded */
    Region region;
};

/* Of a block's keys, and again of its values. */
INLINE size_t half_block_bytes(const kt_cache *cache) { return CHUNK * cache->depth * 2; }

static uint8_t *block_keys(const kt_cache *cache, size_t head, size_t position) {
    size_t block = head * divide_up(cache->capacity, CHUNK) + position / CHUNK;
    return cache->region.bytes + block * 2 * half_block_bytes(cache);
}

static uint8_t *block_values(const kt_cache *cache, size_t head, size_t position) {
    return block_keys(cache, head, position) + half_block_bytes(cache);
}

/* Where a weight lies in consecutive panels of `depth` inputs. */
INLINE size_t panel_index(size_t output, size_t input, size_t depth) {
    return (output / PANEL * depth + input / 2 * 2) * PANEL + output % PANEL * 2 + input % 2;
}

static void cache_destroy(kt_cache *cache) {
    if (!cache) return;
    region_free(&cache->region);
    free(cache);
}

static kt_status cache_create(kt_pool *pool, int32_t kv_heads, int32_t head_size, int32_t capacity,
                              kt_cache **created) {
    if (!is_size(kv_heads) || !is_size(head_size) || !is_size(capacity)) return KT_INVALID;
    kt_cache *cache = malloc(sizeof *cache);
    if (!cache) return KT_NO_MEMORY;
    *cache = (kt_cache){.pool = pool, .kv_heads = kv_heads, .head_size = head_size,
                        .capacity = capacity, .depth = round_up(head_size, GROUP)};
    size_t blocks = kv_heads * divide_up(capacity, CHUNK);
    if (!region_reserve(&cache->region, blocks, 2 * half_block_bytes(cache))) {
        cache_destroy(cache);
        return KT_NO_MEMORY;
    }
    *created = cache;
    return KT_OK;
}

typedef struct {
    const kt_cache *cache;
    Range positions;
    const float *keys, *values;
} Storing;

static void store_head(const Storing *storing, size_t head) {
    const kt_cache *cache = storing->cache;
    const size_t size = cache->head_size, depth = cache->depth;
    for (size_t position = storing->positions.first; position < storing->positions.end;
         position++) {
        uint16_t *keys = (uint16_t *)block_keys(cache, head, position);
        uint16_t *values = (uint16_t *)block_values(cache, head, position);
        size_t from = ((position - storing->positions.first) * cache->kv_heads + head) * size;
        for (size_t i = 0; i < size; i++) {
            keys[panel_index(position % CHUNK, i, depth)] = float_to_bf16(storing->keys[from + i]);
            values[panel_index(i, position % CHUNK, CHUNK)] =
                float_to_bf16(storing->values[from + i]);
        }
    }
}

/* Products run to the end of a group. Values left there by a longer sequence get
 * weight zero, but a NaN among them would still spread. */
static void clear_discarded_values(const kt_cache *cache, size_t head, size_t new_length) {
    size_t end = min_size(round_up(new_length, GROUP), cache->stale_end);
    for (size_t position = new_length; position < end; position++) {
        uint16_t *values = (uint16_t *)block_values(cache, head, position);
        for (size_t i = 0; i < cache->head_size; i++)
            values[panel_index(i, position % CHUNK, CHUNK)] = 0;
    }
}

static void store_task(const void *job, size_t head, uint8_t *scratch) {
    (void)scratch;
    const Storing *storing = job;
    store_head(storing, head);
    clear_discarded_values(storing->cache, head, storing->positions.end);
}

static kt_status cache_store(kt_cache *cache, int32_t position, int32_t tokens, const float *keys,
                             const float *values) {
    if (position < 0 || tokens < 0 || (size_t)position > cache->length) return KT_INVALID;
    Storing storing = {cache, {position, (size_t)position + tokens}, keys, values};
    if (storing.positions.end > cache->capacity) return KT_INVALID;
    pool_run(cache->pool, cache->kv_heads, store_task, &storing);
    cache->length = storing.positions.end;
    cache->stale_end = max_size(cache->stale_end, cache->length);
    return KT_OK;
}
