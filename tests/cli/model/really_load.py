"""Writes small experts in each format, loads them in the real kt_kernel, and prints what happened.

Each line of output is one attempt, as JSON. The weights stay in the current folder, for the doctor.
"""

import functools
import json
import os
import signal
import sys
from pathlib import Path

# Without a GPU, kt_kernel computes only if it does not wait for a CUDA stream.
os.environ.update(KT_FORCE_SYNC_SUBMIT="1", OMP_NUM_THREADS="1")

import gguf
import kt_kernel
import numpy as np
import torch
from safetensors.torch import save_file

EXPERTS = 2
PROJECTIONS = {"gate": "w1", "up": "w3", "down": "w2"}
FP4_VALUES = torch.tensor(
    [0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6]
)
METHODS = [
    *(
        "BF16",
        "FP8",
        "FP8_PERCHANNEL",
        "RAWINT4",
        "GPTQ_INT4",
        "MXFP4",
        "MXFP8",
        "NVFP4",
    ),
    *("LLAMAFILE", "AMXINT4", "AMXINT8"),
]
# Format, the method that is meant for it or that people try, hidden size, width, and pools.
FORMATS = [
    ("bf16", "BF16", 256, 256, 1),
    ("f16", "BF16", 256, 256, 1),
    ("fp8-128", "FP8", 256, 256, 1),
    ("fp8-64", "FP8", 256, 256, 1),
    ("fp8-channel", "FP8_PERCHANNEL", 256, 256, 1),
    ("int4", "RAWINT4", 256, 256, 1),
    ("gptq-4", "GPTQ_INT4", 256, 256, 1),
    ("gptq-8", "GPTQ_INT4", 256, 256, 1),
    ("gptq-asymmetric", "GPTQ_INT4", 256, 256, 1),
    ("mxfp4", "MXFP4", 256, 256, 1),
    ("mxfp8", "MXFP8", 256, 256, 1),
    ("nvfp4", "NVFP4", 256, 256, 1),
    ("Q8_0", "LLAMAFILE", 256, 256, 1),
    ("converted-8", "AMXINT8", 256, 256, 2),
]
GGUF_TYPES = "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q4_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ3_S IQ4_NL MXFP4"
SHAPES = [
    ("bf16", "BF16", 256, 96, 2),
    ("bf16", "BF16", 256, 256, 3),
    ("bf16", "BF16", 48, 256, 1),
    ("fp8-128", "FP8", 256, 768, 2),
    ("fp8-128", "FP8", 256, 768, 4),
    ("fp8-128", "FP8", 256, 320, 1),
    ("gptq-4", "GPTQ_INT4", 256, 768, 2),
    ("gptq-4", "GPTQ_INT4", 256, 768, 4),
    ("int4", "RAWINT4", 256, 512, 2),
    ("int4", "RAWINT4", 256, 384, 1),
    ("mxfp4", "MXFP4", 256, 384, 4),
    ("mxfp8", "MXFP8", 256, 96, 2),
    ("Q8_0", "LLAMAFILE", 576, 256, 1),
    ("Q8_0", "LLAMAFILE", 256, 384, 1),
    ("Q8_0", "LLAMAFILE", 256, 256, 2),
    ("Q8_0", "LLAMAFILE", 256, 768, 2),
    ("converted-4", "AMXINT4", 256, 256, 2),
    ("converted-4", "AMXINT4", 256, 256, 1),
    ("converted-8", "AMXINT8", 256, 256, 4),
    *((name, "LLAMAFILE", 256, 256, 1) for name in GGUF_TYPES.split()),
]


def spread(scales, rows, columns):
    return scales.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)


def nibbles(codes):
    return (codes[:, 0::2] | codes[:, 1::2] << 4).contiguous()


