"""Launches the scan kernels: their working memory, and how a problem is cut up to fill the GPU."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ._library import EMULATED, Entry

# Problem and its constants, in selective_scan/problem.h.
_VIEWS = {
    "u": 3,
    "delta": 3,
    "z": 3,
    "out": 3,
    "B": 4,
    "C": 4,
    **dict.fromkeys(("A", "weight", "D", "delta_bias", "checkpoints", "carries", "summaries"), 0),
    "dout": 3,
    "du": 3,
    "ddelta": 3,
    "dz": 3,
    **dict.fromkeys(("dA", "dweight", "dD", "ddelta_bias", "dB", "dC", "channel_sums", "step_sums"), 0),
}
_SIZES = ("batch", "channels", "length", "states", "groups", "segments", "segment_length", "slabs", "wide_teams")
_SCALARS = dict.fromkeys((*_SIZES, "deterministic", "softplus", "is_complex", "first_block", "blocks"), "i")
_FORWARD = Entry("scan", "selective_scan_forward", _VIEWS, _SCALARS)
_BACKWARD = Entry("scan", "selective_scan_backward", _VIEWS, _SCALARS)
_NO_GRADIENTS = (None,) * 12
_CHECKPOINT_STEPS = 64
_TILE_STATES = 16

# These count sequences (batch x channels) for each compute unit, and were measured on an H200.
_ENOUGH_SEQUENCES = 96  # To keep it busy.
_WORTH_WIDENING = 48  # With fewer, the forward pass gives each twice the lanes.
# Cutting time into segments costs a second pass over the inputs. Forward, then backward: the count below which that
# pays, and the shortest length.
_WORTH_CUTTING = ((14, 2048), (26, 256))
_MOST_SEGMENTS = 64
_BLOCK_CHANNELS = 32 if torch.version.hip else 16


class Inputs(NamedTuple):
    """A scan as the kernels take it. The output is D·u + Re(Σ weight·C·x), times silu(z)."""

    u: Tensor
    delta: Tensor
    A: Tensor
    B: Tensor  # (batch, groups, states, length), or twice that length if A is complex.
    C: Tensor
    weight: Tensor | None  # Like A, and required if A is complex. With it, everything must be in fp32.
    D: Tensor | None
    z: Tensor | None
    delta_bias: Tensor | None


class Gradients(NamedTuple):
    """The gradients of Inputs. Those of inputs that were left out hold nothing of use."""

    u: Tensor
    delta: Tensor
    A: Tensor
    B: Tensor
    C: Tensor
    weight: Tensor
    D: Tensor
    z: Tensor
    delta_bias: Tensor


def with_contiguous_time(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def empty_sequences(like: Tensor) -> Tensor:
    """A (batch, channels, length) tensor that keeps channels outermost if `like` does, as matrix products want."""
    batch, channels, length = like.shape
    if 0 < like.stride(0) < like.stride(1):
        return like.new_empty_strided((batch, channels, length), (length, batch * length, 1))
    return torch.empty_like(like, memory_format=torch.contiguous_format)


def empty_checkpoints(u: Tensor, A: Tensor, wanted: bool) -> Tensor:
    batch, channels, length = u.shape
    count = (length + _CHECKPOINT_STEPS - 1) // _CHECKPOINT_STEPS if wanted else 0
    return A.new_empty((batch, count, A.shape[1], channels))


def empty_gradients(inputs: Inputs, du: Tensor | None = None, dz: Tensor | None = None) -> Gradients:
    u, delta, A, B, C, weight, _, z, _ = inputs
    if du is None:
        du = empty_sequences(u)
    if dz is None:
        dz = u.new_empty(0) if z is None else empty_sequences(z)
    dA, dB, dC = (torch.empty_like(tensor, memory_format=torch.contiguous_format) for tensor in (A, B, C))
    dD, ddelta_bias = (u.new_empty(u.shape[1], dtype=torch.float32) for _ in range(2))
    dweight = A.new_empty(0 if weight is None else A.shape)
    return Gradients(du, empty_sequences(delta), dA, dB, dC, dweight, dD, dz, ddelta_bias)


def launch_forward(inputs: Inputs, softplus: bool, out: Tensor, checkpoints: Tensor | None) -> Tensor:
    """Fill `out` and `checkpoints`, and return the last state."""
    u, A = inputs.u, inputs.A
    batch, channels, _ = u.shape
    if u.numel() == 0:
        return A.new_zeros((batch, channels, A.shape[1]))
    segments, segment_length = _cut_time(u, backward=False)
    wide_teams = segments * batch * channels < _WORTH_WIDENING * _compute_units(u.get_device())
    carries = A.new_empty((segments * batch, *A.shape))
    tensors = (*_operands(inputs, out), checkpoints, carries, _empty_summaries(u, A, segments), *_NO_GRADIENTS)
    _FORWARD(tensors, *_sizes(inputs), segments, segment_length, 1, wide_teams, False, softplus, A.is_complex(), 0, 0)
    return carries if segments == 1 else carries[-batch:].clone()


def launch_backward(
    inputs: Inputs, softplus: bool, checkpoints: Tensor, dout: Tensor, grads: Gradients, out: Tensor | None = None
) -> None:
    """Fill `grads`. If there is a z, `out` gets the forward pass's output again."""
    u, A = inputs.u, inputs.A
    if u.numel() == 0:
        for grad in grads:
            grad.zero_()
        return
    sizes = batch, channels, _, states, groups = _sizes(inputs)
    segments, segment_length = _cut_time(u, backward=True)
    deterministic = torch.are_deterministic_algorithms_enabled()
    slabs = _slabs(u, groups, segments) if deterministic else 1
    channel_sums = A.new_empty((segments * batch, channels, (1 if inputs.weight is None else 2) * states + 2))
    step_sums = A.new_zeros((slabs, batch, groups, checkpoints.shape[1], states, 2 * _CHECKPOINT_STEPS))
    tensors = (
        *_operands(inputs, out),
        checkpoints.contiguous(),
        A.new_empty((segments * batch, *A.shape)) if states > _TILE_STATES else None,
        _empty_summaries(u, A, segments),
        *(with_contiguous_time(dout), grads.u, grads.delta, None if inputs.z is None else grads.z),
        *(grads.A, grads.weight, grads.D, grads.delta_bias, grads.B, grads.C, channel_sums, step_sums),
    )
    _BACKWARD(tensors, *sizes, segments, segment_length, slabs, False, deterministic, softplus, A.is_complex(), 0, 0)


