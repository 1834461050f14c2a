"""Says where the interpreter's import hooks find top-level modules, without importing them."""

import importlib.util
import json
import sys


def main() -> None:
    with open(3, "w", encoding="utf-8") as reply:
        for name in json.load(sys.stdin):
            answer = None
            if spec := importlib.util.find_spec(name):
                folders = list(spec.submodule_search_locations or [])
                answer = {"origin": spec.origin, "folders": folders}
            reply.write(json.dumps(answer) + "\n")


main()
