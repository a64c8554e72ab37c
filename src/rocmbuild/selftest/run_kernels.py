"""Checks rocmbuild-kernels against torch's fp32 maths, forward and backward, and times it. Usage: run_kernels.py MARK

It runs in the user's Python, which may have no rocmbuild.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

EMULATED = bool(os.environ.get("ROCMBUILD_EMULATE"))
DEVICE = "cpu" if EMULATED else "cuda"
TOLERANCE = 3e-2  # of the largest value; bf16 keeps 8 bits, and a wrong lane gives errors near 1
torch: Any = None  # imported once it is known to be there

Inputs = list[Any]


class Case(NamedTuple):
    function: str
    options: dict[str, object]
    inputs: Callable[[int, int, int], Inputs]  # from a batch size, a number of channels and a length
    reference: Callable[..., Any]


def random(*shape: int) -> Any:
    return torch.randn(shape, device=DEVICE).bfloat16()


def conv_inputs(batch: int, channels: int, length: int) -> Inputs:
    return [random(batch, channels, length), random(channels, 4), random(channels)]


def conv_reference(x: Any, weight: Any, bias: Any) -> Any:
    padded = torch.nn.functional.pad(x, (3, 0))
    return torch.nn.functional.silu((padded.unfold(2, 4, 1) * weight[:, None]).sum(-1) + bias[:, None])


def scan_inputs(batch: int, channels: int, length: int) -> Inputs:
    u, delta = random(batch, channels, length), random(batch, channels, length).abs() / 4
    return [u, delta, -random(channels, 16).float().abs(), random(batch, 16, length), random(batch, 16, length)]


def scan_reference(u: Any, delta: Any, A: Any, B: Any, C: Any) -> Any:
    state, outputs = 0, []
    for t in range(u.shape[2]):
        step = delta[:, :, t, None]
        state = (step * A).exp() * state + step * u[:, :, t, None] * B[:, None, :, t]
        outputs.append((state * C[:, None, :, t]).sum(-1))
    return torch.stack(outputs, dim=2)


def attention_inputs(batch: int, channels: int, length: int) -> Inputs:
    return [random(batch, length, max(channels // 64, 1), 64) for _ in "qkv"]


def attention_reference(q: Any, k: Any, v: Any) -> Any:
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return torch.einsum("bhqk,bkhd->bqhd", scores.masked_fill(future, float("-inf")).softmax(-1), v)


CASES = (
    Case("causal_conv1d_fn", {"activation": "silu"}, conv_inputs, conv_reference),
    Case("selective_scan_fn", {}, scan_inputs, scan_reference),
    Case("flash_attn_func", {"causal": True}, attention_inputs, attention_reference),
)
CHECKED_SIZE = (1, 4, 72) if EMULATED else (2, 128, 1100)
TIMED_SIZE = (4, 2048, 2048)


def with_gradients(function: Callable[..., Any], inputs: Inputs, upstream: Any) -> Sequence[Any]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*leaves)
    return [output.detach(), *torch.autograd.grad(output, leaves, upstream.to(output))]


def error_of(kernel: Callable[..., Any], case: Case) -> float:
    """The worst error in the output and the gradients. The reference runs on the CPU, to rely on no GPU library."""
    inputs = case.inputs(*CHECKED_SIZE)
    upstream = random(*inputs[0].shape)
    ours = with_gradients(kernel, inputs, upstream)
    exact = with_gradients(case.reference, [tensor.float().cpu() for tensor in inputs], upstream)
    errors = [(a.float().cpu() - b).abs().max() / b.abs().max() for a, b in zip(ours, exact, strict=True)]
    return float(torch.stack(errors).nan_to_num(1e9, 1e9).max())


def microseconds(work: Callable[[], object], repeats: int = 20) -> int:
    work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return round((time.perf_counter() - start) / repeats * 1e6)


def try_case(case: Case) -> dict[str, object]:
    def kernel(*inputs: Any) -> Any:
        return getattr(importlib.import_module("rocmbuild_kernels"), case.function)(*inputs, **case.options)

    torch.manual_seed(0)
    try:
        figures = {"error": float(f"{error_of(kernel, case):.2g}")}
        if figures["error"] > TOLERANCE:
            return {"status": "failed", "detail": "differs from the fp32 reference", "figures": figures}
        if EMULATED:
            return {"status": "passed", "detail": "bf16, forward and backward", "figures": figures}
        inputs = case.inputs(*TIMED_SIZE)
        figures["forward us"] = microseconds(lambda: kernel(*inputs))
        figures["forward and backward us"] = microseconds(lambda: with_gradients(kernel, inputs, inputs[0]))
    except Exception as error:  # whatever it is belongs in the report
        return {"status": "failed", "detail": f"{type(error).__name__}: {error}"}
    detail = "bf16; timed at batch {}, {} channels, length {}".format(*TIMED_SIZE)
    return {"status": "passed", "detail": detail, "figures": figures}


def main(mark: str) -> None:
    global torch
    del sys.path[0]
    if missing := [name for name in ("rocmbuild_kernels", "torch") if not importlib.util.find_spec(name)]:
        result = {"name": "rocmbuild-kernels", "status": "skipped", "detail": f"{missing[0]} is not installed"}
        print(mark + json.dumps(result))
        return
    torch = importlib.import_module("torch")
    for case in CASES:
        print(mark + json.dumps({"name": case.function, **try_case(case)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
