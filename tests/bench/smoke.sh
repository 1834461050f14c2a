#!/usr/bin/env bash
# smoke.sh [KT]   times `kt run`: our CPU kernels, then every installed method beside importing torch.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tests/setup/variables
. tests/setup/variables
[ $# -gt 0 ] || cargo build --release --locked --quiet
kt=${1:-target/release/kt}
healthy=$KT_TEST_CACHE/envs/healthy
[ -e "$healthy/READY" ] || tests/setup/all

hyperfine --shell=none --warmup 1 --runs 10 --command-name "kt run --backend cpu" \
    "${kt@Q} run --backend cpu"
hyperfine --shell=none --warmup 1 --runs 3 \
    --command-name "import torch" "${healthy@Q}/bin/python -B -c 'import torch'" \
    --command-name "kt run --python healthy" "${kt@Q} run --python ${healthy@Q}"