def _operands(inputs: Inputs, out: Tensor | None) -> list[Tensor | None]:
    u, delta, A, B, C, weight, D, z, delta_bias = inputs
    sequences = [t if t is None or t.stride(-1) == 1 else t.contiguous() for t in (u, delta, z, out, B, C)]
    return sequences + [t if t is None else t.contiguous() for t in (A, weight, D, delta_bias)]


def _sizes(inputs: Inputs) -> tuple[int, int, int, int, int]:
    batch, channels, length = inputs.u.shape
    return batch, channels, length, inputs.A.shape[1], inputs.B.shape[1]


def _empty_summaries(u: Tensor, A: Tensor, segments: int) -> Tensor | None:
    return A.new_empty((segments * u.shape[0], A.shape[0], A.shape[1] + 1)) if segments > 1 else None


def _cut_time(u: Tensor, backward: bool) -> tuple[int, int]:
    """Return the number of segments, and their length."""
    batch, channels, length = u.shape
    units, pieces = _compute_units(u.get_device()), -(-length // _CHECKPOINT_STEPS)
    wanted = 1
    few, shortest = _WORTH_CUTTING[backward]
    if batch * channels < few * units and length >= shortest:
        wanted = min(-(-_ENOUGH_SEQUENCES * units // (batch * channels)), _MOST_SEGMENTS)
    segment_length = max(-(-pieces // wanted), 2) * _CHECKPOINT_STEPS
    return -(-length // segment_length), segment_length


def _slabs(u: Tensor, groups: int, segments: int) -> int:
    """How many blocks of a group run at once when each needs its own copy of dB and dC: enough to fill the GPU."""
    batch, channels, _ = u.shape
    wanted = -(-_ENOUGH_SEQUENCES * _compute_units(u.get_device()) // (batch * groups * segments))
    return max(1, min(wanted, channels // groups) // _BLOCK_CHANNELS)


@cache
def _compute_units(device: int) -> int:
    return 1 if EMULATED else int(torch.cuda.get_device_properties(device).multi_processor_count)
