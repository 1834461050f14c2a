"""Check kt's GPU kernels on this machine's GPUs, then time them beside PyTorch.

Run it with a Python that has a CUDA build of torch; that environment's NVRTC compiles the kernels.
Both sides are timed by the GPU's clock with their inputs already there, and their tokens already
grouped by expert. PyTorch's work is replayed as a CUDA graph, so that Python costs it nothing.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

Json = dict[str, Any]
Work = Callable[[], object]

REPOSITORY = Path(__file__).resolve().parents[2]
# As kt does, decode goes round this many batches, which together overflow the L2 cache.
DECODE_BATCHES = 16
TIMING_SECONDS = 0.4

QWEN = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 48,
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
}
# All 256 would take 22 GB in BF16. Its latent attention is not ours, so Qwen's stays.
DEEPSEEK = QWEN | {
    "hidden_size": 7168,
    "moe_intermediate_size": 2048,
    "num_experts": 32,
}
MODELS = {"Qwen3-30B-A3B": QWEN, "32 experts of DeepSeek-V3": DEEPSEEK}


def noise(device: str, *shape: int) -> torch.Tensor:
    return torch.randn(shape, device=device, dtype=torch.bfloat16)


def torch_experts(device: str, workload: Json, row: Json) -> list[Work]:
    """cuBLAS on each expert's tokens, in BF16: PyTorch has no block FP8 product for every GPU."""
    hidden, width, experts = (
        workload["hidden"],
        workload["intermediate"],
        row["experts"],
    )
    gate_up = noise(device, experts, 2 * width, hidden).div_(hidden**0.5)
    down = noise(device, experts, hidden, width).div_(width**0.5)
    tokens = noise(device, row["tokens"], hidden)

    def batch() -> Work:
        routed: dict[int, list[int]] = {}
        for token in range(len(tokens)):
            for expert in random.sample(range(experts), workload["top_k"]):
                routed.setdefault(expert, []).append(token)
        order = torch.tensor(
            [token for group in routed.values() for token in group], device=device
        )
        sizes = [len(group) for group in routed.values()]
        weights = noise(device, len(order), 1)

        def through(matrices: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
            groups = zip(routed, rows.split(sizes), strict=True)
            return torch.cat(
                [functional.linear(x, matrices[expert]) for expert, x in groups]
            )

        def forward() -> torch.Tensor:
            gate, up = through(gate_up, tokens[order]).chunk(2, dim=1)
            rows = through(down, functional.silu(gate) * up) * weights
            return torch.zeros_like(tokens).index_add_(0, order, rows)

        return forward

    return [batch() for _ in range(DECODE_BATCHES if row["phase"] == "decode" else 1)]


def torch_attention(device: str, workload: Json, row: Json) -> list[Work]:
    heads, kv_heads, size = (
        workload["attention"][k] for k in ("heads", "kv_heads", "head_size")
    )
    attend = functional.scaled_dot_product_attention

    def decode() -> Work:
        # The heads that share a cache go in as rows, so that it is read once.
        queries = noise(device, 1, kv_heads, heads // kv_heads, size)
        keys, values = noise(device, 2, 1, kv_heads, workload["context"], size)
        return lambda: attend(queries, keys, values)

    if row["phase"] == "decode":
        return [decode() for _ in range(DECODE_BATCHES)]
    queries = noise(device, 1, heads, row["tokens"], size)
    keys, values = noise(device, 2, 1, kv_heads, row["tokens"], size)
    return [lambda: attend(queries, keys, values, is_causal=True, enable_gqa=True)]


def host_clock(work: Work) -> Callable[[], float]:
    def milliseconds() -> float:
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) * 1e3

    return milliseconds


def gpu_clock(work: Work) -> Callable[[], float]:
    # Libraries set themselves up on first use, which a graph cannot record.
    work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        work()

    def milliseconds() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    return milliseconds


def time_torch(device: str, workload: Json, row: Json) -> float:
    if device != "cpu":
        torch.cuda.set_device(device)
    batches = (torch_experts if row["kernel"] == "moe" else torch_attention)(
        device, workload, row
    )
    clock = (host_clock if device == "cpu" else gpu_clock)(
        lambda: [work() for work in batches]
    )
    deadline = time.monotonic() + TIMING_SECONDS
    rounds = [clock()]
    while time.monotonic() < deadline:
        rounds.append(clock())
    return statistics.median(rounds) / len(batches)


def kt_command(arguments: argparse.Namespace, *words: str) -> list[str]:
    cargo = [
        "cargo",
        "run",
        "--quiet",
        "--release",
        "--manifest-path",
        f"{REPOSITORY}/Cargo.toml",
    ]
    program = [arguments.kt] if arguments.kt else [*cargo, "--"]
    return [*program, *words, "--python", arguments.python]


def compare(arguments: argparse.Namespace, name: str, model: Path) -> None:
    lengths = ["--tokens", arguments.tokens, "--context", arguments.context]
    words = [
        "bench",
        "--backend",
        "cuda",
        "--format",
        "json",
        "--model",
        str(model),
        *lengths,
    ]
    bench = subprocess.run(
        kt_command(arguments, *words), stdout=subprocess.PIPE, check=False
    )
    if bench.returncode != 0:
        sys.exit(f"kt bench failed:\n{bench.stdout.decode()}")
    report = json.loads(bench.stdout)

    print(f"\n{name}, beside torch {torch.__version__} in BF16\n")
    print(
        "| GPU | kernel | tokens | error | kt, ms | torch on | torch, ms | torch / kt |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for row in report["measurements"]:
        device = arguments.torch_device or row["device"].split()[0]
        theirs = time_torch(device, report["workload"], row)
        torch.cuda.empty_cache()
        kernel = f"{row['kernel']} {row['format']} {row['phase']}"
        ours = f"{row['device']} | {kernel} | {row['tokens']} | {row['error']:.1e} | {row['ms']:.3f}"
        print(
            f"| {ours} | {device} | {theirs:.3f} | {theirs / row['ms']:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--kt", help="the binary [default: this checkout's, built by Cargo]"
    )
    parser.add_argument(
        "--python", default=sys.executable, help="an environment with NVRTC"
    )
    parser.add_argument("--model", type=Path, help="time this model's shapes alone")
    parser.add_argument("--tokens", default="512", help="as for kt bench")
    parser.add_argument("--context", default="4096", help="as for kt bench")
    parser.add_argument(
        "--torch-device", help="where PyTorch runs [default: the same GPU]"
    )
    arguments = parser.parse_args()
    random.seed(0)

    check = subprocess.run(
        kt_command(arguments, "run", "--backend", "cuda,hybrid"), check=False
    )
    if check.returncode != 0:
        sys.exit(check.returncode)
    if arguments.model:
        compare(arguments, arguments.model.name, arguments.model)
        return
    for name, config in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(config))
            compare(arguments, name, Path(folder))


if __name__ == "__main__":
    main()
