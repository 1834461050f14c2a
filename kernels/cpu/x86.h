/* AVX-512 and AMX instructions written as assembly: the extensions, so that one library
 * runs on every AVX-512 CPU and uses them only after asking CPUID, and those that must
 * keep a sum in its register. */
#pragma once

#include <cpuid.h>
#include <immintrin.h>

/* An older compiler comes with an assembler that may not know them. */
#ifdef __clang__
#define MAY_USE_VNNI (__clang_major__ >= 6)
#define MAY_USE_BF16 (__clang_major__ >= 9)
#else
#define MAY_USE_VNNI (__GNUC__ >= 8)
#define MAY_USE_BF16 (__GNUC__ >= 10)
#endif

static uint32_t cpu_extensions(void) {
    unsigned a, b, c, d;
    uint32_t found = 0;
    __cpuid_count(7, 0, a, b, c, d);
    if (MAY_USE_VNNI && (c >> 11 & 1)) found |= KT_EXTENSION_VNNI;
    if (a < 1) return found;
    __cpuid_count(7, 1, a, b, c, d);
    if (MAY_USE_BF16 && (a >> 5 & 1)) found |= KT_EXTENSION_BF16;
    return found;
}

INLINE Floats vfmadd231ps(Floats sum, Floats a, Floats b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

INLINE Ints vpaddw(Ints sum, Ints term) {
    __asm__ volatile("vpaddw %1, %0, %0" : "+v"(sum) : "v"(term));
    return sum;
}

INLINE Ints vpdpbusd(Ints sum, Words unsigned_bytes, Words signed_bytes) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sum;
}

INLINE Floats vdpbf16ps(Floats sum, Words a, Words b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

INLINE Words vcvtne2ps2bf16(Floats low, Floats high) {
    Words pairs;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(low), "v"(high));
    return pairs;
}

#ifdef KT_LEVEL_AMX
#include <sys/syscall.h>
#include <unistd.h>

/* Linux gives tile registers only to a process that asks. */
static bool request_tiles(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}

/* GCC's intrinsics for these do not tell the optimiser which memory they touch. */
#define LDTILECFG(config) __asm__ volatile("ldtilecfg (%0)" : : "r"(config) : "memory")
#define TILERELEASE() __asm__ volatile("tilerelease")
#define TILEZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define TILELOADD(tile, from, stride) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"((size_t)(stride)) : "memory")
#define TILESTORED(tile, to, stride) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"((size_t)(stride)) : "memory")
#define TDPBF16PS(sum, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sum : :)
#endif
