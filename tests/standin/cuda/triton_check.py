"""Run matrix products that Triton compiled on the stand-in driver, and compare them with NumPy's.

kt's kernels and the interpreter have one author, so a tensor-core layout that both misread would
pass every other test. Triton's code is known to be right on real GPUs, and compiles without one.

Usage: triton_check.py LIBCUDA
Prints a JSON list with each case's matrix instructions and its number of wrong results.
"""

from __future__ import annotations

import ctypes
import json
import re
import sys
from dataclasses import dataclass

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel

SIZE = 64
DEPTH = 256
WARPS = 4
# The E4M3 codes of 0 to 7. Products of small integers are exact in any order of summation.
E4M3_INTEGERS = np.array([0x00, 0x38, 0x40, 0x44, 0x48, 0x4A, 0x4C, 0x4E], np.uint8)


@dataclass
class Case:
    sm: int
    element: str
    # Such an operand is read with ldmatrix.trans.
    right_by_rows: bool


CASES = [Case(80, "bf16", False), Case(80, "bf16", True), Case(89, "fp8e4nv", False)]


@triton.jit
def product(left, right, out, depth, size: tl.constexpr, right_by_rows: tl.constexpr):
    rows = tl.arange(0, size)[:, None]
    columns = tl.arange(0, size)[None, :]
    total = tl.zeros((size, size), tl.float32)
    for start in range(0, depth, size):
        k = start + tl.arange(0, size)
        offsets = (
            k[:, None] * size + columns
            if right_by_rows
            else columns * depth + k[:, None]
        )
        total = tl.dot(
            tl.load(left + rows * depth + k[None, :]), tl.load(right + offsets), total
        )
    tl.store(out + rows * size + columns, total)


def compile_product(case: Case) -> CompiledKernel:
    constants = {"size": SIZE, "right_by_rows": case.right_by_rows}
    pointer = f"*{case.element}"
    signature = {"left": pointer, "right": pointer, "out": "*fp32", "depth": "i32"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(signature))}
    source = ASTSource(
        product, signature | dict.fromkeys(constants, "constexpr"), constants, aligned
    )
    options = {"num_warps": WARPS, "num_stages": 3}
    return triton.compile(
        source, target=GPUTarget("cuda", case.sm, 32), options=options
    )


def encode(integers: np.ndarray, element: str) -> bytes:
    if element == "bf16":
        return (
            (integers.astype(np.float32).view(np.uint32) >> 16)
            .astype(np.uint16)
            .tobytes()
        )
    return (
        E4M3_INTEGERS[abs(integers)] | (integers < 0).astype(np.uint8) << 7
    ).tobytes()


class Driver:
    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.make("cuDevicePrimaryCtxRetain", 0))

    def call(self, name: str, *arguments: object) -> None:
        if code := getattr(self.library, name)(*arguments):
            text = ctypes.c_char_p()
            self.library.cuGetErrorString(code, ctypes.byref(text))
            raise RuntimeError(f"{name}: {text.value!r}")

    def make(self, name: str, *arguments: object) -> ctypes.c_void_p:
        result = ctypes.c_void_p()
        self.call(name, ctypes.byref(result), *arguments)
        return result

    def upload(self, data: bytes) -> ctypes.c_void_p:
        size = ctypes.c_size_t(len(data))
        address = self.make("cuMemAlloc_v2", size)
        self.call("cuMemcpyHtoDAsync_v2", address, data, size, None)
        return address

    def multiply(self, kernel: CompiledKernel, left: bytes, right: bytes) -> np.ndarray:
        module = self.make("cuModuleLoadData", kernel.asm["ptx"].encode())
        function = self.make("cuModuleGetFunction", module, b"product")
        result = ctypes.create_string_buffer(SIZE * SIZE * 4)
        out = self.upload(result.raw)
        # Triton appends two scratch pointers, which this kernel leaves unused.
        scratch = [ctypes.c_void_p(), ctypes.c_void_p()]
        values = [
            self.upload(left),
            self.upload(right),
            out,
            ctypes.c_int(DEPTH),
            *scratch,
        ]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        grid, block, shared = (1, 1, 1), (32 * WARPS, 1, 1), kernel.metadata.shared
        self.call(
            "cuLaunchKernel", function, *grid, *block, shared, None, pointers, None
        )
        self.call(
            "cuMemcpyDtoHAsync_v2", result, out, ctypes.c_size_t(len(result)), None
        )
        return np.frombuffer(result, np.float32).reshape(SIZE, SIZE)


def check(driver: Driver, case: Case) -> dict[str, object]:
    random = np.random.default_rng(case.sm)
    left, right = (
        random.integers(-7, 8, (SIZE, DEPTH)),
        random.integers(-7, 8, (DEPTH, SIZE)),
    )
    stored_right = right if case.right_by_rows else np.ascontiguousarray(right.T)
    kernel = compile_product(case)
    result = driver.multiply(
        kernel, encode(left, case.element), encode(stored_right, case.element)
    )
    return {
        "instructions": sorted(
            set(re.findall(r"\b(?:mma|ldmatrix)\.\S+", kernel.asm["ptx"]))
        ),
        "wrong": int((result != left @ right).sum()),
    }


if __name__ == "__main__":
    standin = Driver(sys.argv[1])
    print(json.dumps([check(standin, case) for case in CASES]))
