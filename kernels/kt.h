/* The interface of a CPU kernel library made by `kt build`.
 *
 * A library exports one symbol, the table `kt_kernels`. It is plain data, so
 * `abi_version` and `level` can be read on any CPU. Call its functions only on
 * a CPU that has that level.
 *
 * Within one ABI version nothing here changes. Arrays are dense and row-major
 * and need only their element's alignment. A pool, and everything made from it,
 * serves one call at a time. */
#ifndef KT_H
#define KT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KT_ABI_VERSION 1

/* The most that a size, a count of tokens or a count of routes may be. */
#define KT_MAX_SIZE (1 << 24)
#define KT_MAX_THREADS 4096

/* An entry of `ids` that this layer leaves to someone else, such as a GPU. */
#define KT_SKIP (-1)

typedef int32_t kt_status;
enum {
    KT_OK = 0,
    KT_INVALID = 1,     /* a size, format or expert id is out of range */
    KT_NO_MEMORY = 2,   /* memory or threads ran out */
    KT_UNSUPPORTED = 3, /* the operating system refuses AMX to this process */
};

/* How a weight matrix of `rows` outputs by `columns` inputs is handed over. */
enum {
    KT_BF16 = 0, /* bfloat16 */
    KT_FP8 = 1,  /* e4m3fn, times one float for each block of 128 by 128 */
    KT_Q4_K = 2, /* GGUF's 144-byte blocks; `columns` is a multiple of 256 */
};

/* Instructions that a level uses where the CPU has them. */
enum {
    KT_EXTENSION_VNNI = 1,
    KT_EXTENSION_BF16 = 2,
};

typedef struct kt_pool kt_pool;       /* threads and their scratch memory */
typedef struct kt_experts kt_experts; /* one layer's routed experts */
typedef struct kt_cache kt_cache;     /* one layer's keys and values, in bfloat16 */

typedef struct kt_matrix {
    const void *data;
    const float *scales; /* KT_FP8 only: [ceil(rows / 128)][ceil(columns / 128)] */
} kt_matrix;

typedef struct kt_table {
    uint32_t abi_version; /* first in every version */
    char level[12];       /* "portable", "avx2", "avx512" or "amx" */

    /* `threads` counts the caller. `avoid` is a set of KT_EXTENSION_ bits not to use. */
    kt_status (*pool_create)(int32_t threads, uint32_t avoid, kt_pool **pool);
    /* The KT_EXTENSION_ bits in use. */
    uint32_t (*pool_extensions)(const kt_pool *pool);
    /* Destroy its layers and caches first. Every destroy function accepts NULL. */
    void (*pool_destroy)(kt_pool *pool);

    kt_status (*experts_create)(kt_pool *pool, int32_t format, int32_t count, int32_t hidden,
                                int32_t intermediate, kt_experts **experts);
    /* Copies one expert in. gate and up are [intermediate][hidden]; down is
     * [hidden][intermediate]. Experts that are never loaded take no memory. */
    kt_status (*experts_load)(kt_experts *experts, int32_t id, const kt_matrix *gate,
                              const kt_matrix *up, const kt_matrix *down);
    /* y[t] = sum over r of weights[t][r] * down(silu(gate x[t]) * up x[t]), with the
     * matrices of expert ids[t][r], which is a loaded expert or KT_SKIP.
     * x and y are [tokens][hidden]; ids and weights are [tokens][top_k]. */
    kt_status (*experts_forward)(kt_experts *experts, int32_t tokens, int32_t top_k,
                                 const float *x, const int32_t *ids, const float *weights,
                                 float *y);
    void (*experts_destroy)(kt_experts *experts);

    kt_status (*cache_create)(kt_pool *pool, int32_t kv_heads, int32_t head_size,
                              int32_t capacity, kt_cache **cache);
    /* Keeps the first `position` tokens and appends `tokens` more.
     * keys and values are [tokens][kv_heads][head_size]. */
    kt_status (*cache_store)(kt_cache *cache, int32_t position, int32_t tokens,
                             const float *keys, const float *values);
    /* Causal attention for the cache's last `tokens` tokens: softmax(scale * q k) v.
     * queries and out are [tokens][heads][head_size]; query head h reads KV head
     * h / (heads / kv_heads). `scale` is positive. */
    kt_status (*cache_attend)(kt_cache *cache, int32_t tokens, int32_t heads, float scale,
                              const float *queries, float *out);
    void (*cache_destroy)(kt_cache *cache);
} kt_table;

extern const kt_table kt_kernels;

#ifdef __cplusplus
}
#endif

#endif
