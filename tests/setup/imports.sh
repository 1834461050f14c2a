#!/usr/bin/env bash
# Single releases that the tests swap into a copy of the healthy environment to break it.
set -euo pipefail

for release in nvidia-nvjitlink-cu12==12.1.105 torchvision==0.23.0 torchaudio==2.8.0 \
    flashinfer-python==0.6.2 sglang==0.5.5 pynvml==11.5.3 numpy==1.26.4 scipy==1.10.1 \
    pydantic==1.10.18 torchao==0.18.0; do
    folder=$KT_TEST_CACHE/releases/${release%%==*}
    [ ! -e "$folder/READY" ] || continue
    uv pip install --quiet --python "$KT_TEST_CACHE/tools/bin/python" --no-deps \
        --only-binary :all: --target "$folder" "$release"
    touch "$folder/READY"
done
