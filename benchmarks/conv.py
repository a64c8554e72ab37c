"""Causal conv1d beside upstream's CUDA build (`pip install causal-conv1d`), in bf16 with width 4, bias and SiLU."""

import statistics
from collections.abc import Callable
from functools import partial
from types import ModuleType

import causal_conv1d as upstream  # type: ignore[import-not-found]
import torch
from gpu_timing import (
    SEQUENCE_SHAPES,
    copy_bandwidth,
    describe_machine,
    device_microseconds,
    peak_bytes,
    print_header,
    print_row,
    wall_microseconds,
)

import rocmbuild_kernels as ours

DECODE_SHAPES = [(1, 1536), (8, 4096), (64, 4096)]
WIDTH = 4

random = partial(torch.randn, device="cuda", dtype=torch.bfloat16)


class Case:
    """One shape in one layout, with the calls to time."""

    def __init__(self, shape: tuple[int, int, int], channel_last: bool) -> None:
        batch, channels, length = shape
        self.x = random(batch, length, channels).transpose(1, 2) if channel_last else random(shape)
        self.dout = torch.randn_like(self.x)
        self.inputs = [tensor.requires_grad_() for tensor in (self.x, random(channels, WIDTH), random(channels))]

    def forward(self, package: ModuleType) -> Callable[[], torch.Tensor]:
        return partial(package.causal_conv1d_fn, *self.inputs, activation="silu")

    def backward(self, package: ModuleType) -> Callable[[], tuple[torch.Tensor, ...]]:
        return partial(torch.autograd.grad, self.forward(package)(), self.inputs, self.dout, retain_graph=True)

    def step(self, package: ModuleType) -> Callable[[], object]:
        return lambda: self.backward(package)()

    def check_agreement(self) -> None:
        results = [(self.forward(package)(), *self.backward(package)()) for package in (ours, upstream)]
        for mine, theirs in zip(*results, strict=True):
            torch.testing.assert_close(mine, theirs, rtol=2e-2, atol=5e-2)


def compare_layout(channel_last: bool, bandwidth: float) -> None:
    timing = ["µs", "upstream µs", "speed-up", "% of copy"]
    layout = "channel-last" if channel_last else "time-contiguous"
    whole_step = ["both with Python, µs", "upstream µs", "peak KiB", "upstream KiB"]
    print_header([layout, *(f"{way} {title}" for way in ("fwd", "bwd") for title in timing), *whole_step])
    speedups: tuple[list[float], list[float]] = ([], [])
    for shape in SEQUENCE_SHAPES:
        case = Case(shape, channel_last)
        case.check_agreement()
        cells: list[object] = [shape]
        for call, passes, found in zip((case.forward, case.backward), (2, 3), speedups, strict=True):
            mine, theirs = (device_microseconds(call(package), repeats=31) for package in (ours, upstream))
            found.append(theirs / mine)
            cells += [mine, theirs, theirs / mine, round(passes * case.x.nbytes / mine / bandwidth / 10)]
        steps = case.step(ours), case.step(upstream)
        print_row([*cells, *map(round, wall_microseconds(steps, calls=20)), *(peak_bytes(s) / 1024 for s in steps)])
    forward, backward = map(statistics.geometric_mean, speedups)
    print(f"\nGeometric mean speed-up: forward {forward:.2f}, backward {backward:.2f}")


def compare_decoding() -> None:
    print_header(["decode step", "wall µs", "upstream wall µs", "GPU µs", "upstream GPU µs"])
    for batch, channels in DECODE_SHAPES:
        tensors = random(batch, channels), random(batch, channels, WIDTH), random(channels, WIDTH), random(channels)
        steps = [partial(package.causal_conv1d_update, *tensors, "silu") for package in (ours, upstream)]
        print_row([(batch, channels), *wall_microseconds(steps), *map(device_microseconds, steps)])


def main() -> None:
    bandwidth = copy_bandwidth()
    print(f"{describe_machine()}, causal-conv1d {upstream.__version__}; a copy reaches {bandwidth:.0f} GB/s")
    compare_layout(False, bandwidth)
    compare_layout(True, bandwidth)
    compare_decoding()


if __name__ == "__main__":
    main()
