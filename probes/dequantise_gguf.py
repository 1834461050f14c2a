"""Decode GGUF blocks with the `gguf` package, for the codebook formats that `kt` has no table for.

The arguments are ggml's number for the type, a file of blocks, and a file to write float32 to.
"""

import sys

import gguf
import numpy as np


def main() -> None:
    number, source, target = sys.argv[1:]
    blocks = np.fromfile(source, dtype=np.uint8)
    gguf.dequantize(blocks, gguf.GGMLQuantizationType(int(number))).astype(
        "<f4"
    ).tofile(target)


if __name__ == "__main__":
    main()
