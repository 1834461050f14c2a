"""Run layers of experts through the installed kt_kernel. `kt` judges the outputs.

torch is imported once. Each case then runs in a fork, so a crash or a hang costs only that case,
and each gets its own thread pool, which kt_kernel keeps for the life of a process.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import inspect
import json
import os
import re
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

Json = dict[str, Any]
Announce = Callable[[str], None]

REPLY_FD = 3
PR_SET_PDEATHSIG = 1
OUTPUT_TAIL_BYTES = 2000
# How kt_kernel says that this build, or this CPU, has no kernel for a method.
NOT_OFFERED = re.compile(
    r"backend (is )?not available|not compiled in|unsupported (inference )?method"
    r"|not supported for inference mode|currently requires the AVX2",
    re.IGNORECASE,
)


class UnrecognisedError(Exception):
    """kt_kernel's interface is not one that this probe can drive."""


class SynchronousQueue:
    """Stands between the wrapper and its pool when there is no CUDA stream to queue work on."""

    def __init__(self, pool: Any) -> None:
        self.pool = pool
        self.used = False

    def submit(self, task: Any) -> None:
        self.used = True
        self.pool.submit(task)

    def submit_with_cuda_stream(self, _stream: int, task: Any) -> None:
        self.submit(task)

    def sync_with_cuda_stream(self, _stream: int, *pending: int) -> None:
        self.pool.sync(*pending)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pool, name)


def send(channel: TextIO, message: Json) -> None:
    print(json.dumps(message), file=channel, flush=True)


def path_of(encoded: list[int]) -> Path:
    return Path(os.fsdecode(bytes(encoded)))


