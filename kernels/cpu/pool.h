/* Worker threads. A job is a numbered set of tasks, cut into one run for each
 * NUMA node. A thread drains its own node's run and then helps the others, so a
 * job never waits for a thread that has not begun. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "amx.h"
#include "memory.h"
#include "simd.h"

/* `scratch` is the running thread's own. */
typedef void Task(const void *job, size_t task, uint8_t *scratch);

typedef struct {
    kt_pool *pool;
    pthread_t thread;
    size_t node;
    Region scratch;
} Worker;

typedef struct {
    _Alignas(CACHE_LINE) atomic_size_t next;
    size_t end;
} Queue;

struct kt_pool {
    size_t threads, node_count, spins;
    uint32_t extensions;
    Worker *workers; /* the first stands for the caller */
    Node nodes[MAX_NODES];
    Region shared; /* what one job of a call hands to the next */

    Task *task;
    const void *job;
    Queue queues[MAX_NODES];

    _Alignas(CACHE_LINE) atomic_uint jobs_posted;
    atomic_bool open, stopping;
    _Alignas(CACHE_LINE) atomic_uint working;
    atomic_uint sleeping;
    pthread_mutex_t lock;
    pthread_cond_t wake;
};

/* A few milliseconds outlast the gap between layers: a thread that slept through it may be
 * woken on the caller's own CPU. Threads that must share CPUs give way almost at once. */
enum { LONG_SPINS = 150000, SHORT_SPINS = 1000 };

INLINE void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static void drain_queues(kt_pool *pool, const Worker *worker) {
    tiles_acquire();
    for (size_t step = 0; step < pool->node_count; step++) {
        Queue *queue = &pool->queues[(worker->node + step) % pool->node_count];
        for (size_t task; (task = atomic_fetch_add(&queue->next, 1)) < queue->end;)
            pool->task(pool->job, task, worker->scratch.bytes);
    }
    tiles_release();
}

static void await_job(kt_pool *pool, unsigned seen) {
    for (size_t spin = 0; spin < pool->spins; spin++) {
        if (pool->jobs_posted != seen) return;
        relax();
    }
    pthread_mutex_lock(&pool->lock);
    pool->sleeping++;
    while (pool->jobs_posted == seen) pthread_cond_wait(&pool->wake, &pool->lock);
    pool->sleeping--;
    pthread_mutex_unlock(&pool->lock);
}

static void post_job(kt_pool *pool) {
    pool->jobs_posted++;
    if (pool->sleeping == 0) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void *worker_main(void *argument) {
    Worker *worker = argument;
    kt_pool *pool = worker->pool;
    if (pool->node_count > 1)
        sched_setaffinity(0, sizeof(cpu_set_t), &pool->nodes[worker->node].cpus);
    for (unsigned seen = 0;;) {
        await_job(pool, seen);
        seen = pool->jobs_posted;
        if (pool->stopping) return NULL;
        /* Counted before looking, so the caller cannot replace a job that we saw open. */
        pool->working++;
        if (pool->open) drain_queues(pool, worker);
        pool->working--;
    }
}

/* The caller is not ours to pin, so it starts with the node that it happens to be on. */
static size_t callers_node(const kt_pool *pool) {
    int cpu = sched_getcpu();
    for (size_t node = 1; node < pool->node_count; node++)
        if (cpu >= 0 && CPU_ISSET(cpu, &pool->nodes[node].cpus)) return node;
    return 0;
}

static void pool_run(kt_pool *pool, size_t tasks, Task *task, const void *job) {
    pool->task = task;
    pool->job = job;
    for (size_t node = 0; node < pool->node_count; node++) {
        Range run = share((Range){0, tasks}, node, pool->node_count);
        pool->queues[node].next = run.first;
        pool->queues[node].end = run.end;
    }
    pool->workers[0].node = callers_node(pool);
    pool->open = true;
    if (tasks > 1) post_job(pool);
    drain_queues(pool, &pool->workers[0]);
    pool->open = false;
    for (size_t spin = 0; pool->working > 0; spin++) {
        if (spin < SHORT_SPINS) relax();
        else sched_yield();
    }
}

/* How many parts to cut each of `items` into, for the threads to finish together. */
static size_t parts_to_balance(const kt_pool *pool, size_t items) {
    enum { TASKS_PER_THREAD = 8 };
    return pool->threads == 1 ? 1 : divide_up(TASKS_PER_THREAD * pool->threads, items);
}

static bool pool_reserve(kt_pool *pool, size_t scratch_bytes, size_t shared_bytes) {
    for (size_t i = 0; i < pool->threads; i++)
        if (!region_reserve(&pool->workers[i].scratch, 1, scratch_bytes)) return false;
    return region_reserve(&pool->shared, 1, shared_bytes);
}

static void pool_destroy(kt_pool *pool) {
    if (!pool) return;
    pool->stopping = true;
    post_job(pool);
    for (size_t i = 0; i < pool->threads; i++) {
        if (i > 0) pthread_join(pool->workers[i].thread, NULL);
        region_free(&pool->workers[i].scratch);
    }
    region_free(&pool->shared);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool->workers);
    free(pool);
}

static kt_status pool_create(int32_t threads, uint32_t avoid, kt_pool **created) {
    if (threads < 1 || threads > KT_MAX_THREADS) return KT_INVALID;
    if (!tiles_permitted()) return KT_UNSUPPORTED;
    kt_pool *pool = aligned_alloc(CACHE_LINE, sizeof *pool);
    Worker *workers = calloc(threads, sizeof *workers);
    if (!pool || !workers) {
        free(pool);
        free(workers);
        return KT_NO_MEMORY;
    }
    memset(pool, 0, sizeof *pool);
    pool->workers = workers;
    pool->extensions = cpu_extensions() & ~avoid;
    pool->node_count = max_size(1, find_nodes(pool->nodes, threads));
    pool->spins = threads <= allowed_cpus() ? LONG_SPINS : SHORT_SPINS;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);

    size_t home = callers_node(pool);
    for (pool->threads = 1; pool->threads < (size_t)threads; pool->threads++) {
        Worker *worker = &workers[pool->threads];
        worker->pool = pool;
        worker->node = (home + pool->threads) % pool->node_count;
        if (pthread_create(&worker->thread, NULL, worker_main, worker) != 0) {
            pool_destroy(pool);
            return KT_NO_MEMORY;
        }
    }
    *created = pool;
    return KT_OK;
}

static uint32_t pool_extensions(const kt_pool *pool) { return pool->extensions; }
