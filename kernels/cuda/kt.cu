// The entry points of kt's GPU artifact. src/cuda/ launches them, and docs/gpu.md describes them.
//
// Nothing here includes a CUDA header, because NVRTC's wheels ship none. An entry point that the
// target or the compiler cannot make is left out, and the host picks from those it finds.

#include "ptx.cuh"
#include "numbers.cuh"
#include "moe.cuh"
#include "moe_decode.cuh"
#include "attention.cuh"
#include "attention_decode.cuh"
#if KT_BF16_MMA
#include "tile.cuh"
#include "moe_prefill.cuh"
#include "attention_prefill.cuh"
#endif

// Blocks that should fit on a multiprocessor at once. Unless it is told, ptxas aims higher by
// itself, and spills registers to get there.
constexpr int STREAMING = 3;
constexpr int TILED = 2;

#define KT_KERNEL(name, blocks, Arguments, ...)                                                  \
  extern "C" __global__ void __launch_bounds__(THREADS, blocks) name(const Arguments arguments) { \
    __VA_ARGS__(arguments);                                                                      \
  }

KT_KERNEL(kt_moe_decode_gate_up_bf16, STREAMING, Projection, moe_decode<GateUp, Bf16>)
KT_KERNEL(kt_moe_decode_down_bf16, STREAMING, Projection, moe_decode<Down, Bf16>)
KT_KERNEL(kt_moe_decode_gate_up_fp8, STREAMING, Projection, moe_decode<GateUp, Fp8>)
KT_KERNEL(kt_moe_decode_down_fp8, STREAMING, Projection, moe_decode<Down, Fp8>)
KT_KERNEL(kt_moe_combine, STREAMING, Combination, moe_combine)
KT_KERNEL(kt_attention_decode_64, STREAMING, Attention, attention_decode<64>)
KT_KERNEL(kt_attention_decode_128, STREAMING, Attention, attention_decode<128>)
KT_KERNEL(kt_attention_merge, STREAMING, Attention, attention_merge)

#if KT_BF16_MMA
KT_KERNEL(kt_moe_prefill_gate_up_bf16, TILED, Projection, moe_prefill<GateUp, Bf16, Bf16>)
KT_KERNEL(kt_moe_prefill_down_bf16, TILED, Projection, moe_prefill<Down, Bf16, Bf16>)
KT_KERNEL(kt_attention_prefill_64, TILED, Attention, attention_prefill<64>)
KT_KERNEL(kt_attention_prefill_128, TILED, Attention, attention_prefill<128>)
#endif

#if KT_FP8_MMA
KT_KERNEL(kt_moe_quantise, STREAMING, Quantisation, moe_quantise)
KT_KERNEL(kt_moe_prefill_gate_up_fp8, TILED, Projection, moe_prefill<GateUp, Fp8, Fp8>)
KT_KERNEL(kt_moe_prefill_down_fp8, TILED, Projection, moe_prefill<Down, Fp8, Fp8>)
#elif KT_BF16_MMA
KT_KERNEL(kt_moe_prefill_gate_up_fp8_widened, TILED, Projection, moe_prefill<GateUp, Fp8, Bf16>)
KT_KERNEL(kt_moe_prefill_down_fp8_widened, TILED, Projection, moe_prefill<Down, Fp8, Bf16>)
#endif
