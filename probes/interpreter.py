"""Describes the interpreter that runs it. It must start on any Python 3.6 or later."""

import json
import os
import site
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder

# Python holds a path's undecodable bytes as lone surrogates, and kt as private-use characters.
RAW_BYTES = {0xDC00 + byte: 0x10FF00 + byte for byte in range(0x80, 0x100)}


def include_folder() -> str:
    # Debian's own scheme points into /usr/local, where the headers never are.
    return sysconfig.get_path("include", "posix_prefix")


def externally_managed() -> bool:
    marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    return sys.prefix == sys.base_prefix and os.path.exists(marker)


def main() -> None:
    facts = {
        "executable": sys.executable,
        "implementation": sys.implementation.name,
        "version": ".".join(map(str, sys.version_info[:3])),
        "prefix": sys.prefix,
        "base_prefix": sys.base_prefix,
        "search_path": sys.path,
        "stdlib": sysconfig.get_path("stdlib"),
        "site_packages": sysconfig.get_path("platlib"),
        "user_site": site.getusersitepackages() if site.ENABLE_USER_SITE else None,
        "include": include_folder(),
        "extension_suffixes": EXTENSION_SUFFIXES,
        "builtin_modules": sys.builtin_module_names,
        "has_pip": PathFinder.find_spec("pip") is not None,
        "externally_managed": externally_managed(),
    }
    with open(3, "w", encoding="utf-8") as reply:
        reply.write(json.dumps(facts, ensure_ascii=False).translate(RAW_BYTES) + "\n")


main()
