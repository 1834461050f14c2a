#!/usr/bin/env python3
"""model.py [KT]   times `kt doctor` on a model of DeepSeek-V3's size, and on ten times that.

The files are sparse, with real headers and a real index. The peer is the safetensors library
listing the same tensors' shapes and types, which is only the first step of what the doctor does.
"""

import json
import math
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ENV = (
    Path(os.environ.get("KT_TEST_CACHE", Path.home() / ".cache/kt-tests"))
    / "envs/healthy"
)
HIDDEN, WIDTH, EXPERTS, DENSE_LAYERS, EXPERT_LAYERS, SHARDS = (
    7168,
    2048,
    256,
    3,
    58,
    163,
)
RUNS = 3
PEER = """
import pathlib, sys, safetensors
for path in pathlib.Path(sys.argv[1]).glob("*.safetensors"):
    with safetensors.safe_open(path, "numpy") as file:
        for name in file.keys():
            tensor = file.get_slice(name)
            tensor.get_shape(), tensor.get_dtype()
"""


def fp8(stem, rows, columns):
    yield f"{stem}.weight", "F8_E4M3", [rows, columns]
    yield f"{stem}.weight_scale_inv", "F32", [rows // 128, columns // 128]


def tensors(layers):
    for layer in range(layers):
        yield from fp8(f"model.layers.{layer}.self_attn.o_proj", HIDDEN, 16384)
        for expert in range(EXPERTS if layer >= DENSE_LAYERS else 0):
            stem = f"model.layers.{layer}.mlp.experts.{expert}"
            yield from fp8(f"{stem}.gate_proj", WIDTH, HIDDEN)
            yield from fp8(f"{stem}.up_proj", WIDTH, HIDDEN)
            yield from fp8(f"{stem}.down_proj", HIDDEN, WIDTH)


def write_shard(path, entries):
    header, end = {}, 0
    for name, dtype, shape in entries:
        size = math.prod(shape) * (4 if dtype == "F32" else 1)
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [end, end + size],
        }
        end += size
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)


def write_model(folder, scale):
    """Returns the number of tensors."""
    layers, shards = DENSE_LAYERS + EXPERT_LAYERS * scale, SHARDS * scale
    entries, index = list(tensors(layers)), {}
    for shard in range(shards):
        name = f"model-{shard + 1:05}-of-{shards:06}.safetensors"
        part = entries[
            shard * len(entries) // shards : (shard + 1) * len(entries) // shards
        ]
        write_shard(folder / name, part)
        index |= {tensor: name for tensor, *_ in part}
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": index}, indent=2)
    )
    config = {
        "model_type": "deepseek_v3",
        "num_hidden_layers": layers,
        "hidden_size": HIDDEN,
        "moe_intermediate_size": WIDTH,
        "n_routed_experts": EXPERTS,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return len(entries)


def measure(command):
    """The best wall time in seconds, the peak memory in MB, and what was printed."""
    timed = ["/usr/bin/time", "--quiet", "--format", "%e %M", *command]
    runs = [
        subprocess.run(timed, capture_output=True, text=True, check=False)
        for _ in range(RUNS)
    ]
    seconds, kilobytes = min(tuple(map(float, run.stderr.split()[-2:])) for run in runs)
    return seconds, kilobytes / 1000, runs[0]


def main():
    if len(sys.argv) < 2:
        subprocess.run(
            ["cargo", "build", "--release", "--locked", "--quiet"], cwd=ROOT, check=True
        )
    kt = sys.argv[1] if len(sys.argv) > 1 else ROOT / "target/release/kt"
    doctor = [kt, "doctor", "--python", ENV, "--format", "json"]
    seconds, memory, _ = measure(doctor)
    print(f"no model: {seconds:.2f} s, {memory:.0f} MB")

    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            count = write_model(Path(folder), scale)
            seconds, memory, run = measure(
                [*doctor, "--model", folder, "--method", "FP8"]
            )
            assert (
                json.loads(run.stdout)["model"]["experts"]["layers"]
                == EXPERT_LAYERS * scale
            )
            subprocess.run(
                [*doctor, "--save", f"{folder}/machine"],
                capture_output=True,
                check=False,
            )
            alone, *_ = measure(
                [kt, "doctor", "--from", f"{folder}/machine", "--model", folder]
            )
            peer, _, run = measure([ENV / "bin/python", "-B", "-c", PEER, folder])
            run.check_returncode()
        print(
            f"{SHARDS * scale} shards, {count} tensors: {seconds:.2f} s, {memory:.0f} MB; "
            f"the model alone {alone:.2f} s; safetensors takes {peer / alone:.1f} times that"
        )


if __name__ == "__main__":
    main()
