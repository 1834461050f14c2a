#!/usr/bin/env bash
# peers.sh LEVEL [--threads N] [--shape deepseek-v3] [--kernels bf16 ...] [--rounds N]
# Fetches ggml, kt_kernel and PyTorch, holds all of them to one CPU level (avx2, avx512 or amx),
# and prints the table of docs/performance.md. KT names the kt to use; by default, this checkout's.
set -euo pipefail
cd "$(dirname "$0")/../setup"
# shellcheck source=tests/setup/variables
. ./variables

level=${1:?usage: peers.sh avx2|avx512|amx [OPTION...]}
shift
case $level in
avx2) export KT_KERNEL_CPU_VARIANT=avx2 ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 ;;
avx512)
    export ONEDNN_MAX_CPU_ISA=AVX512_CORE_BF16 MKL_ENABLE_INSTRUCTIONS=AVX512_E3
    if grep -qw amx_tile /proc/cpuinfo; then export KT_KERNEL_CPU_VARIANT=avx512_bf16; fi
    ;;
amx) ;;
*) echo "peers.sh: $level is not one of avx2, avx512, amx" >&2 && exit 2 ;;
esac

bash tools.sh >&2
bash envs.sh healthy >&2
cd ../..
shim=$(tests/bench/peers/fetch-ggml.sh "$level")

kt=(cargo run --quiet --bin kt --)
[ -z "${KT:-}" ] || kt=("$KT")
artifacts=$(mktemp -d)
trap 'rm -r "$artifacts"' EXIT
"${kt[@]}" build --arch "$level" --artifacts "$artifacts" >&2

"$KT_TEST_CACHE/envs/healthy/bin/python" -B tests/bench/peers/compare.py \
    --library "$artifacts/$level"-*.so --shim "$shim" "$@"
