"""The inputs that every engine is given, and the right answers."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

import numpy as np
import torch

GGML_TYPES = {"f16": 1, "q4_k": 12, "bf16": 30}
# Each expert has its own memory but repeats one of a few, which keeps the reference cheap.
DISTINCT_EXPERTS = 5


@dataclass(frozen=True)
class Shape:
    experts: int
    top_k: int
    hidden: int
    intermediate: int
    prefill_tokens: int


SHAPES = {
    "qwen3-30b": Shape(128, 8, 2048, 768, 512),
    # 16 of the 256 experts, each with the 16 tokens that it would get of 512.
    "deepseek-v3": Shape(16, 8, 7168, 2048, 32),
}


def noise(*shape: int) -> torch.Tensor:
    """Gaussian values that bfloat16 holds exactly, so that no engine loses by its input type."""
    return torch.randn(*shape).bfloat16().float()


def pointer(tensor: torch.Tensor | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if tensor is None else tensor.data_ptr())


@dataclass
class Matrix:
    data: torch.Tensor
    scales: torch.Tensor | None
    values: torch.Tensor


def random_matrix(form: str, rows: int, columns: int, ggml: ctypes.CDLL) -> Matrix:
    values = torch.randn(rows, columns) / columns**0.5
    if form == "bf16":
        return Matrix(values.bfloat16(), None, values.bfloat16().float())
    if form == "fp8":
        blocks = values.view(rows // 128, 128, columns // 128, 128)
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        codes = (blocks / scales).to(torch.float8_e4m3fn)
        return Matrix(
            codes.view(torch.uint8),
            scales,
            (codes.float() * scales).view(rows, columns),
        )
    data = torch.empty(rows, columns // 256 * 144, dtype=torch.uint8)
    count = ctypes.c_int64(values.numel())
    ggml.quantize_row_q4_K_ref(pointer(values), pointer(data), count)
    ggml.dequantize_row_q4_K(pointer(data), pointer(values), count)
    return Matrix(data, None, values)


@dataclass
class Call:
    inputs: tuple[torch.Tensor, ...]
    expected: torch.Tensor


class Experts:
    def __init__(self, form: str, shape: Shape, ggml: ctypes.CDLL) -> None:
        self.form, self.shape = form, shape
        wide, narrow = shape.hidden, shape.intermediate
        self.sizes = [(narrow, wide), (narrow, wide), (wide, narrow)]
        self.distinct = [
            [random_matrix(form, *size, ggml) for size in self.sizes]
            for _ in range(DISTINCT_EXPERTS)
        ]
        self.x = x = noise(shape.prefill_tokens, wide)
        self.outputs = torch.stack(
            [
                (torch.nn.functional.silu(x @ gate.values.T) * (x @ up.values.T))
                @ down.values.T
                for gate, up, down in self.distinct
            ]
        )
        self.decode_bytes = shape.top_k * sum(
            matrix.data.nbytes for matrix in self.distinct[0]
        )

    def matrices(self, which: int) -> list[Matrix]:
        """Gate, up or down of every expert."""
        return [
            self.distinct[e % DISTINCT_EXPERTS][which]
            for e in range(self.shape.experts)
        ]

    def stacked(self, which: int) -> torch.Tensor:
        return torch.stack([matrix.data for matrix in self.matrices(which)])

    def tokens(self, phase: str) -> int:
        return 1 if phase == "decode" else self.shape.prefill_tokens

    def call(self, phase: str, number: int) -> Call:
        """x, ids and weights. Every engine gets the same for one `number`."""
        rng = np.random.default_rng(number)
        count, top_k = self.tokens(phase), self.shape.top_k
        tokens = torch.from_numpy(rng.permutation(len(self.x))[:count])
        ids = torch.from_numpy(
            rng.random((count, self.shape.experts)).argsort()[:, :top_k].copy()
        )
        weights = torch.from_numpy(rng.dirichlet([4] * top_k, count)).float()
        terms = (
            self.outputs[ids % DISTINCT_EXPERTS, tokens[:, None]] * weights[..., None]
        )
        return Call((self.x[tokens], ids, weights), terms.sum(1))


class Attention:
    heads, kv_heads, size = 32, 4, 128
    # Decoding takes these caches in turn, so that each comes from memory.
    layers = 24

    def __init__(self) -> None:
        self.keys, self.values = (
            noise(4096, self.kv_heads, self.size) for _ in range(2)
        )
        self.decode_bytes = 2 * 2 * self.keys.numel()
        self.calls = {phase: self.solve(phase) for phase in ("decode", "prefill")}

    def tokens(self, phase: str) -> int:
        return 1 if phase == "decode" else 2048

    def cached(self, phase: str) -> tuple[torch.Tensor, torch.Tensor]:
        length = 4096 if phase == "decode" else 2048
        return self.keys[:length], self.values[:length]

    def mask(self, phase: str) -> torch.Tensor:
        tokens, length = self.tokens(phase), len(self.cached(phase)[0])
        return torch.full((tokens, length), -torch.inf).triu(length - tokens + 1)

    def solve(self, phase: str) -> Call:
        queries = noise(self.tokens(phase), self.heads, self.size)
        (keys, values), mask = self.cached(phase), self.mask(phase)
        out = torch.empty_like(queries)
        for head in range(self.heads):
            shared = head * self.kv_heads // self.heads
            scores = queries[:, head] @ keys[:, shared].T / self.size**0.5
            out[:, head] = (scores + mask).softmax(-1) @ values[:, shared]
        return Call((queries,), out)

    def call(self, phase: str, _number: int) -> Call:
        return self.calls[phase]
