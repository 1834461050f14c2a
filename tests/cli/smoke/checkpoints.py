"""Write small checkpoints with torch, gguf and kt_kernel, and none of kt's own encoders.

Usage: python checkpoints.py FOLDER
Each has a dense layer 0, then experts in layers 1 and 2.
"""

import functools
import json
import sys
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import save_file

EXPERTS = 4
LAYERS = (1, 2)
PROJECTIONS = ("gate", "up", "down")
Type = gguf.GGMLQuantizationType
ROOT = Path(sys.argv[1])


def stack(layer, projection, hidden, width, experts=EXPERTS):
    generator = torch.Generator().manual_seed(3 * layer + PROJECTIONS.index(projection))
    rows, columns = (hidden, width) if projection == "down" else (width, hidden)
    return torch.randn(experts, rows, columns, generator=generator) / columns**0.5


def new_folder(name, hidden, width, **more):
    config = {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "hidden_size": hidden,
        "moe_intermediate_size": width,
        "num_experts": EXPERTS,
        "num_experts_per_tok": 2,
        "mlp_only_layers": [0],
    }
    folder = ROOT / name
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config | more))
    return folder


def write_safetensors(name, encode, hidden=256, width=512, **config):
    folder = new_folder(name, hidden, width, **config)
    for layer in LAYERS:
        tensors = {
            f"model.layers.{layer}.mlp.experts.{expert}.{projection}_proj.{part}": tensor.clone()
            for projection in PROJECTIONS
            for expert, matrix in enumerate(stack(layer, projection, hidden, width))
            for part, tensor in encode(matrix).items()
        }
        save_file(tensors, folder / f"model-{layer:05}-of-00002.safetensors")


def plain(dtype):
    return lambda matrix: {"weight": matrix.to(dtype)}


def fp8(matrix):
    rows, columns = matrix.shape
    blocks = matrix.view(rows // 128, 128, columns // 128, 128)
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    weight = (blocks / scales).view(rows, columns).to(torch.float8_e4m3fn)
    return {"weight": weight, "weight_scale_inv": scales.squeeze((1, 3))}


def pack_rows(codes, bits):
    shifts = torch.arange(0, 32, bits).view(1, -1, 1)
    return (
        (codes.long().view(-1, 32 // bits, codes.shape[1]) << shifts)
        .sum(1)
        .to(torch.int32)
    )


def gptq(bits, symmetric=True):
    def encode(matrix):
        groups = matrix.T.reshape(-1, 128, matrix.shape[0])
        top = 2**bits - 1
        high = groups.amax(1) if not symmetric else groups.abs().amax(1)
        low = groups.amin(1) if not symmetric else -high
        scales = ((high - low) / top).half()
        zeros = (
            torch.full_like(low, 2 ** (bits - 1))
            if symmetric
            else (-low / scales).round()
        )
        codes = (groups / scales[:, None] + zeros[:, None]).round().clamp(0, top)
        return {
            "qweight": pack_rows(codes.flatten(0, 1).contiguous(), bits),
            "qzeros": pack_rows((zeros - 1).T.contiguous(), bits).T.contiguous(),
            "scales": scales.contiguous(),
            "g_idx": (torch.arange(matrix.shape[1]) // 128).int(),
        }

    return encode


def write_packed(name):
    tensors = {}
    for layer in LAYERS:
        gate, up, down = (
            stack(layer, each, 128, 256, 40).bfloat16() for each in PROJECTIONS
        )
        prefix = f"model.language_model.layers.{layer}.mlp.experts"
        tensors[f"{prefix}.gate_up_proj"] = torch.cat([gate, up], 1)
        tensors[f"{prefix}.down_proj"] = down
    save_file(tensors, new_folder(name, 128, 256, num_experts=40) / "model.safetensors")


def quantise_gguf(matrices, kind):
    """The package has no encoder for most types. Random codes under one small scale will do."""
    try:
        return gguf.quantize(matrices.numpy(), kind)
    except NotImplementedError:
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        shape = (*matrices.shape[:2], matrices.shape[2] // weights, size)
        blocks = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        at = size - 2 if kind in (Type.Q3_K, Type.Q6_K) else 0
        blocks[..., at : at + 2] = np.array([2e-4], np.float16).view(np.uint8)
        return blocks.reshape(*shape[:2], -1)


def write_gguf(name, kinds, hidden=256, width=256):
    writer = gguf.GGUFWriter(new_folder(name, hidden, width) / "model.gguf", "qwen3moe")
    for layer in LAYERS:
        for projection, kind in zip(PROJECTIONS, kinds):
            data = quantise_gguf(stack(layer, projection, hidden, width), kind)
            writer.add_tensor(
                f"blk.{layer}.ffn_{projection}_exps.weight", data, raw_dtype=kind
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_converted(name, pools):
    """As upstream's convert_cpu_weights.py does, which itself needs a GPU."""
    import kt_kernel

    if kt_kernel.__cpu_variant__ == "avx2":
        return
    torch.zeros = functools.partial(
        lambda make, *a, pin_memory=0, **k: make(*a, **k), torch.zeros
    )
    folder, pieces = new_folder(name, 256, 512), ROOT / f"{name}-unmerged"
    pieces.mkdir()
    tensors = {}
    for layer in LAYERS:
        wrapper = kt_kernel.KTMoEWrapper(
            layer,
            EXPERTS,
            2,
            256,
            512,
            None,
            pools,
            pools,
            str(pieces),
            64,
            method="AMXINT4",
        )
        stacks = [stack(layer, each, 256, 512).bfloat16() for each in PROJECTIONS]
        wrapper.load_weights_from_tensors(*stacks, torch.arange(EXPERTS))
        for file in pieces.glob(f"_layer_{layer}/_numa_*/*.kt"):
            _, projection, expert, _, part, _ = file.name.split("_")
            key = f"blk.{layer}.ffn_{projection}_exps.{expert}.numa.{file.parent.name[-1]}"
            suffix, dtype = (
                ("scale", np.float32) if part == "scale" else ("weight", np.int8)
            )
            tensors[f"{key}.{suffix}"] = torch.from_numpy(np.fromfile(file, dtype))
    save_file(tensors, folder / "model.safetensors")


def main():
    torch.set_num_threads(1)
    write_safetensors("bf16", plain(torch.bfloat16))
    write_safetensors("f16", plain(torch.float16))
    write_safetensors(
        "wider-than-config", plain(torch.bfloat16), moe_intermediate_size=256
    )
    write_packed("packed")
    write_safetensors("fp8-768", fp8, width=768)
    write_safetensors("gptq-4", gptq(4))
    write_safetensors("gptq-8", gptq(8))
    write_safetensors("gptq-asymmetric", gptq(4, symmetric=False))
    write_gguf("gguf-512", [Type.Q8_0] * 3, hidden=512)
    write_gguf("gguf-576", [Type.Q8_0] * 3, hidden=576)
    write_gguf("gguf-mixed", [Type.IQ1_S, Type.Q3_K, Type.Q6_K])
    write_converted("amx-2-shards", pools=2)


if __name__ == "__main__":
    main()
