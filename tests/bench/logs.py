#!/usr/bin/env python3
"""How fast, and in how much memory, `kt explain` reads large logs.

Usage: tests/bench/logs.py KT [MEGABYTES]

Each log is written to a temporary file, so it is read from the page cache. `grep -c` for one
case-insensitive phrase, on the same file in the same run, is the yardstick.
"""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable

CAUSE = b"\nImportError: libnuma.so.1: cannot open shared object file\n"


def server(rng: random.Random) -> str:
    stamp = f"[2026-01-02 {rng.randrange(24):02}:{rng.randrange(60):02}:05 TP{rng.randrange(8)}]"
    return rng.choice(
        [
            (
                f"{stamp} Decode batch, #running-req: {rng.randrange(9)}, #token: {rng.randrange(9999)},"
                f" token usage: 0.{rng.randrange(99)}, cuda graph: True, #queue-req: 0\n"
            ),
            f"{stamp} Prefill batch, #new-seq: 1, #new-token: {rng.randrange(4096)}\n",
            f'{stamp} \x1b[32mINFO\x1b[0m: 10.0.0.{rng.randrange(255)} - "POST /v1/chat" 200 OK\n',
        ]
    )


def build(rng: random.Random) -> str:
    name = f"operators/moe_{rng.randrange(999)}.cpp"
    return (
        f"  [{rng.randrange(99)}/99] /usr/bin/c++ -O3 -Werror=return-type"
        f" -I/opt/conda/include -fPIC -c /src/{name} -o {name}.o\n"
        f"  /src/{name}:{rng.randrange(999)}:7: warning: unused variable 'n' [-Wunused-variable]\n"
    )


def errors(rng: random.Random) -> str:
    return (
        "Traceback (most recent call last):\n"
        + f'  File "/v/sglang/srt/managers/scheduler.py", line {rng.randrange(3000)}, in run\n'
        "    result = self.run_batch(batch)\n"
        * 8
        + f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {rng.randrange(99)} MiB\n"
    )


def one_line(rng: random.Random) -> str:
    return f"{rng.random()} tokens "


def timed(argv: list[str]) -> tuple[float, float, bytes]:
    """Processor seconds, which other load disturbs least, peak memory in MB, and output."""
    with tempfile.NamedTemporaryFile("r") as peak:
        command = ["/usr/bin/time", "-q", "-f", "%U %S %M", "-o", peak.name, *argv]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
        user, system, kilobytes = map(float, peak.read().split())
    return max(user + system, 0.01), kilobytes / 1000, output


def measure(kt: str, line: Callable[[random.Random], str], megabytes: int) -> str:
    rng = random.Random(1)
    block = "".join(line(rng) for _ in range(20_000)).encode()
    with tempfile.NamedTemporaryFile() as log:
        for _ in range(-(-megabytes * 10**6 // len(block))):
            log.write(block)
        log.write(CAUSE)
        log.flush()
        size = os.path.getsize(log.name) / 1e6
        seconds, memory, output = timed([kt, "explain", "--format", "json", log.name])
        grep, _, _ = timed(["grep", "-ci", "undefined symbol", log.name])
    ids = [finding["id"] for finding in json.loads(output)["findings"]]
    assert "abi.missing-library" in ids, f"the cause on the last line was missed: {ids}"
    return f"{size:7.0f} {size / seconds:6.0f} {memory:8.0f} {seconds / grep:10.1f}"


def main() -> None:
    kt = sys.argv[1]
    megabytes = int(sys.argv[2]) if len(sys.argv) > 2 else 1000
    print("log           MB   MB/s  peak MB  time/grep")
    print(f"{'server':9}{measure(kt, server, megabytes // 100)}", flush=True)
    for line in (server, build, errors, one_line):
        print(f"{line.__name__:9}{measure(kt, line, megabytes)}", flush=True)


if __name__ == "__main__":
    main()
