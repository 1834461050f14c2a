#!/usr/bin/env bash
# packaging/trials/install.sh [git] [crate] [wheel]
#
# Installs the committed tree in each of the ways that docs/installing.md offers, outside the
# checkout, and runs `preflight` there. They share one target folder. Only the wheel is optimised:
# the other two try what gets packaged, which the profile does not change.
# Needs the tools of tests/setup/tools.sh (uv), binutils, and the crate and Python registries.
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/setup/variables
. "$checkout/tests/setup/variables"

export CARGO_TARGET_DIR=$KT_TEST_CACHE/packaging-target

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$checkout" "$work/source"

fail() {
    echo "FAILED: $1" >&2
    exit 1
}

# expect_commands FOLDER NAME...: the folder holds exactly these, and each passes its preflight.
expect_commands() {
    local folder=$1 name home
    shift
    [ "$(cd "$folder" && echo *)" = "$*" ] || fail "$folder should hold exactly: $*"
    for name; do
        home=$(mktemp -d "$work/home.XXXXXX")
        (cd "$home" && env -i HOME="$home" PATH=/usr/bin:/bin "$folder/$name" preflight) || fail "$folder/$name preflight"
    done
}

# No package name is given, as in the README: a second package with a binary would break this.
trial_git() {
    cargo install --quiet --debug --locked --git "file://$work/source" --root "$work/git"
    expect_commands "$work/git/bin" kt kt-preflight
}

# Installing the unpacked crate does the job of cargo's own verification, and more.
trial_crate() {
    rm -f "$CARGO_TARGET_DIR"/package/*.crate
    (cd "$work/source" && cargo package --quiet --locked --no-verify)
    local crate=("$CARGO_TARGET_DIR"/package/*.crate)
    [ "$(stat --format %s "${crate[0]}")" -le $((10 * 1024 * 1024)) ] || fail "crates.io takes at most 10 MB"
    mkdir "$work/unpacked"
    tar --extract --file "${crate[0]}" --strip-components 1 --directory "$work/unpacked"
    cargo install --quiet --debug --locked --path "$work/unpacked" --root "$work/crate"
    expect_commands "$work/crate/bin" kt kt-preflight
}

trial_wheel() {
    "$work/source/packaging/wheel.sh" "$work/dist"
    local wheel=("$work"/dist/*manylinux_2_28_x86_64.whl) newest
    UV_TOOL_DIR=$work/tools UV_TOOL_BIN_DIR=$work/wheel uv tool install --quiet "${wheel[0]}"
    expect_commands "$work/wheel" kt-preflight
    newest=$(objdump --dynamic-syms "$work/wheel/kt-preflight" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
    printf '%s\n' "$newest" GLIBC_2.28 | sort -V --check=quiet || fail "the wheel needs $newest"
}

[ $# -gt 0 ] || set -- git crate wheel
for trial; do
    "trial_$trial"
    echo "passed: $trial"
done
