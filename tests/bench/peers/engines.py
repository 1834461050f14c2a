"""Each engine loads a problem and returns a `Prepare`.

`prepare(phase, number, *inputs)` converts one call's inputs, untimed. It returns the work to time,
whose result is the output.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, byref, c_bool, c_char, c_float, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass

import numpy as np
import torch
from problems import GGML_TYPES, Attention, Experts, pointer

Prepare = Callable[..., Callable[[], torch.Tensor]]
PHASES = ("decode", "prefill")


@dataclass
class Setting:
    threads: int
    kernels: ctypes.CDLL
    shim: ctypes.CDLL


class Table(ctypes.Structure):
    """kt_table of kernels/kt.h."""

    names = (
        "pool_create pool_extensions pool_destroy experts_create experts_load experts_forward "
        "experts_destroy cache_create cache_store cache_attend cache_destroy"
    )
    _fields_ = [("abi_version", c_uint32), ("level", c_char * 12)] + [
        (name, ctypes.CFUNCTYPE(ctypes.c_int32)) for name in names.split()
    ]


def create(function: Callable[..., int], *arguments: object) -> c_void_p:
    handle = c_void_p()
    assert function(*arguments, byref(handle)) == 0
    return handle


def kt_experts(problem: Experts, setting: Setting) -> Prepare:
    kt, shape = Table.in_dll(setting.kernels, "kt_kernels"), problem.shape
    pool = create(kt.pool_create, setting.threads, 0)
    form = ["bf16", "fp8", "q4_k"].index(problem.form)
    layer = create(
        kt.experts_create, pool, form, shape.experts, shape.hidden, shape.intermediate
    )
    for expert, matrices in enumerate(zip(*map(problem.matrices, range(3)))):
        stored = [(c_void_p * 2)(pointer(m.data), pointer(m.scales)) for m in matrices]
        assert kt.experts_load(layer, expert, *stored) == 0

    def prepare(_phase, _number, x, ids, weights):
        ids, y = ids.int(), torch.full_like(x, torch.nan)

        def run():
            kt.experts_forward(
                layer, len(x), shape.top_k, *map(pointer, (x, ids, weights, y))
            )
            return y

        return run

    return prepare


def kt_attention(problem: Attention, setting: Setting) -> Prepare:
    kt = Table.in_dll(setting.kernels, "kt_kernels")
    pool = create(kt.pool_create, setting.threads, 0)

    def filled(phase):
        keys, values = problem.cached(phase)
        cache = create(kt.cache_create, pool, problem.kv_heads, problem.size, len(keys))
        assert kt.cache_store(cache, 0, len(keys), pointer(keys), pointer(values)) == 0
        return cache

    caches, scale = per_layer(problem, filled), c_float(problem.size**-0.5)

    def prepare(phase, number, queries):
        cache, out = caches(phase, number), torch.full_like(queries, torch.nan)

        def run():
            # Filling the cache repacks it, so prefill pays for that too.
            if phase == "prefill":
                kt.cache_store(
                    cache, 0, len(queries), *map(pointer, problem.cached(phase))
                )
            arguments = (
                len(queries),
                problem.heads,
                scale,
                pointer(queries),
                pointer(out),
            )
            kt.cache_attend(cache, *arguments)
            return out

        return run

    return prepare


def per_layer(
    problem: Attention, make: Callable[[str], object]
) -> Callable[[str, int], object]:
    made = {
        "decode": [make("decode") for _ in range(problem.layers)],
        "prefill": [make("prefill")],
    }
    return lambda phase, number: made[phase][number % len(made[phase])]


class Graph(ctypes.Structure):
    """The start of shim.c's Graph."""

    _fields_ = [("inputs", c_void_p * 3), ("output", c_void_p)]


def ggml_tensor(
    shim, form: str, sizes: tuple[int, ...], data, repack: bool = False
) -> c_void_p:
    shim.shim_tensor.restype = c_void_p
    return c_void_p(
        shim.shim_tensor(GGML_TYPES[form], *sizes, pointer(data), c_bool(repack))
    )


def ggml_run(shim, graph, *inputs: torch.Tensor) -> Callable[[], torch.Tensor]:
    for address, tensor in zip(graph.contents.inputs, inputs):
        ctypes.memmove(address, tensor.data_ptr(), tensor.nbytes)
    floats = (c_float * inputs[0].numel()).from_address(graph.contents.output)
    output = torch.frombuffer(floats, dtype=torch.float32).fill_(torch.nan)

    def run():
        shim.shim_compute(graph)
        return output

    return run


def ggml_experts(problem: Experts, setting: Setting, repack: bool = False) -> Prepare:
    shim, shape = setting.shim, problem.shape
    tensors = [
        ggml_tensor(
            shim, problem.form, (shape.experts, *size), problem.stacked(which), repack
        )
        for which, size in enumerate(problem.sizes)
    ]
    shim.shim_experts.restype = POINTER(Graph)
    graphs = {
        phase: shim.shim_experts(
            *tensors, problem.tokens(phase), shape.top_k, setting.threads
        )
        for phase in PHASES
    }
    return lambda phase, _, x, ids, weights: ggml_run(
        shim, graphs[phase], x, ids.int(), weights
    )


