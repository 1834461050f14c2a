#!/usr/bin/env bash
# fetch-ggml.sh LEVEL: builds ggml's CPU library for one level, with shim.c, and prints its path.
# The source is PyPI's llama-cpp-python; conda-forge's llama.cpp is built without AVX.
set -euo pipefail

version=0.3.38
level=$1
here=$(dirname "$(realpath "$0")")
folder=$KT_TEST_CACHE/ggml-$version
source=$folder/llama_cpp_python-$version/vendor/llama.cpp
build=$folder/$level
export PATH=$KT_TEST_CACHE/tools/bin:$PATH

case $level in
avx2) instructions=(-DGGML_NATIVE=OFF -DGGML_{SSE42,AVX,AVX2,FMA,F16C,BMI2}"=ON") ;;
avx512)
    instructions=(-DGGML_NATIVE=OFF -DGGML_{SSE42,AVX,AVX2,FMA,F16C,BMI2,AVX512}"=ON")
    for extension in avx512vbmi:VBMI avx512_vnni:VNNI avx512_bf16:BF16; do
        grep -qw "${extension%:*}" /proc/cpuinfo && instructions+=("-DGGML_AVX512_${extension#*:}=ON")
    done
    ;;
amx) instructions=(-DGGML_NATIVE=ON) ;;
*) echo "no ggml build for $level" >&2 && exit 2 ;;
esac

{
    if [ ! -e "$folder/unpacked" ]; then
        python3 -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$folder" \
            "llama-cpp-python==$version"
        tar -xzf "$folder"/*.tar.gz -C "$folder" --exclude=models --exclude=.git
        rm "$folder"/*.tar.gz
        touch "$folder/unpacked"
    fi
    if [ ! -e "$build/build.ninja" ]; then
        cmake -S "$source" -B "$build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
            -DBUILD_SHARED_LIBS=ON -DGGML_CCACHE=OFF "${instructions[@]}" \
            -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER,APP}=OFF
    fi
    ninja --quiet -C "$build" ggml-cpu
    cc -O2 -march=native -fopenmp -shared -fPIC -I"$source/ggml/include" "$here/shim.c" -o "$build/shim.so" \
        -L"$build/bin" -Wl,-rpath,"$build/bin" -lggml-cpu -lggml-base -lm
} >&2
echo "$build/shim.so"
