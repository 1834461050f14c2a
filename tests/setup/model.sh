#!/usr/bin/env bash
# Two real downloads in a Hugging Face cache: a dense model, and experts that kt-kernel cannot name.
set -euo pipefail

bash envs.sh healthy
cache=$KT_TEST_CACHE/hub
[ -e "$cache/READY" ] && exit
for model in HuggingFaceTB/SmolLM2-135M-Instruct ibm-granite/granite-3.1-1b-a400m-instruct; do
    "$KT_TEST_CACHE/envs/healthy/bin/python" -B - "$model" "$cache" <<'PYTHON'
import sys
from huggingface_hub import snapshot_download

patterns = ["config.json", "tokenizer.json", "model*.safetensors*"]
snapshot_download(sys.argv[1], cache_dir=sys.argv[2], allow_patterns=patterns)
PYTHON
done
touch "$cache/READY"