def matrix(form, n, k):
    """The tensors of one random matrix, and the values that they stand for."""
    normal = torch.randn(n, k)
    fp8 = normal.to(torch.float8_e4m3fn)
    codes = torch.randint(0, 16, (n, k), dtype=torch.uint8)
    exponents = torch.randint(120, 123, (n, k // 32), dtype=torch.uint8)
    powers = spread(2.0 ** (exponents.float() - 127), 1, 32)
    family, _, kind = form.partition("-")
    if family in ("bf16", "f16", "converted"):
        weight = (normal * 0.05).to(torch.float16 if form == "f16" else torch.bfloat16)
        return {"weight": weight}, weight.float()
    if form == "fp8-channel":
        scales = torch.rand(n, 1) * 0.1 + 0.01
        return {"weight": fp8, "weight_scale": scales}, fp8.float() * scales
    if family == "fp8":
        side = int(kind)
        scales = torch.rand(-(-n // side), -(-k // side)) * 0.1 + 0.01
        values = fp8.float() * spread(scales, side, side)[:n, :k]
        return {"weight": fp8, "weight_scale_inv": scales}, values
    if form == "mxfp8":
        return {"weight": fp8, "weight_scale_inv": exponents}, fp8.float() * powers
    if form == "mxfp4":
        return {"weight": nibbles(codes), "scale": exponents}, FP4_VALUES[
            codes.long()
        ] * powers
    if form == "nvfp4":
        scales, factor = (
            (torch.rand(n, k // 16) + 0.5).to(fp8.dtype),
            torch.tensor(0.02),
        )
        tensors = {
            "weight": nibbles(codes),
            "weight_scale": scales,
            "weight_scale_2": factor,
        }
        return tensors, FP4_VALUES[codes.long()] * spread(scales, 1, 16) * factor
    if form == "int4":
        scales = (torch.rand(n, k // 32) * 0.01 + 0.005).bfloat16()
        tensors = {
            "weight_packed": nibbles(codes).view(torch.int32),
            "weight_scale": scales,
        }
        return tensors, (codes.float() - 8) * spread(scales, 1, 32)
    return gptq_matrix(kind, codes)


def gptq_matrix(kind, codes):
    n, k = codes.shape
    scales = (torch.rand(k // 128, n) * 0.01 + 0.005).half()
    zeros = torch.full(scales.shape, 8, dtype=torch.uint8)
    if kind == "asymmetric":
        zeros = torch.randint_like(zeros, 3, 13)
    values = (codes.float() - spread(zeros.T, 1, 128)) * spread(scales.T, 1, 128)
    # With 8 bits the zero point is 128. GPTQ stores each zero point less one.
    pack = (lambda codes: codes + 120) if kind == "8" else nibbles
    qweight, qzeros = (pack(part).view(torch.int32) for part in (codes, zeros - 1))
    return {
        "qweight": qweight.T.contiguous(),
        "qzeros": qzeros,
        "scales": scales,
    }, values


@functools.cache
def tame_blocks(kind):
    """Random blocks of a type that the gguf package can only decode, whose values are small."""
    blocks = np.random.default_rng(0).integers(
        0, 256, (4000, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8
    )
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.quants.dequantize(blocks, kind)).max(1)
    return blocks[(largest > 0.1) & (largest < 0.5)]


def write_gguf(folder, form, shapes):
    kind, random = gguf.GGMLQuantizationType[form], np.random.default_rng(0)
    writer, values = gguf.GGUFWriter(folder / "model.gguf", "llama"), {}
    for name, (n, k) in shapes.items():
        try:
            data = gguf.quants.quantize(
                random.normal(0, 0.05, (EXPERTS, n, k)).astype("f"), kind
            )
        except NotImplementedError:
            count = EXPERTS * n * k // gguf.GGML_QUANT_SIZES[kind][0]
            data = random.choice(tame_blocks(kind), count).reshape(EXPERTS, n, -1)
        writer.add_tensor(f"blk.0.ffn_{name}_exps.weight", data, raw_dtype=kind)
        values[name] = torch.tensor(gguf.quants.dequantize(data, kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return values


def convert(folder, method, values):
    """Does what convert_cpu_weights.py does, for two pools. Returns whether this CPU could."""

    def quantise():
        weights = (values[name].bfloat16() for name in PROJECTIONS)
        wrapper(folder, method, values, 2).load_weights_from_tensors(
            *weights, torch.arange(EXPERTS)
        )

    in_child(quantise)
    tensors = {}
    for path in folder.glob("_layer_0/*/*.kt"):
        _, name, expert, _, part, _ = path.name.split("_")
        part, dtype = ("weight", np.int8) if part == "quant" else ("scale", np.float32)
        key = f"blk.0.ffn_{name}_exps.{expert}.numa.{path.parent.name[-1]}.{part}"
        tensors[key] = torch.from_numpy(np.fromfile(path, dtype))
        path.unlink()
    save_file(tensors, folder / "model.safetensors")
    return bool(tensors)


@functools.cache
def write(form, hidden, width):
    """The folder and the values of its experts; no values if they cannot be written here."""
    folder = Path(f"{form}-{hidden}x{width}")
    folder.mkdir()
    shapes = {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}
    if form[0].isupper():
        return folder, write_gguf(folder, form, shapes)
    tensors, values = {}, {}
    for name, numbered in PROJECTIONS.items():
        matrices = [matrix(form, *shapes[name]) for _ in range(EXPERTS)]
        values[name] = torch.stack([value for _, value in matrices])
        block = {"mxfp4": "ffn", "mxfp8": "block_sparse_moe"}.get(form, "mlp")
        for expert, (parts, _) in enumerate(matrices):
            stem = f"model.layers.0.{block}.experts.{expert}."
            stem += f"{name}_proj" if block == "mlp" else numbered
            tensors |= {f"{stem}.{part}": tensor for part, tensor in parts.items()}
    if form.startswith("converted"):
        return folder, values if convert(folder, f"AMXINT{form[-1]}", values) else None
    save_file(tensors, folder / "model.safetensors")
    return folder, values


def wrapper(folder, method, values, pools):
    _, width, hidden = values["gate"].shape
    return kt_kernel.KTMoEWrapper(
        layer_idx=0,
        num_experts=EXPERTS,
        num_experts_per_tok=EXPERTS,
        hidden_size=hidden,
        moe_intermediate_size=width,
        gpu_experts_mask=None,
        cpuinfer_threads=pools,
        threadpool_count=pools,
        numa_nodes=[0] * pools,
        weight_path=str(folder),
        chunked_prefill_size=64,
        method=method,
    )


def worst_error(folder, method, values, pools):
    layer = wrapper(folder, method, values, pools)
    layer.load_weights(torch.arange(EXPERTS))
    errors = []
    for tokens in (1, 64):
        x = torch.randn(tokens, values["gate"].shape[2]).bfloat16()
        routing = torch.arange(EXPERTS).repeat(tokens, 1), torch.ones(tokens, EXPERTS)
        output = layer.forward(x, *routing, 0).float()
        gate, up = (x.float() @ values[name].mT for name in ("gate", "up"))
        expected = (torch.nn.functional.silu(gate) * up @ values["down"].mT).sum(0)
        errors.append((output - expected).norm() / expected.norm())
    return torch.stack(errors).max().item()


def in_child(function):
    """What the function returns or raises, or the signal that ends it."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        signal.alarm(120)
        try:
            result = function()
        except Exception as error:  # noqa: BLE001 - any refusal is an outcome
            result = repr(error)[:200]
        os.write(writer, json.dumps(result).encode())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        reply = pipe.read()
    status = os.wait()[1]
    return json.loads(reply) if reply else f"signal {os.WTERMSIG(status)}"


def without_pinning(function):
    return lambda *args, pin_memory=False, **keywords: function(*args, **keywords)


def main():
    torch.manual_seed(0)
    for name in ("zeros", "empty", "full"):
        setattr(torch, name, without_pinning(getattr(torch, name)))
    cases = FORMATS
    if sys.argv[1] == "--every-method":
        cases = [
            (form, method, *rest) for form, _, *rest in FORMATS for method in METHODS
        ]
    for form, method, hidden, width, pools in cases + SHAPES:
        folder, values = write(form, hidden, width)
        if values is None:
            continue
        outcome = in_child(
            functools.partial(worst_error, folder, method, values, pools)
        )
        # Converted weights are compared with the originals, so their quantisation error counts.
        limit = 0.3 if form == "converted-4" else 0.1
        works = isinstance(outcome, float) and outcome < limit
        attempt = {
            "folder": str(folder),
            "method": method,
            "pools": pools,
            "works": works,
        }
        print(json.dumps(attempt | {"outcome": str(outcome)}), flush=True)


if __name__ == "__main__":
    main()
