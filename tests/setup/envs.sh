#!/usr/bin/env bash
# envs.sh [NAME...]   builds real KTransformers environments in $KT_TEST_CACHE/envs: one that
# works, and the rest broken as users break them. They share files as hard links, so a file in
# one must be replaced, never edited.
set -euo pipefail
pins=$(cd "$(dirname "$0")/pins" && pwd)

# Each call is one step, because uv installs a batch in parallel and overwrites need an order.
add() {
    local arguments=()
    for item; do
        case $item in
            *==*) arguments+=("$item") ;;
            *) arguments+=(--requirement "$pins/$item.txt") ;;
        esac
    done
    uv pip install --quiet --python "$env/bin/python" --no-deps --only-binary :all: "${arguments[@]}"
}

# A BPE tokenizer as the installed tokenizers saves it; the form of its merges changed in 0.20.
write_tokenizer() {
    mkdir -p "$1"
    echo '{"tokenizer_class": "PreTrainedTokenizerFast"}' >"$1/tokenizer_config.json"
    "$env/bin/python" -B -c '
import sys, tokenizers
pieces = ["h", "e", "l", "o", "he", "ll", "hell", "hello"]
merges = [("h", "e"), ("l", "l"), ("he", "ll"), ("hell", "o")]
model = tokenizers.models.BPE({piece: id for id, piece in enumerate(pieces)}, merges)
tokenizers.Tokenizer(model).save(sys.argv[1])' "$1/tokenizer.json"
}

healthy=(common torch-2.9 kt-0.7.2 ktransformers==0.7.2)
fill() {
    case $1 in
        healthy) add "${healthy[@]}" ;;
        # As kt-kernel's README installs it: a part of sgl_kernel's binaries is missing.
        readme-install) add common torch-2.9 kt-0.7.2 ;;
        # That, then the advice of its error message: it imports, with files overwritten.
        sglkernel-over-kt) fill readme-install && add sgl-kernel==0.3.21 ;;
        # Stock sglang over the fork, whose flags are lost.
        sglang-over-kt) fill healthy && add sglang==0.5.9 ;;
        missing-subpackage) fill healthy && rm -r "$env/lib/python3.11/site-packages/kt_kernel/utils" ;;
        # A dataclass of sglang-kt 0.6.2 fails on transformers 5.
        sglang062-tf5)
            add common torch-2.9 kt-0.6.2 && add transformers==5.15.1 && add transformers-kt==5.6.0.post1
            ;;
        # Built for torch 2.9.1, with metadata that allows 2.10.
        sglkernel-abi) add torch-2.10 sgl-kernel==0.3.21 ;;
        # One build only, which needs AVX-512.
        ktkernel-sigill) add kt-0.6.1 ;;
        # Needs the host's libhwloc.so.15.
        ktkernel-no-hwloc) add torch-2.10 kt-kernel==0.5.1 ;;
        old-tokenizers)
            add tokenizers==0.22.2 && write_tokenizer "$env/model-new" &&
                add old-tokenizers && write_tokenizer "$env/model-old"
            ;;
        *) echo "there is no environment named $1" >&2 && false ;;
    esac
}

[ $# -gt 0 ] || set -- healthy readme-install sglkernel-over-kt sglang-over-kt missing-subpackage \
    sglang062-tf5 sglkernel-abi ktkernel-sigill ktkernel-no-hwloc old-tokenizers
for name; do
    env=$KT_TEST_CACHE/envs/$name
    [ ! -e "$env/READY" ] || continue
    echo "building the environment $name" >&2
    uv venv --quiet --clear --python "$KT_TEST_CACHE/tools/bin/python" "$env"
    fill "$name" || exit
    touch "$env/READY"
done