def ggml_attention(problem: Attention, setting: Setting) -> Prepare:
    shim = setting.shim
    shim.shim_attention.restype = POINTER(Graph)

    def graph(phase):
        halves = [
            cached.transpose(0, 1).half().contiguous()
            for cached in problem.cached(phase)
        ]
        tensors = [ggml_tensor(shim, "f16", half.shape, half) for half in halves]
        return shim.shim_attention(
            *tensors, problem.tokens(phase), problem.heads, setting.threads
        )

    graphs = per_layer(problem, graph)
    masks = {phase: problem.mask(phase).half() for phase in PHASES}
    return lambda phase, number, queries: ggml_run(
        shim, graphs(phase, number), queries, masks[phase]
    )


def kt_kernel_experts(problem: Experts, setting: Setting) -> Prepare:
    """The class that its wrapper would pick, called directly, which is its fastest way."""
    from kt_kernel import kt_kernel_ext as ext

    shape, pool = problem.shape, ext.CPUInfer(setting.threads)
    config = ext.moe.MOEConfig(
        shape.experts, shape.top_k, shape.hidden, shape.intermediate, 0
    )
    config.max_len, config.pool = shape.prefill_tokens, pool.backend_
    kept = [torch.arange(shape.experts)]
    for which, name in enumerate(("gate", "up", "down")):
        matrices = problem.matrices(which)
        if problem.form == "q4_k":
            kept.append(problem.stacked(which))
            setattr(config, f"{name}_proj", kept[-1].data_ptr())
            setattr(config, f"{name}_type", ext.kvcache.ggml_type.Q4_K)
        else:
            setattr(config, f"{name}_projs", [[m.data.data_ptr() for m in matrices]])
            setattr(
                config,
                f"{name}_scales",
                [[pointer(m.scales).value or 0 for m in matrices]],
            )
    if problem.form == "q4_k":
        config.hidden_type = ext.kvcache.ggml_type.BF16
        config.m_block, config.group_min_len, config.group_max_len = (
            32,
            10,
            shape.prefill_tokens,
        )
        kind = ext.moe.MOE
    else:
        quant, name = config.quant_config, f"{problem.form.upper()}_MOE"
        quant.bits, quant.group_size, quant.zero_point = 8, 128, False
        kind = getattr(ext.moe, f"AMX{name}", None) or getattr(ext.moe, f"AVX2{name}")
    moe = kind(config)
    pool.submit(moe.load_weights_task(kept[0].data_ptr()))
    pool.sync()

    def prepare(_phase, _number, x, ids, weights):
        count, x = torch.tensor([len(x)], dtype=torch.int32), x.bfloat16()
        y = torch.full_like(x, torch.nan)

        def run(_alive=kept):
            arrays = (tensor.data_ptr() for tensor in (ids, weights, x, y))
            pool.submit(moe.forward_task(count.data_ptr(), shape.top_k, *arrays, False))
            pool.sync()
            return y

        return run

    return prepare


def torch_experts(problem: Experts, setting: Setting) -> Prepare:
    torch.set_num_threads(setting.threads)
    gate, up, down = map(problem.stacked, range(3))
    linear, silu = torch.nn.functional.linear, torch.nn.functional.silu

    def prepare(_phase, _number, x, ids, weights):
        x = x.bfloat16()
        routes = [(int(e), *torch.where(ids == e)) for e in ids.unique()]

        def run():
            y = torch.zeros(x.shape)
            for expert, tokens, slots in routes:
                rows = x[tokens]
                h = silu(linear(rows, gate[expert])) * linear(rows, up[expert])
                y.index_add_(
                    0, tokens, linear(h, down[expert]) * weights[tokens, slots, None]
                )
            return y

        return run

    return prepare


def torch_attention(
    problem: Attention, setting: Setting, dtype: torch.dtype
) -> Prepare:
    torch.set_num_threads(setting.threads)
    attend = torch.nn.functional.scaled_dot_product_attention

    def by_head(tensor):
        return tensor.transpose(0, 1).contiguous().to(dtype)[None]

    caches = per_layer(
        problem, lambda phase: [by_head(kv) for kv in problem.cached(phase)]
    )

    def prepare(phase, number, queries):
        cache = caches(phase, number)
        if phase == "decode":
            # A group's heads go in as rows, so that their keys are read once.
            rows = queries.view(1, problem.kv_heads, -1, problem.size).to(dtype)
            return lambda: attend(rows, *cache)
        rows = by_head(queries)
        return lambda: attend(rows, *cache, is_causal=True, enable_gqa=True)[
            0
        ].transpose(0, 1)

    return prepare


def plain_read(problem: Experts | Attention, setting: Setting) -> Prepare:
    """Reads as many bytes as a decoding step must, from huge pages, and computes nothing."""
    size = problem.decode_bytes
    pieces = np.ones((max(2, (1 << 29) // size), size), np.uint8)

    def prepare(_phase, number, *_inputs):
        address = c_void_p(pieces[number % len(pieces)].ctypes.data)
        return lambda: setting.shim.shim_read(address, c_size_t(size), setting.threads)

    return prepare


ENGINES = {
    "bf16": {
        "kt": kt_experts,
        "ggml": ggml_experts,
        "kt_kernel": kt_kernel_experts,
        "torch": torch_experts,
    },
    "fp8": {"kt": kt_experts, "kt_kernel": kt_kernel_experts},
    "q4_k": {
        "kt": kt_experts,
        "ggml": ggml_experts,
        "ggml repacked": functools.partial(ggml_experts, repack=True),
        "kt_kernel": kt_kernel_experts,
    },
    "attention": {
        "kt": kt_attention,
        "ggml": ggml_attention,
        "torch f32": functools.partial(torch_attention, dtype=torch.float32),
        "torch bf16": functools.partial(torch_attention, dtype=torch.bfloat16),
    },
}
