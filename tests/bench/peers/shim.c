/* What ctypes cannot do by itself: ggml's graphs, built as llama.cpp builds them,
 * and a plain read of memory. */
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-alloc.h"
#include "ggml-cpu.h"

typedef struct ggml_tensor Tensor;

typedef struct {
    void *inputs[3];
    void *output;
    ggml_backend_t backend;
    struct ggml_cgraph *graph;
} Graph;

static struct ggml_context *new_context(void) {
    return ggml_init((struct ggml_init_params){.mem_size = 1 << 20, .no_alloc = true});
}

static ggml_backend_buffer_type_t repacking_buffers(void) {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    ggml_backend_dev_get_extra_bufts_t list =
        ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t *type = list(ggml_backend_reg_dev_get(cpu, 0)); *type; type++)
        if (strcmp(ggml_backend_buft_name(*type), "CPU_REPACK") == 0) return *type;
    abort();
}

static void stay_quiet(enum ggml_log_level level, const char *text, void *data) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, data);
}

Tensor *shim_tensor(int type, int count, int rows, int columns, const void *data, bool repack) {
    ggml_log_set(stay_quiet, stderr);
    ggml_cpu_init();
    struct ggml_context *context = new_context();
    Tensor *tensor = ggml_new_tensor_3d(context, type, columns, rows, count);
    ggml_backend_alloc_ctx_tensors_from_buft(
        context, repack ? repacking_buffers() : ggml_backend_cpu_buffer_type());
    ggml_backend_tensor_set(tensor, data, 0, ggml_nbytes(tensor));
    return tensor;
}

static Graph *finish(struct ggml_context *context, Tensor *output, int threads) {
    Graph *graph = calloc(1, sizeof *graph);
    graph->backend = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(graph->backend, threads);
    graph->graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph->graph, output);
    ggml_backend_alloc_ctx_tensors(context, graph->backend);
    graph->output = output->data;
    return graph;
}

/* Its inputs are x, ids and weights. */
Graph *shim_experts(Tensor *gate, Tensor *up, Tensor *down, int tokens, int top_k, int threads) {
    struct ggml_context *c = new_context();
    Tensor *x = ggml_new_tensor_3d(c, GGML_TYPE_F32, gate->ne[0], 1, tokens);
    Tensor *ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, top_k, tokens);
    Tensor *weights = ggml_new_tensor_3d(c, GGML_TYPE_F32, 1, top_k, tokens);
    Tensor *h =
        ggml_swiglu_split(c, ggml_mul_mat_id(c, gate, x, ids), ggml_mul_mat_id(c, up, x, ids));
    Tensor *each = ggml_mul(c, ggml_mul_mat_id(c, down, h, ids), weights), *sum = NULL;
    for (int k = 0; k < top_k; k++) {
        Tensor *one = ggml_view_2d(c, each, each->ne[0], tokens, each->nb[2], k * each->nb[1]);
        sum = sum ? ggml_add(c, sum, one) : one;
    }
    Graph *graph = finish(c, sum, threads);
    memcpy(graph->inputs, (void *[]){x->data, ids->data, weights->data}, sizeof graph->inputs);
    return graph;
}

/* Its inputs are the queries, as [token][head], and a half-precision mask. */
Graph *shim_attention(Tensor *keys, Tensor *values, int tokens, int heads, int threads) {
    struct ggml_context *c = new_context();
    Tensor *queries = ggml_new_tensor_3d(c, GGML_TYPE_F32, keys->ne[0], heads, tokens);
    Tensor *mask = ggml_new_tensor_2d(c, GGML_TYPE_F16, keys->ne[1], tokens);
    Tensor *out = ggml_flash_attn_ext(c, ggml_permute(c, queries, 0, 2, 1, 3), keys, values, mask,
                                      1 / sqrtf(keys->ne[0]), 0, 0);
    ggml_prec_set_acc(out, GGML_PREC_F32);
    Graph *graph = finish(c, out, threads);
    memcpy(graph->inputs, (void *[]){queries->data, mask->data, NULL}, sizeof graph->inputs);
    return graph;
}

void shim_compute(Graph *graph) { ggml_backend_graph_compute(graph->backend, graph->graph); }

/* Four streams a thread, since one cannot keep a core's memory requests full. */
uint64_t shim_read(const void *memory, size_t bytes, int threads) {
    typedef uint64_t Line __attribute__((vector_size(64), aligned(8)));
    size_t length = bytes / sizeof(Line) / threads / 4;
    uint64_t result = 0;
#pragma omp parallel num_threads(threads) reduction(^ : result)
    {
        const Line *lines = (const Line *)memory + omp_get_thread_num() * 4 * length;
        Line sum = {0};
        for (size_t i = 0; i < length; i++)
            sum ^= lines[i] ^ lines[i + length] ^ lines[i + 2 * length] ^ lines[i + 3 * length];
        for (int lane = 0; lane < 8; lane++) result ^= sum[lane];
    }
    return result;
}
