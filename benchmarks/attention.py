"""Attention beside FlashAttention-2 and cuDNN, both through torch's scaled_dot_product_attention, in one run."""

import itertools
import statistics
from collections.abc import Callable
from functools import partial

import torch
from gpu_timing import copy_bandwidth, describe_machine, device_microseconds, print_header, print_row
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from rocmbuild_kernels import flash_attn_func, flash_attn_with_kvcache

TOKENS, HIDDEN = 16384, 2048
REPEATS = 7

Attention = Callable[..., Tensor]


def through_torch(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    with sdpa_kernel(backend):
        heads_first = (q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
        grouped = q.shape[2] != k.shape[2]
        out = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=causal, enable_gqa=grouped)
    return out.transpose(1, 2)


def find_peers() -> dict[str, Attention]:
    """On ROCm, torch's flash backend is AOTriton's or CK's, and there is no cuDNN."""
    flash = partial(through_torch, SDPBackend.FLASH_ATTENTION)
    if torch.version.hip:
        return {"torch flash": flash}
    return {"FlashAttention-2": flash, "cuDNN": partial(through_torch, SDPBackend.CUDNN_ATTENTION)}


def random(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def teraflops(attention: Attention, size: int, length: int, causal: bool) -> tuple[float, float]:
    """Forward and backward. The backward pass counts as 2.5 forward passes, however many products it really takes."""
    q, k, v, dout = (random(TOKENS // length, length, HIDDEN // size, size).requires_grad_() for _ in range(4))
    out = attention(q, k, v, causal=causal)
    forward = device_microseconds(lambda: attention(q, k, v, causal=causal), REPEATS)
    backward = device_microseconds(lambda: torch.autograd.grad(out, (q, k, v), dout, retain_graph=True), REPEATS)
    megaflops = 4 * TOKENS * length * HIDDEN / (2 if causal else 1) / 1e6
    return megaflops / forward, 2.5 * megaflops / backward


def compare_training(peers: dict[str, Attention]) -> None:
    cases = list(itertools.product((64, 128), (1024, 4096, 16384), (False, True)))
    contenders: list[Attention] = [flash_attn_func, *peers.values()]  # type: ignore[list-item]
    rates = [[teraflops(attention, *case) for attention in contenders] for case in cases]
    for index, direction in enumerate(("Forward", "Backward")):
        print_header([f"{direction}, TFLOP/s: head size", "length", "causal", "rocmbuild", *peers])
        for case, row in zip(cases, rates, strict=True):
            print_row([*case, *(round(pair[index]) for pair in row)])
        for column, name in enumerate(peers, 1):
            ratio = statistics.geometric_mean(row[0][index] / row[column][index] for row in rates)
            print(f"{direction}: {ratio:.2f} times the speed of {name} (geometric mean)")


def compare_decoding(peers: dict[str, Attention]) -> None:
    batch, length, page_size = 8, 32768, 256
    q, k, v = random(batch, 1, 32, 128), random(batch, length, 8, 128), random(batch, length, 8, 128)
    lengths = torch.full((batch,), length, device="cuda", dtype=torch.int32)
    table = torch.randperm(batch * length // page_size, device="cuda", dtype=torch.int32).view(batch, -1)
    k_pages, v_pages = k.view(-1, page_size, 8, 128), v.view(-1, page_size, 8, 128)
    calls: dict[str, Callable[[], object]] = {
        "rocmbuild": partial(flash_attn_with_kvcache, q, k, v, cache_seqlens=lengths),
        "rocmbuild, paged": partial(
            flash_attn_with_kvcache, q, k_pages, v_pages, cache_seqlens=lengths, block_table=table
        ),
        **{name: partial(peer, q, k, v) for name, peer in peers.items()},
    }
    copy = copy_bandwidth()
    print_header(["Decoding", "microseconds", "GB/s", f"share of a copy's {copy:.0f} GB/s"])
    for name, call in calls.items():
        microseconds = device_microseconds(call)
        bandwidth = (k.nbytes + v.nbytes) / microseconds / 1e3
        print_row([name, round(microseconds), round(bandwidth), f"{bandwidth / copy:.0%}"])


if __name__ == "__main__":
    print(describe_machine())
    compare_decoding(find_peers())
    compare_training(find_peers())
