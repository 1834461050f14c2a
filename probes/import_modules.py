"""Imports modules in turn, and reports each with the libraries that are then mapped.

It stops at a failure, which may leave half-made modules behind, unless the failure is only for want
of NVIDIA's driver.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import traceback

NO_DRIVER = (
    "libcuda.so.1: cannot open shared object file",
    "Found no NVIDIA driver",
    "No CUDA GPUs are available",
)


def mapped_libraries() -> list[str]:
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        return sorted(
            {line[line.index("/") :].rstrip("\n") for line in maps if ".so" in line}
        )


def main() -> None:
    request = json.load(sys.stdin)
    if request["from_current_folder"]:
        sys.path.insert(0, os.getcwd())
    with open(3, "w", encoding="utf-8", buffering=1) as reply:
        for module in request["modules"]:
            failure = None
            try:
                importlib.import_module(module)
            except BaseException:  # noqa: BLE001 - whatever stops the import is the answer
                failure = traceback.format_exc().encode(errors="replace").decode()
            no_driver = failure is not None and any(
                text in failure for text in NO_DRIVER
            )
            answer = {
                "traceback": failure,
                "no_driver": no_driver,
                "mapped": mapped_libraries(),
            }
            reply.write(json.dumps(answer) + "\n")
            if failure and not no_driver:
                break
    # Threads and exit handlers of these packages can hold the process for a long time.
    os._exit(0)


main()
