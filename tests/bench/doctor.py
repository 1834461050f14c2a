"""Times the default doctor against upstream's `kt doctor` on the real `healthy` environment.

Usage: python3 tests/bench/doctor.py [KT]    (KT defaults to target/release/kt)
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 9
UPSTREAM_REPEATS = 2


def measure(
    command: list[str], variables: dict[str, str], folder: str
) -> tuple[float, float]:
    """The wall seconds of one run, and the peak MB of its largest process."""
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(
        command, env=variables, cwd=folder, stdin=quiet, stdout=quiet
    )
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{command} exited with {child.returncode}")
    return seconds, usage.ru_maxrss / 1000


def median(runs: list[tuple[float, float]]) -> tuple[float, float]:
    return statistics.median(seconds for seconds, _ in runs), max(
        peak for _, peak in runs
    )


def main() -> None:
    kt = Path(sys.argv[1] if len(sys.argv) > 1 else "target/release/kt").resolve()
    cache = Path(os.environ.get("KT_TEST_CACHE", Path.home() / ".cache/kt-tests"))
    env = cache / "envs/healthy"
    ours = [str(kt), "doctor", "--python", str(env)]
    upstream = [str(env / "bin/kt"), "doctor"]

    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        plain = {"PATH": f"{env}/bin:/usr/bin:/bin", "HOME": scratch}
        # Upstream's bytecode and unpacked payload go to the scratch folder, not the environment.
        warm = plain | {
            "PYTHONPYCACHEPREFIX": f"{scratch}/bytecode",
            "SGL_KERNEL_KT_CACHE_DIR": f"{scratch}/payload",
            "KT_LANG": "en",
        }
        measure(upstream, warm, scratch)
        theirs = median(
            [measure(upstream, warm, scratch) for _ in range(UPSTREAM_REPEATS)]
        )

        measure(ours, plain, scratch)
        fresh = [
            plain | {"XDG_CACHE_HOME": f"{scratch}/cache-{run}"}
            for run in range(REPEATS)
        ]
        first = median([measure(ours, variables, scratch) for variables in fresh])
        repeat = median([measure(ours, plain, scratch) for _ in range(REPEATS)])

    rows = {
        "upstream, warm bytecode": theirs,
        "kt, first run": first,
        "kt, repeat": repeat,
    }
    for name, (seconds, peak) in rows.items():
        print(f"{name:24} {seconds:7.3f} s {peak:6.0f} MB {theirs[0] / seconds:6.1f}x")


if __name__ == "__main__":
    main()
