"""Loads kt-kernel's extension alone, which needs no torch, and says what it was built with."""

from __future__ import annotations

import importlib.util
import json
import sys


def describe(path: str) -> dict[str, object]:
    spec = importlib.util.spec_from_file_location("kt_kernel_ext", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not an extension module")
    extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    return {
        "variant": getattr(extension, "__cpu_variant__", None),
        "classes": [
            name for name in dir(getattr(extension, "moe", None)) if name[0].isupper()
        ],
    }


def main() -> None:
    try:
        answer = describe(sys.argv[1])
    except (ImportError, RuntimeError) as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    with open(3, "w", encoding="utf-8") as reply:
        reply.write(json.dumps(answer) + "\n")


main()
