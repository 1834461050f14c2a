"""Says where the interpreter's import hooks find a top-level module, without importing it."""

import importlib.util
import json
import sys


def main() -> None:
    spec = importlib.util.find_spec(json.load(sys.stdin))
    answer = {
        "found": spec is not None,
        "origin": spec.origin if spec else None,
        "folders": list(spec.submodule_search_locations or []) if spec else [],
    }
    with open(3, "w", encoding="utf-8") as reply:
        reply.write(json.dumps(answer) + "\n")


main()
