#!/usr/bin/env bash
# What the tests of `kt build`, `kt env` and `kt doctor --for build` need beyond tools.sh.
set -euo pipefail

# The oldest NVRTC in use: it has no Blackwell targets and no FP8 matrix instructions.
nvrtc=$KT_TEST_CACHE/nvrtc-12.1
if [ ! -e "$nvrtc/READY" ]; then
    uv pip install --quiet --python "$KT_TEST_CACHE/tools/bin/python" \
        --target "$nvrtc" nvidia-cuda-nvrtc-cu12==12.1.105
    touch "$nvrtc/READY"
fi

# In a prefix of their own, since other tests need a host without hwloc.
deps=$KT_TEST_CACHE/build-deps
if [ ! -e "$deps/READY" ]; then
    micromamba create --quiet --yes --prefix "$deps" --channel conda-forge libhwloc libnuma fish
    touch "$deps/READY"
fi
