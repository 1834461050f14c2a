"""A `kt_kernel` for PYTHONPATH that loads the real one, then changes it as $TAMPER says."""

import contextlib
import functools
import importlib
import os
import sys
import time
import types
from pathlib import Path

import torch

sys.path.remove(str(Path(__file__).parent.parent))
del sys.modules["kt_kernel"]
real = importlib.import_module("kt_kernel")
Wrapper = real.experts_base.BaseMoEWrapper
forward = Wrapper.forward


def hang():
    Path(os.environ["HOME"]).with_name("hung").write_text(
        f"{os.getpid()} {os.getppid()}\n"
    )
    time.sleep(3600)


def faults():
    def faulty(self, hidden, *rest):
        if self.method == "BF16":
            hang()
        output = forward(self, hidden, *rest).clone()
        if self.method == "FP8" and self.layer_idx == 1 and len(hidden) == 64:
            output[-1] = 0
        if self.method == "MXFP4":
            output[0, 0] = float("nan")
        return output

    Wrapper.forward = faulty
    real.experts.INFERENCE_METHODS |= {"FUTURE_INT2"}


def broken_pool():
    def refuse(*args, **more):
        raise RuntimeError("no pool")

    Wrapper._get_cpu_infer = refuse


def new_interface():
    real.KTMoEWrapper = lambda settings: None


def two_gpus():
    """Pretend GPUs that compute on the CPU. sgl_kernel is wrong on the second."""
    current = []

    def set_device(index):
        current.append(index)
        os.environ["KT_FORCE_SYNC_SUBMIT"] = "1"
        assert not isinstance(torch.zeros, functools.partial), (
            "the wrapper must be left unpatched"
        )
        zeros, full = torch.zeros, torch.full
        torch.zeros = lambda *args, pin_memory=False, **more: zeros(*args, **more)
        torch.full = lambda *args, pin_memory=False, **more: full(*args, **more)

    def on_stream(self, hidden, experts, weights, stream):
        assert stream == 77
        assert type(self.cpu_infer).__name__ == "CPUInfer"
        return forward(self, hidden, experts, weights, stream)

    def silu_and_mul(values):
        gate, up = values.chunk(2, -1)
        return (torch.nn.functional.silu(gate) if current == [0] else gate) * up

    move = torch.Tensor.to
    torch.Tensor.to = lambda self, where: (
        self if "cuda" in str(where) else move(self, where)
    )
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: 2
    torch.cuda.get_device_name = lambda index: f"Pretend {index}"
    torch.cuda.set_device = set_device
    torch.cuda.Stream = torch.cuda.current_stream = lambda: types.SimpleNamespace(
        cuda_stream=77
    )
    torch.cuda.stream = contextlib.nullcontext
    sys.modules["sgl_kernel"] = types.SimpleNamespace(silu_and_mul=silu_and_mul)
    Wrapper.forward = on_stream


CHANGES = (faults, broken_pool, new_interface, two_gpus)
{change.__name__: change for change in CHANGES}[os.environ["TAMPER"]]()
