"""Time our CPU kernels against ggml, kt_kernel and PyTorch. tests/bench/peers.sh starts this."""

from __future__ import annotations

import argparse
import ctypes
import math
import multiprocessing
import os
import statistics
import sys
import time
from dataclasses import dataclass

import torch
from engines import ENGINES, PHASES, Setting, plain_read
from problems import SHAPES, Attention, Experts

DECODE_CALLS = 24
# kt_kernel's threads spin for 50 ms after a call.
SETTLING_SECONDS = 0.06
# An engine gets no more rounds once its calls have taken this long.
PATIENCE_MS = 5000
# Rounding stays well below this; a wrong kernel does not.
WRONG = 0.05
READ = "plain read"


@dataclass
class Score:
    ms: float = math.inf
    error: float = 0.0


def serve(connection, load, problem, setting: Setting) -> None:
    """Answer each (phase, round) with the median time and the mean error of its calls."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    prepare = load(problem, setting)
    connection.send("loaded")
    while True:
        phase, turn = connection.recv()
        count = DECODE_CALLS if phase == "decode" else 1
        times, errors = [], []
        for number in range(turn * count, (turn + 1) * count):
            call = problem.call(phase, number)
            run = prepare(phase, number, *call.inputs)
            started = time.perf_counter()
            output = run()
            times.append((time.perf_counter() - started) * 1000)
            if load is not plain_read:
                difference = output.float().reshape(call.expected.shape) - call.expected
                errors.append(float(difference.norm() / call.expected.norm()))
                assert errors[-1] < WRONG, f"wrong output: error {errors[-1]}"
        connection.send(Score(statistics.median(times), statistics.mean(errors or [0])))


def race(
    engines, problem, setting: Setting, rounds: int
) -> dict[str, dict[str, Score]]:
    """One process an engine, called in turn. Each keeps its best time and its mean error."""
    context, connections = multiprocessing.get_context("fork"), {}
    for name, load in engines.items():
        connections[name], theirs = context.Pipe()
        context.Process(
            target=serve, args=(theirs, load, problem, setting), daemon=True
        ).start()
        theirs.close()
        connections[name].recv()
    scores = {phase: {name: Score() for name in engines} for phase in PHASES}
    for phase in PHASES:
        turns = rounds * (3 if phase == "decode" else 1)
        for turn in range(turns):
            for name, connection in connections.items():
                best = scores[phase][name]
                is_spent = turn > 0 and turn * best.ms > PATIENCE_MS
                if is_spent or (name, phase) == (READ, "prefill"):
                    continue
                connection.send((phase, turn))
                score = connection.recv()
                best.ms = min(best.ms, score.ms)
                best.error += (score.error - best.error) / (turn + 1)
                time.sleep(
                    SETTLING_SECONDS
                    if name == "kt_kernel" or setting.threads > 1
                    else 0
                )
    for process in multiprocessing.active_children():
        process.kill()
        process.join()
    return scores


def row(
    kernel: str, phase: str, scores: dict[str, Score], decode_bytes: int
) -> list[str]:
    ours, read = scores.pop("kt"), scores.pop(READ)
    peers = sorted(scores.items(), key=lambda peer: peer[1].ms)
    bandwidth = f"{read.ms / ours.ms:.0%} of {decode_bytes / read.ms / 1e6:.0f} GB/s"
    return [
        kernel,
        phase,
        f"{ours.ms:.3g}",
        bandwidth if phase == "decode" else "",
        f"{peers[0][1].ms / ours.ms:.2f}" if peers else "",
        ", ".join(
            f"{name} {score.ms:.{3 if score.ms < 999 else 5}g}" for name, score in peers
        ),
        " / ".join(
            f"{score.error:.1e}" for score in [ours, *(peer[1] for peer in peers[:1])]
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", required=True, help="an artifact of kt build")
    parser.add_argument("--shim", required=True, help="what fetch-ggml.sh printed")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shape", choices=SHAPES, default="qwen3-30b")
    parser.add_argument("--kernels", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    # A fork inherits no threads, so OpenMP's pool must not start here.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    setting = Setting(args.threads, ctypes.CDLL(args.library), ctypes.CDLL(args.shim))
    print(
        "| Kernel | Phase | kt, ms | Of a plain read | Ratio | Peers, ms | Error, kt / fastest |"
    )
    print("|---" * 7 + "|")
    for kernel in args.kernels:
        engines = {**ENGINES[kernel], READ: plain_read}
        if args.threads >= len(os.sched_getaffinity(0)):
            # Its dispatcher needs a core to itself, so its times would be the scheduler's.
            engines.pop("kt_kernel", None)
        if kernel == "attention":
            problem = Attention()
        else:
            problem = Experts(kernel, SHAPES[args.shape], setting.shim)
        for phase, scores in race(engines, problem, setting, args.rounds).items():
            print(
                "|",
                " | ".join(row(kernel, phase, scores, problem.decode_bytes)),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
