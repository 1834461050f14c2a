#!/usr/bin/env bash
# fleet.sh [KT]   times `kt diff` on 100 and 1,000 snapshots of a real install.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=tests/setup/variables
. tests/setup/variables
[ $# -gt 0 ] || cargo build --release --locked --quiet
kt=${1:-target/release/kt}
[ -e "$KT_TEST_CACHE/envs/healthy/READY" ] || tests/setup/all

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$kt" doctor --python "$KT_TEST_CACHE/envs/healthy" --save "$work/one.json" >/dev/null
echo "one snapshot: $(wc -c <"$work/one.json") bytes"

for size in 100 1000; do
    mkdir "$work/$size"
    # No two files are alike, and one node in fifty has another torch.
    for node in $(seq "$size"); do
        edits="s/\"available\": [0-9]*/\"available\": $node/"
        [ $((node % 50)) != 0 ] || edits+='; s/"2\.9\.1"/"2.10.0"/'
        sed "$edits" "$work/one.json" >"$work/$size/$node.json"
    done
    /usr/bin/time -f "$size snapshots: %e s, %M KB" "$kt" diff "$work/$size" | sed -n 1p
done
