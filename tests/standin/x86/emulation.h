/* Stands in for kernels/cpu/x86.h on a CPU with only AVX2: AVX-512 through SIMDe,
 * and AMX through the tile registers below, after Intel's description of each
 * instruction. A use of tiles that real hardware would fault on aborts. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/cvts.h>
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/set1.h>

#define MAY_USE_VNNI 1
#define MAY_USE_BF16 1

static uint32_t cpu_extensions(void) { return KT_EXTENSION_VNNI | KT_EXTENSION_BF16; }

static Floats vfmadd231ps(Floats sum, Floats a, Floats b) {
    return simde_mm512_fmadd_ps(a, b, sum);
}

static Ints vpaddw(Ints sum, Ints term) {
    return (Ints)simde_mm512_add_epi16((simde__m512i)sum, (simde__m512i)term);
}

static Ints vpdpbusd(Ints sum, Words unsigned_bytes, Words signed_bytes) {
    return (Ints)simde_mm512_dpbusd_epi32((simde__m512i)sum, (simde__m512i)unsigned_bytes,
                                          (simde__m512i)signed_bytes);
}

static Floats vdpbf16ps(Floats sum, Words a, Words b) {
    return simde_mm512_dpbf16_ps(sum, (simde__m512bh)a, (simde__m512bh)b);
}

/* SIMDe lacks this one. */
static Words vcvtne2ps2bf16(Floats low, Floats high) {
    Halves pairs;
    for (int lane = 0; lane < LANES; lane++) {
        pairs[lane] = float_to_bf16(low[lane]);
        pairs[LANES + lane] = float_to_bf16(high[lane]);
    }
    return (Words)pairs;
}

#ifdef KT_LEVEL_AMX
#include <assert.h>

static bool tiles_requested;

static _Thread_local struct {
    uint8_t config[64];
    Words rows[8][16];
} unit;

static bool request_tiles(void) { return tiles_requested = true; }

static size_t row_bytes(int tile) {
    return unit.config[16 + 2 * tile] | unit.config[17 + 2 * tile] << 8;
}

static size_t row_count(int tile) {
    assert(tiles_requested && unit.config[0] == 1 && unit.config[48 + tile] > 0);
    return unit.config[48 + tile];
}

static void LDTILECFG(const void *config) {
    memset(&unit, 0, sizeof unit);
    memcpy(unit.config, config, sizeof unit.config);
    for (int i = 1; i < 16; i++) assert(unit.config[i] == 0);
    for (int tile = 0; tile < 16; tile++) {
        assert(row_bytes(tile) <= (tile < 8 ? 64 : 0));
        assert(unit.config[48 + tile] <= (tile < 8 ? 16 : 0));
    }
}

static void TILERELEASE(void) { memset(&unit, 0, sizeof unit); }
static void TILEZERO(int tile) { memset(unit.rows[tile], 0, row_count(tile) * sizeof(Words)); }

static void TILELOADD(int tile, const void *from, size_t stride) {
    for (size_t row = 0; row < row_count(tile); row++)
        memcpy(&unit.rows[tile][row], (const char *)from + row * stride, row_bytes(tile));
}

static void TILESTORED(int tile, void *to, size_t stride) {
    for (size_t row = 0; row < row_count(tile); row++)
        memcpy((char *)to + row * stride, &unit.rows[tile][row], row_bytes(tile));
}

/* sum[m][n] += a[m][2k] * b[k][2n] + a[m][2k + 1] * b[k][2n + 1] */
static void TDPBF16PS(int sum, int a, int b) {
    assert(sum != a && sum != b && a != b);
    assert(row_count(sum) == row_count(a) && row_bytes(sum) == row_bytes(b));
    assert(row_bytes(a) / 4 == row_count(b));
    for (size_t m = 0; m < row_count(sum); m++) {
        Floats total = (Floats)unit.rows[sum][m];
        for (size_t k = 0; k < row_count(b); k++)
            total = vdpbf16ps(total, unit.rows[a][m][k] + (Words){0}, unit.rows[b][k]);
        unit.rows[sum][m] = (Words)total;
    }
}
#endif
