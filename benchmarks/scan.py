"""The selective scan beside upstream's (mamba-ssm), in bf16 with 16 states and every option on.

mamba_ssm and causal_conv1d must be importable, with their compiled extensions.
"""

import importlib
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from gpu_timing import (
    SEQUENCE_SHAPES,
    describe_machine,
    device_microseconds,
    peak_bytes,
    print_header,
    print_row,
    wall_microseconds,
)
from torch import Tensor

import rocmbuild_kernels

BLOCK_SHAPES = [(1, 1536, 512), (8, 1536, 2048), (2, 8192, 4096)]
STATE_SHAPES = [(1, 1536, 16), (64, 5120, 16), (1, 80, 64, 128), (64, 80, 64, 128)]
STATES = 16

Function = Callable[..., Tensor]
Inputs = dict[str, Tensor]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def parameters(dim: int) -> Inputs:
    return {
        "A": -torch.arange(1.0, STATES + 1, device="cuda").repeat(dim, 1),
        "D": torch.randn(dim, device="cuda"),
        "delta_bias": torch.linspace(-7, -2, dim, device="cuda"),
    }


def scan_inputs(batch: int, dim: int, length: int) -> Inputs:
    sequences = {name: normal(batch, dim, length) for name in ("u", "delta", "z")}
    return sequences | {name: normal(batch, STATES, length) for name in "BC"} | parameters(dim)


def block_inputs(batch: int, dim: int, length: int) -> Inputs:
    rank = dim // 32
    return parameters(dim) | {
        "xz": normal(2 * dim, batch, length).transpose(0, 1),
        "conv1d_weight": normal(dim, 1, 4) / 2,
        "conv1d_bias": normal(dim),
        "x_proj_weight": normal(rank + 2 * STATES, dim) / dim**0.5,
        "delta_proj_weight": normal(dim, rank) / rank**0.5,
        "out_proj_weight": normal(dim // 2, dim) / dim**0.5,
    }


def measure_training(functions: Sequence[Function], inputs: Inputs) -> list[list[float]]:
    """Four rows with a column for each function: GPU time of each pass, wall time of both, and peak memory in MB."""
    leaves = [tensor.requires_grad_() for tensor in inputs.values()]
    forwards = [partial(function, **inputs, delta_softplus=True) for function in functions]
    dout = torch.randn_like(forwards[0]())

    def step(forward: Function) -> object:
        return torch.autograd.grad(forward(), leaves, dout)

    steps = [partial(step, forward) for forward in forwards]
    backward_times = [
        device_microseconds(partial(torch.autograd.grad, forward(), leaves, dout, retain_graph=True))
        for forward in forwards
    ]
    return [
        [device_microseconds(forward) for forward in forwards],
        backward_times,
        wall_microseconds(steps, calls=min(max(3, int(10000 / backward_times[0])), 100)),
        [peak_bytes(step) / 1e6 for step in steps],
    ]


def compare_training(
    name: str, theirs: Function, make: Callable[..., Inputs], shapes: list[Any], **options: Any
) -> None:
    ours = partial(getattr(rocmbuild_kernels, name), **options)
    theirs = partial(theirs, **options)
    titles = ("forward µs", "backward µs", "step with Python, µs", "peak MB")
    print_header([name, *(cell for title in titles for cell in (title, "upstream", "ratio"))])
    ratios = []
    for shape in shapes:
        inputs = make(*shape)
        with torch.no_grad():
            check_agreement(*(function(**inputs, delta_softplus=True) for function in (ours, theirs)))
        pairs = measure_training((ours, theirs), inputs)
        ratios.append([peer / own for own, peer in pairs])
        print_row([shape, *(cell for own, peer in pairs for cell in (round(own), round(peer), peer / own))])
    means = [statistics.geometric_mean(column) for column in zip(*ratios, strict=True)]
    print_row(["geometric mean", *(cell for mean in means for cell in ("", "", mean))])


def step_arguments(batch: int, *rest: int) -> tuple[Any, ...]:
    """Everything but the state. With heads, a head shares its parameters, as in Mamba-2."""
    *dim, states = rest
    A, D, bias = -torch.rand(*dim, states, device="cuda"), *torch.randn(2, *dim, device="cuda")
    x, dt, z = normal(3, batch, *dim)
    B, C = normal(2, batch, states)
    if len(dim) == 2:
        A, B, C = A[:, :1, :1].expand_as(A), B[:, None], C[:, None]
        dt, D, bias = (tensor[..., :1].expand_as(tensor) for tensor in (dt, D, bias))
    return x, dt, A, B, C, D, z, bias, True


def compare_decoding(theirs: Function) -> None:
    functions = rocmbuild_kernels.selective_state_update, theirs
    print_header(["selective_state_update", "with Python, µs", "upstream", "ratio", "GPU µs", "upstream", "ratio"])
    for shape in STATE_SHAPES:
        state, arguments = normal(*shape), step_arguments(*shape)
        check_agreement(*(function(state.clone(), *arguments) for function in functions))
        steps = [partial(function, state, *arguments) for function in functions]
        pairs = wall_microseconds(steps), [device_microseconds(step) for step in steps]
        print_row([shape, *(cell for own, peer in pairs for cell in (own, peer, peer / own))])


def check_agreement(ours: Tensor, theirs: Tensor) -> None:
    error = float((ours.float() - theirs.float()).square().sum().sqrt() / theirs.float().square().sum().sqrt())
    if not error < 1e-2:
        raise SystemExit(f"The two results differ by {error:.1%}, so their times cannot be compared.")


def main() -> None:
    try:
        upstream = importlib.import_module("mamba_ssm.ops.selective_scan_interface")
        upstream_step = importlib.import_module("mamba_ssm.ops.triton.selective_state_update")
    except ImportError as error:
        raise SystemExit(f"This benchmark needs mamba-ssm and causal-conv1d installed: {error}") from None
    print(describe_machine())
    compare_training("selective_scan_fn", upstream.selective_scan_fn, scan_inputs, SEQUENCE_SHAPES)
    compare_training("mamba_inner_fn", upstream.mamba_inner_fn, block_inputs, BLOCK_SHAPES, out_proj_bias=None)
    compare_decoding(upstream_step.selective_state_update)


if __name__ == "__main__":
    main()
