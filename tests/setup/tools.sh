#!/usr/bin/env bash
# Compilers, emulators and linters. Needs Debian or Ubuntu, Python 3.11 and micromamba.
set -euo pipefail

missing=()
for package in g++ binutils pkg-config qemu-user libnuma1 shellcheck time groff-base; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
done
if [ ${#missing[@]} -gt 0 ]; then
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
fi

tools=$KT_TEST_CACHE/tools
[ -x "$tools/bin/pip" ] || python3.11 -m venv "$tools"
[ -x "$tools/bin/uv" ] || "$tools/bin/pip" install --quiet uv==0.13.15
uv pip install --quiet --python "$tools/bin/python" --requirement "$(dirname "$0")/pins/tools.txt"

conda=$KT_TEST_CACHE/conda
if [ ! -e "$conda/READY" ]; then
    command -v micromamba >/dev/null || { echo "the tests need micromamba on PATH" >&2; exit 1; }
    micromamba create --quiet --yes --prefix "$conda" --channel conda-forge simde=0.8.2 actionlint
    touch "$conda/READY"
fi
