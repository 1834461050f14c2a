// What the target can do, and the PTX instructions that CUDA C++ reaches only through headers.
#pragma once

#define KT_BF16_MMA (__CUDA_ARCH__ >= 800)
// FP8 mma came with PTX ISA 8.4, in CUDA 12.4.
#define KT_FP8_MMA \
  (__CUDA_ARCH__ >= 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204)

#define KT_INLINE __device__ __forceinline__

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;

constexpr int WARP = 32;
constexpr int WARPS = 4;
// Every kernel runs in blocks of this many threads.
constexpr int THREADS = WARP * WARPS;

KT_INLINE int lane_index() { return threadIdx.x % WARP; }
KT_INLINE int warp_index() { return threadIdx.x / WARP; }
KT_INLINE int divide_up(int count, int size) { return (count + size - 1) / size; }

// The widest load that a thread can make.
struct alignas(16) Chunk {
  u32 words[4];
};
constexpr int CHUNK_BYTES = sizeof(Chunk);

KT_INLINE Chunk load_chunk(const void* global) {
  Chunk chunk;
  // Volatile keeps the load behind the bounds check that guards it.
  asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.words[0]), "=r"(chunk.words[1]), "=r"(chunk.words[2]),
                 "=r"(chunk.words[3])
               : "l"(__cvta_generic_to_global(global)));
  return chunk;
}

KT_INLINE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// Sum and maximum over each run of LANES neighbouring lanes. The whole warp must call them.
template <int LANES>
KT_INLINE float sum_across(float value) {
#pragma unroll
  for (int step = LANES / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

template <int LANES>
KT_INLINE float max_across(float value) {
#pragma unroll
  for (int step = LANES / 2; step > 0; step /= 2) {
    value = fmaxf(value, __shfl_xor_sync(~0u, value, step));
  }
  return value;
}

#if KT_BF16_MMA

KT_INLINE u32 shared_address(const void* shared) { return u32(__cvta_generic_to_shared(shared)); }

// Starts copying the chunk at `base + offset` into shared memory, or zeros where it is not
// `present`. Nothing is read then, and the address given is still one inside the buffer.
KT_INLINE void start_copy(Chunk* shared, const void* base, size_t offset, bool present) {
  const u8* source = static_cast<const u8*>(base) + (present ? offset : 0);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(source)),
                 "r"(present ? CHUNK_BYTES : 0)
               : "memory");
}

// Waits until the copies of every thread in the block have arrived.
KT_INLINE void finish_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// Loads four matrices of 8 rows by one chunk. Lanes 8i to 8i+7 name the rows of matrix i, and
// each lane receives word `lane % 4` of row `lane / 4` of every matrix.
KT_INLINE void load_matrices(u32 (&matrices)[4], const Chunk* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(shared_address(row))
               : "memory");
}

KT_INLINE void load_matrices_transposed(u32 (&matrices)[4], const Chunk* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(shared_address(row))
               : "memory");
}

// sums (16 x 8) += a (16 x two chunks) * b (8 x two chunks) transposed.
// With g = lane / 4 and t = lane % 4, a lane holds
//   a:    word t of chunk 0 in rows g and g + 8, then the same of chunk 1;
//   b:    word t of chunks 0 and 1 in row g;
//   sums: columns 2t and 2t + 1 of row g, then the same of row g + 8.
#define KT_MMA(name, shape_and_types)                                                   \
  KT_INLINE void name(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {            \
    asm volatile("mma.sync.aligned." shape_and_types                                    \
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"     \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));       \
  }

KT_MMA(mma_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32")
#if KT_FP8_MMA
KT_MMA(mma_fp8, "m16n8k32.row.col.f32.e4m3.e4m3.f32")
#endif

#endif  // KT_BF16_MMA
