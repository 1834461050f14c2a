#!/usr/bin/env bash
# packaging/wheel.sh [FOLDER]   builds the wheel, into dist/ by default. Needs uv and Rust.
#
# zig links against glibc 2.28, so the wheel installs on RHEL 8 and Debian 10 whatever builds it.
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/..")
out=$(realpath --canonicalize-missing "${1:-$checkout/dist}")
cd "$checkout"
# A wheel goes to every kind of CPU, so it must not lose a level unnoticed.
export KT_REQUIRE_ALL_LEVELS=1
uv tool run --from maturin==1.16.0 --with ziglang==0.15.2 \
    maturin build --release --zig --compatibility manylinux_2_28 --out "$out"
