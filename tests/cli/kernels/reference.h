/* Seeded inputs, guarded buffers, and the plainest statement of each kernel. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kt.h"

static char current_case[200];

#define REQUIRE(condition)                                                             \
    do {                                                                               \
        if (!(condition)) {                                                            \
            printf("FAILED %s: %s (line %d)\n", current_case, #condition, __LINE__);   \
            exit(1);                                                                   \
        }                                                                              \
    } while (0)

static uint64_t random_state;

static uint32_t random_bits(void) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(random_state >> 32);
}

static int between(int least, int most) { return least + random_bits() % (most - least + 1); }
static float noise(void) { return (float)(int32_t)random_bits() * 0x1p-31f; }

/* A buffer that ends at an unreadable page and follows a page of guard bytes. */
enum { PAGE = 4096, GUARD = 0xA5 };

static size_t guarded_span(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE + PAGE; }

static void *guarded(size_t bytes) {
    size_t span = guarded_span(bytes);
    uint8_t *start =
        mmap(NULL, span + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED && mprotect(start + span, PAGE, PROT_NONE) == 0);
    memset(start, GUARD, span);
    return start + span - bytes;
}

static void release(const void *buffer, size_t bytes) {
    size_t span = guarded_span(bytes);
    uint8_t *start = (uint8_t *)buffer + bytes - span;
    for (size_t i = 0; i < span - bytes; i++) REQUIRE(start[i] == GUARD);
    munmap(start, span + PAGE);
}

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint16_t truncate_to_bf16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits >> 16;
}

/* Values that bfloat16 holds exactly, as a model's are. */
static float *guarded_noise(size_t count, float scale) {
    float *values = guarded(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = from_bits((uint32_t)truncate_to_bf16(noise() * scale) << 16);
    return values;
}

/* A positive finite float of the given field widths. */
static float from_fields(int code, int mantissa_bits, int bias) {
    int one = 1 << mantissa_bits, exponent = code >> mantissa_bits, mantissa = code & (one - 1);
    int significand = exponent ? one + mantissa : mantissa;
    return ldexpf((float)significand, (exponent ? exponent : 1) - bias - mantissa_bits);
}

/* Random codes of a format, and the values that they stand for. */
typedef struct {
    kt_matrix stored;
    size_t data_bytes, scale_bytes;
    int rows, columns;
    float *values;
} Matrix;

static void fill_bf16(Matrix *m, uint16_t *codes) {
    for (int i = 0; i < m->rows * m->columns; i++) {
        codes[i] = truncate_to_bf16(2 * noise() / sqrtf(m->columns));
        m->values[i] = from_bits((uint32_t)codes[i] << 16);
    }
}

/* Some blocks hold only subnormals, so that flushing those to zero shows. */
static void fill_fp8(Matrix *m, uint8_t *codes, float *scales) {
    int across = (m->columns + 127) / 128;
    for (int block = 0; block < (m->rows + 127) / 128 * across; block++) {
        int largest = between(0, 2) ? 0x7E : 0x07;
        scales[block] = (2 + noise()) / from_fields(largest, 3, 7) / sqrtf(m->columns);
        int top = block / across * 128, left = block % across * 128;
        for (int row = top; row < top + 128 && row < m->rows; row++) {
            for (int column = left; column < left + 128 && column < m->columns; column++) {
                int i = row * m->columns + column, code = between(0, largest),
                    negative = between(0, 1);
                codes[i] = code | negative << 7;
                m->values[i] = (negative ? -1 : 1) * from_fields(code, 3, 7) * scales[block];
            }
        }
    }
}

static void fill_q4_k(Matrix *m, uint8_t *block) {
    for (int first = 0; first < m->rows * m->columns; first += 256, block += 144) {
        uint16_t halves[2] = {between(0x200, 0x900), between(0x1000, 0x1400)};
        memcpy(block, halves, sizeof halves);
        for (int i = 4; i < 144; i++) block[i] = random_bits();
        const uint8_t *s = block + 4, *q = block + 16;
        for (int i = 0; i < 256; i++) {
            int g = i / 32;
            int scale = g < 4 ? s[g] % 64 : s[g + 4] % 16 + s[g - 4] / 64 * 16;
            int minimum = g < 4 ? s[g + 4] % 64 : s[g + 4] / 16 + s[g] / 64 * 16;
            int byte = q[i / 64 * 32 + i % 32], nibble = g % 2 ? byte / 16 : byte % 16;
            m->values[first + i] = from_fields(halves[0], 10, 15) * scale * nibble -
                                   from_fields(halves[1], 10, 15) * minimum;
        }
    }
}

static Matrix random_matrix(int format, int rows, int columns) {
    size_t count = (size_t)rows * columns;
    Matrix m = {.rows = rows, .columns = columns, .values = malloc(count * sizeof(float))};
    m.data_bytes = format == KT_BF16 ? 2 * count : format == KT_FP8 ? count : count / 256 * 144;
    m.scale_bytes = (rows + 127) / 128 * ((columns + 127) / 128) * sizeof(float);
    void *data = guarded(m.data_bytes), *scales = guarded(m.scale_bytes);
    if (format == KT_BF16) fill_bf16(&m, data);
    if (format == KT_FP8) fill_fp8(&m, data, scales);
    if (format == KT_Q4_K) fill_q4_k(&m, data);
    m.stored = (kt_matrix){data, scales};
    return m;
}

static void release_matrix(const Matrix *m) {
    release(m->stored.data, m->data_bytes);
    release(m->stored.scales, m->scale_bytes);
    free(m->values);
}

static double dot(const float *a, const float *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return sum;
}

typedef struct {
    Matrix gate, up, down;
} Expert;

static void add_expert(const Expert *e, const float *x, float weight, double *y) {
    int hidden = e->gate.columns, intermediate = e->gate.rows;
    float h[intermediate];
    for (int i = 0; i < intermediate; i++) {
        double gate = dot(e->gate.values + i * hidden, x, hidden);
        h[i] = gate / (1 + exp(-gate)) * dot(e->up.values + i * hidden, x, hidden);
    }
    for (int i = 0; i < hidden; i++)
        y[i] += weight * dot(e->down.values + i * intermediate, h, intermediate);
}

/* One query against `count` keys and values that lie `stride` apart. */
static void attend(const float *query, const float *keys, const float *values, int count,
                   int stride, int size, float scale, double *out) {
    double weights[count], peak = -INFINITY, total = 0;
    for (int t = 0; t < count; t++) {
        weights[t] = scale * dot(query, keys + t * stride, size);
        peak = fmax(peak, weights[t]);
    }
    for (int t = 0; t < count; t++) total += weights[t] = exp(weights[t] - peak);
    for (int t = 0; t < count; t++)
        for (int i = 0; i < size; i++) out[i] += weights[t] / total * values[t * stride + i];
}

/* Relative L2 error of the worst row, against its own size or the average if that
 * is more. NaN if any value is. */
static double worst_error(const float *actual, const double *expected, int rows, int width) {
    double average = 1e-30, worst = 0;
    for (int i = 0; i < rows * width; i++) average += expected[i] * expected[i] / rows;
    for (int row = 0; row < rows; row++) {
        double difference = 0, size = 0;
        for (int i = row * width; i < (row + 1) * width; i++) {
            difference += (actual[i] - expected[i]) * (actual[i] - expected[i]);
            size += expected[i] * expected[i];
        }
        if (isnan(difference)) return NAN;
        worst = fmax(worst, sqrt(difference / fmax(size, average)));
    }
    return worst;
}