def call(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Call into kt_kernel, telling a changed signature from a failure inside."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        name = getattr(function, "__qualname__", function)
        raise UnrecognisedError(f"{name} takes other arguments: {error}") from error
    return function(*args, **kwargs)


def member(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        owner_name = getattr(owner, "__name__", type(owner).__name__)
        raise UnrecognisedError(f"{owner_name} has no {name}")
    return getattr(owner, name)


def do_without_pinned_memory() -> None:
    """The wrapper always pins its buffers, which needs a driver."""
    import torch

    def unpinned(make: Any, *args: Any, pin_memory: bool = False, **kwargs: Any) -> Any:
        return make(*args, **kwargs)

    for name in ("empty", "zeros", "ones", "full"):
        setattr(torch, name, functools.partial(unpinned, getattr(torch, name)))


def new_wrapper(case: Json, layer: int, weights: Path) -> Any:
    import kt_kernel

    factory = member(kt_kernel, "KTMoEWrapper")
    shape = case["shape"]
    arguments = {
        "layer_idx": layer,
        "num_experts": shape["experts"],
        "num_experts_per_tok": shape["top_k"],
        "hidden_size": shape["hidden"],
        "moe_intermediate_size": shape["intermediate"],
        "cpuinfer_threads": case["threads"],
        "threadpool_count": case["pools"],
        "weight_path": str(weights),
        "chunked_prefill_size": max(512, *(batch["end"] for batch in case["batches"])),
        "method": case["method"],
    }
    accepted = inspect.signature(factory).parameters
    if "num_gpu_experts" in accepted and "gpu_experts_mask" not in accepted:
        arguments["num_gpu_experts"] = 0
    else:
        arguments["gpu_experts_mask"] = None
    if case["numa_nodes"]:
        arguments["numa_nodes"] = case["numa_nodes"]
    return call(factory, **arguments)


def kernel_of(wrapper: Any) -> str:
    return type(getattr(wrapper, "moe", wrapper)).__name__


def convert(case: Json, weights: Path) -> Path:
    """Quantise BF16 weights with kt_kernel, into the files that its conversion script makes."""
    import torch
    from safetensors.torch import load_file, save_file

    original = load_file(weights / "model.safetensors")
    converted = weights / "converted"
    converted.mkdir()
    experts = range(case["shape"]["experts"])
    tensors = {}
    for layer in (layer["index"] for layer in case["layers"]):
        prefix = f"model.layers.{layer}.mlp.experts"
        stacks = [
            torch.stack(
                [
                    original[f"{prefix}.{expert}.{name}_proj.weight"]
                    for expert in experts
                ]
            )
            for name in ("gate", "up", "down")
        ]
        quantise = member(
            new_wrapper(case, layer, converted), "load_weights_from_tensors"
        )
        call(quantise, *stacks, torch.arange(len(experts)))
        for file in converted.glob(f"_layer_{layer}/_numa_*/*.kt"):
            name, expert, _size, part = file.name.split("_")[-5:-1]
            shard = file.parent.name.split("_")[-1]
            suffix, dtype = (
                ("scale", torch.float32) if part == "scale" else ("weight", torch.int8)
            )
            key = f"blk.{layer}.ffn_{name}_exps.{expert}.numa.{shard}.{suffix}"
            tensors[key] = torch.frombuffer(bytearray(file.read_bytes()), dtype=dtype)
    if not tensors:
        raise UnrecognisedError("kt_kernel's quantiser wrote no *.kt files")
    save_file(tensors, converted / "model.safetensors")
    return converted


def run_layer(
    wrapper: Any, case: Json, layer: Json, device: str, announce: Announce
) -> list[float]:
    """Write the outputs of all batches, one after another, and return the seconds that each took."""
    import torch

    folder = path_of(layer["folder"])

    def read(name: str, dtype: Any, width: int) -> Any:
        data = bytearray((folder / name).read_bytes())
        return torch.frombuffer(data, dtype=dtype).view(-1, width).to(device)

    top_k = case["shape"]["top_k"]
    tokens = read("input", torch.bfloat16, case["shape"]["hidden"])
    experts = read("experts", torch.int32, top_k).long()
    weights = read("weights", torch.float32, top_k)

    queue = None
    if device == "cpu" and hasattr(wrapper, "cpu_infer"):
        queue = wrapper.cpu_infer = SynchronousQueue(wrapper.cpu_infer)
    stream = 0 if device == "cpu" else torch.cuda.current_stream().cuda_stream

    seconds = []
    with (folder / "output").open("wb") as outputs:
        for batch in case["batches"]:
            rows = slice(batch["start"], batch["end"])
            size = rows.stop - rows.start
            announce(
                f"running layer {layer['index']} in {kernel_of(wrapper)} on a batch of {size}"
            )
            arguments = (tokens[rows], experts[rows], weights[rows], stream)
            started = time.perf_counter()
            output = call(member(wrapper, "forward"), *arguments).cpu()
            seconds.append(time.perf_counter() - started)
            if device == "cpu" and not (queue and queue.used) and not output.any():
                raise UnrecognisedError(
                    "its wrapper queues work in a way that needs a GPU"
                )
            outputs.write(output.float().numpy().tobytes())
    return seconds


def run_case(case: Json, gpu: int | None, announce: Announce) -> Json:
    import torch

    with contextlib.ExitStack() as context:
        if gpu is None:
            do_without_pinned_memory()
        else:
            announce("opening a CUDA stream")
            torch.cuda.set_device(gpu)
            context.enter_context(torch.cuda.stream(torch.cuda.Stream()))

        weights = path_of(case["weights"])
        if case["convert"]:
            announce("quantising the weights")
            weights = convert(case, weights)

        # Like a server, load every layer before running any: the loader is gone by then.
        wrappers = []
        for layer in case["layers"]:
            announce(f"loading layer {layer['index']}")
            wrappers.append(new_wrapper(case, layer["index"], weights))
            identity = torch.arange(case["shape"]["experts"], dtype=torch.int64)
            call(member(wrappers[-1], "load_weights"), identity)

        device = "cpu" if gpu is None else f"cuda:{gpu}"
        seconds = [
            run_layer(wrapper, case, layer, device, announce)
            for wrapper, layer in zip(wrappers, case["layers"])
        ]
    return {"kernel": kernel_of(wrappers[0]), "seconds": seconds}


def list_gpus(announce: Announce) -> Json:
    import torch

    announce("listing the GPUs")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {"gpus": [torch.cuda.get_device_name(index) for index in range(count)]}


def run_gpu_operation(library: str, gpu: int, announce: Announce) -> Json:
    """One small operation on a GPU, and its error against the same one on the CPU."""
    import torch

    generator = torch.Generator().manual_seed(0)
    values = torch.randn(64, 256, generator=generator).half()
    exact = values.float()
    announce(f"copying to cuda:{gpu}")
    torch.cuda.set_device(gpu)
    values = values.to(f"cuda:{gpu}")
    if library == "torch":
        announce("running torch's matmul and silu")
        actual = torch.nn.functional.silu(values @ values.T)
        expected = torch.nn.functional.silu(exact @ exact.T)
    else:
        announce("importing sgl_kernel")
        import sgl_kernel

        announce("running sgl_kernel.silu_and_mul")
        actual = call(member(sgl_kernel, "silu_and_mul"), values)
        expected = torch.nn.functional.silu(exact[:, :128]) * exact[:, 128:]
    error = (actual.float().cpu() - expected).norm() / expected.norm()
    return {"error": error.item() if error.isfinite() else None}


def attempt(work: Callable[[Announce], Json], announce: Announce) -> Json:
    """How `work` ended, short of a signal."""
    try:
        return {"returned": work(announce)}
    except UnrecognisedError as error:
        return {"unrecognised": str(error)}
    except Exception as error:  # noqa: BLE001 - whatever kt_kernel raises is the result
        text = " ".join(str(error).split())
        if NOT_OFFERED.search(text):
            return {"not_offered": text}
        place = traceback.extract_tb(error.__traceback__)[-1]
        print(f"raised at {place.filename}:{place.lineno}", flush=True)
        return {"raised": f"{type(error).__name__}: {text}"}


def serve_fork(work: Callable[[Announce], Json], events: Path, output: Path) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    with events.open("w") as channel, output.open("wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        end = attempt(work, lambda step: send(channel, {"step": step}))
        send(channel, {"end": end})


def wait_for(child: int, seconds: float) -> Json:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended and os.WIFSIGNALED(status):
            return {"signalled": os.WTERMSIG(status)}
        if ended:
            return {"exited": os.WEXITSTATUS(status)}
        time.sleep(0.01)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return {"timed_out": seconds}


def in_fork(work: Callable[[Announce], Json], scratch: Path, seconds: float) -> Json:
    """Run `work` in a child. Return how it ended, its last step and the last that it printed."""
    events, output = scratch / "events", scratch / "output"
    events.write_bytes(b"")
    output.write_bytes(b"")
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        try:
            serve_fork(work, events, output)
        finally:
            os._exit(0)
    result = {"step": "starting", "end": wait_for(child, seconds)}
    for line in events.read_text().split("\n")[:-1]:
        result.update(json.loads(line))
    with output.open("rb") as log:
        log.seek(max(0, output.stat().st_size - OUTPUT_TAIL_BYTES))
        return {**result, "output": log.read().decode(errors="replace")}


def import_stack(announce: Announce) -> Json:
    announce("importing torch")
    import torch

    # A fork inherits no threads, so OpenMP's pool must never start.
    torch.set_num_threads(1)
    announce("importing kt_kernel")
    import kt_kernel

    member(kt_kernel, "KTMoEWrapper")
    methods = getattr(sys.modules.get("kt_kernel.experts"), "INFERENCE_METHODS", ())
    return {
        "variant": getattr(kt_kernel, "__cpu_variant__", None),
        "methods": sorted(methods),
    }


def check_gpus(request: Json, replies: TextIO) -> int | None:
    """Report on each GPU, and return the first that torch can use."""
    run = functools.partial(
        in_fork, scratch=path_of(request["scratch"]), seconds=request["seconds"]
    )
    listed = run(list_gpus)
    send(replies, {"gpus": listed})
    usable = []
    for gpu in range(len(listed["end"].get("returned", {}).get("gpus", []))):
        for library in ("torch", "sgl_kernel"):
            result = run(functools.partial(run_gpu_operation, library, gpu))
            send(
                replies,
                {"operation": {"gpu": gpu, "library": library, "result": result}},
            )
            if "returned" not in result["end"]:
                break
            usable.append(gpu)
    return usable[0] if usable else None


def main() -> None:
    request = json.load(sys.stdin)
    replies = os.fdopen(REPLY_FD, "w")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    signal.setitimer(signal.ITIMER_REAL, request["seconds"])
    imported = attempt(import_stack, lambda step: send(replies, {"step": step}))
    signal.setitimer(signal.ITIMER_REAL, 0)
    send(replies, {"imported": imported})
    if "returned" not in imported:
        return
    # kt_kernel's loader collects garbage after each layer, which would copy all of torch's heap.
    gc.freeze()

    gpu = check_gpus(request, replies) if request["use_gpus"] else None
    send(replies, {"stream": gpu})
    for case in request["cases"]:
        send(replies, {"step": f"running {case['method']}"})
        work = functools.partial(run_case, case, gpu)
        send(
            replies,
            {"case": in_fork(work, path_of(request["scratch"]), case["seconds"])},
        )


if __name__ == "__main__":
    main()
    # Tearing torch down takes most of a second, and does nothing that matters here.
    sys.stdout.flush()
    os._exit(0)
