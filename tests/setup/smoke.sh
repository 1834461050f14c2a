#!/usr/bin/env bash
# Older kt-kernel releases, whose wrappers differ. They go on PYTHONPATH over the healthy environment.
set -euo pipefail

bash envs.sh healthy
for version in 0.5.3 0.6.4; do
    folder=$KT_TEST_CACHE/kt-kernel/$version
    [ -e "$folder/READY" ] && continue
    rm -rf "$folder"
    uv pip install --quiet --python "$KT_TEST_CACHE/envs/healthy/bin/python" --target "$folder" \
        --no-deps --only-binary :all: "kt-kernel==$version"
    touch "$folder/READY"
done
