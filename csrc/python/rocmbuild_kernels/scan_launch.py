"""Launches the scan kernels: their working memory, and how a problem is cut up to fill the GPU."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ._library import EMULATED, Entry, Repeated

# Problem and its constants, in selective_scan/problem.h and tile.h.
_FORWARD_VIEWS = {
    "u": 3,
    "delta": 3,
    "z": 3,
    "out": 3,
    "B": 4,
    "C": 4,
    **dict.fromkeys(("A", "weight", "D", "delta_bias", "checkpoints", "carries", "summaries"), 0),
}
_BACKWARD_VIEWS = {
    "dout": 3,
    "du": 3,
    "ddelta": 3,
    "dz": 3,
    **dict.fromkeys(("dA", "dweight", "dD", "ddelta_bias", "dB", "dC", "channel_sums", "step_sums"), 0),
}
_VIEWS = _FORWARD_VIEWS | _BACKWARD_VIEWS
_SIZES = ("batch", "channels", "length", "states", "groups", "segments", "segment_length", "slabs", "wide_teams")
_SCALARS = dict.fromkeys((*_SIZES, "deterministic", "softplus", "is_complex", "first_block", "blocks"), "i")
_FORWARD = Entry("scan", "selective_scan_forward", _VIEWS, _SCALARS)
_BACKWARD = Entry("scan", "selective_scan_backward", _VIEWS, _SCALARS)
_NO_GRADIENTS = (None,) * len(_BACKWARD_VIEWS)
_CHECKPOINT_STEPS = 64
_TILE_STATES = 16

# These count sequences (batch x channels) for each compute unit, and were measured on an H200.
_ENOUGH_SEQUENCES = 96  # To keep it busy.
_WORTH_WIDENING = 48  # With fewer, the forward pass gives each twice the lanes.
# Cutting time into segments costs a second pass over the inputs. Forward, then backward: the count below which that
# pays, and the shortest length.
_WORTH_CUTTING = ((14, 2048), (26, 256))
_MOST_SEGMENTS = 64
_BLOCK_CHANNELS = 32 if torch.version.hip else 16  # Tiling::kChannels in tile.h, for real states.


class Inputs(NamedTuple):
    """A scan as the kernels take it. The output is D·u + Re(Σ weight·C·x), times silu(z)."""

    u: Tensor
    delta: Tensor
    A: Tensor
    B: Tensor  # (batch, [groups], states, length), or twice that length if A is complex.
    C: Tensor
    weight: Tensor | None  # Like A, and required if A is complex. With it, everything must be in fp32.
    D: Tensor | None
    z: Tensor | None
    delta_bias: Tensor | None


class Gradients(NamedTuple):
    """The gradients of Inputs. An input that was left out has none."""

    u: Tensor
    delta: Tensor
    A: Tensor
    B: Tensor
    C: Tensor
    weight: Tensor | None
    D: Tensor | None
    z: Tensor | None
    delta_bias: Tensor | None


def with_contiguous_time(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride()[-1] == 1 else tensor.contiguous()


def empty_sequences(like: Tensor) -> Tensor:
    """A (batch, channels, length) tensor that keeps channels outermost if `like` does, as matrix products want."""
    if like.is_contiguous():
        return torch.empty_like(like)
    batch, channels, length = like.shape
    if 0 < like.stride(0) < like.stride(1):
        return like.new_empty_strided((batch, channels, length), (length, batch * length, 1))
    return torch.empty_like(like, memory_format=torch.contiguous_format)


def empty_checkpoints(u: Tensor, A: Tensor, wanted: bool) -> Tensor:
    batch, channels, length = u.shape
    count = (length + _CHECKPOINT_STEPS - 1) // _CHECKPOINT_STEPS if wanted else 0
    return A.new_empty(batch, count, A.shape[1], channels)


def empty_gradients(inputs: Inputs, du: Tensor | None = None, dz: Tensor | None = None) -> Gradients:
    u, delta, A, B, C, weight, D, z, delta_bias = inputs
    return Gradients(
        empty_sequences(u) if du is None else du,
        empty_sequences(delta),
        _empty_contiguous(A),
        _empty_contiguous(B),
        _empty_contiguous(C),
        None if weight is None else _empty_contiguous(weight),
        None if D is None else _empty_contiguous(D),
        empty_sequences(z) if z is not None and dz is None else dz,
        None if delta_bias is None else _empty_contiguous(delta_bias),
    )


def launch_forward(inputs: Inputs, softplus: bool, out: Tensor, checkpoints: Tensor | None) -> Tensor:
    """Fill `out` and `checkpoints`, and return the last state."""
    if inputs.u.numel() == 0:
        return inputs.A.new_zeros(inputs.u.shape[0], *inputs.A.shape)
    return Forward(inputs, softplus).run(_launchable(inputs), out, checkpoints)


def launch_backward(
    inputs: Inputs, softplus: bool, checkpoints: Tensor, dout: Tensor, grads: Gradients, out: Tensor | None = None
) -> None:
    """Fill `grads`. If there is a z, `out` gets the forward pass's output again."""
    if inputs.u.numel() > 0:
        plan = Backward(inputs, softplus)
        return plan.run(_launchable(inputs), checkpoints.contiguous(), with_contiguous_time(dout), grads, out)
    for grad in grads:
        if grad is not None:
            grad.zero_()


class Forward:
    """The plan of a forward pass. It can be run again on tensors of the same layouts."""

    def __init__(self, inputs: Inputs, softplus: bool) -> None:
        sizes = batch, channels, length, states, _ = _sizes(inputs)
        units = _compute_units(inputs.u.get_device())
        segments, segment_length = _cut_time(batch * channels, length, units, backward=False)
        wide_teams = segments * batch * channels < _WORTH_WIDENING * units
        options = (1, wide_teams, False, softplus, inputs.A.is_complex())
        self.softplus = softplus
        self._launch = Repeated(_FORWARD, *sizes, segments, segment_length, *options, 0, 0)
        self._carries = (segments * batch, channels, states)
        self._summaries = segments * batch * channels * (states + 1) if segments > 1 else 0

    def run(self, inputs: Inputs, out: Tensor, checkpoints: Tensor | None) -> Tensor:
        u, delta, A, B, C, weight, D, z, delta_bias = inputs
        carries = A.new_empty(*self._carries)
        summaries = A.new_empty(self._summaries) if self._summaries else None
        self._launch(
            (u, delta, z, out, B, C, A, weight, D, delta_bias, checkpoints, carries, summaries, *_NO_GRADIENTS)
        )
        return carries if summaries is None else carries[-u.shape[0] :].clone()


class Backward:
    """The plan of a backward pass. It can be run again on tensors of the same layouts."""

    def __init__(self, inputs: Inputs, softplus: bool) -> None:
        sizes = batch, channels, length, states, groups = _sizes(inputs)
        units = _compute_units(inputs.u.get_device())
        segments, segment_length = _cut_time(batch * channels, length, units, backward=True)
        deterministic = torch.are_deterministic_algorithms_enabled()
        slabs = _slabs(inputs.u, groups, segments) if deterministic else 1
        options = (slabs, False, deterministic, softplus, inputs.A.is_complex())
        self._launch = Repeated(_BACKWARD, *sizes, segments, segment_length, *options, 0, 0)
        rows = segments * batch * channels
        self._carries = rows * states if states > _TILE_STATES else 0
        self._summaries = rows * (states + 1) if segments > 1 else 0
        self._channel_sums = rows * ((1 if inputs.weight is None else 2) * states + 2)
        self._step_sums = slabs * batch * groups * -(-length // _CHECKPOINT_STEPS) * states * 2 * _CHECKPOINT_STEPS

    def run(self, inputs: Inputs, checkpoints: Tensor, dout: Tensor, grads: Gradients, out: Tensor | None) -> None:
        u, delta, A, B, C, weight, D, z, delta_bias = inputs
        du, ddelta, dA, dB, dC, dweight, dD, dz, ddelta_bias = grads
        carries = A.new_empty(self._carries) if self._carries else None
        summaries = A.new_empty(self._summaries) if self._summaries else None
        sums = A.new_empty(self._channel_sums), A.new_empty(self._step_sums)
        shared = (u, delta, z, out, B, C, A, weight, D, delta_bias, checkpoints, carries, summaries)
        self._launch((*shared, dout, du, ddelta, dz, dA, dweight, dD, ddelta_bias, dB, dC, *sums))


def is_launchable(inputs: Inputs) -> bool:
    """Whether a plan can be run on these very tensors."""
    return inputs.u.numel() > 0 and all(new is old for new, old in zip(_launchable(inputs), inputs, strict=True))


def _empty_contiguous(like: Tensor) -> Tensor:
    return torch.empty_like(like) if like.is_contiguous() else like.new_empty(like.shape)


def _launchable(inputs: Inputs) -> Inputs:
    u, delta, A, B, C, weight, D, z, delta_bias = inputs
    return Inputs(
        with_contiguous_time(u),
        with_contiguous_time(delta),
        A.contiguous(),
        with_contiguous_time(B),
        with_contiguous_time(C),
        None if weight is None else weight.contiguous(),
        None if D is None else D.contiguous(),
        None if z is None else with_contiguous_time(z),
        None if delta_bias is None else delta_bias.contiguous(),
    )


def _sizes(inputs: Inputs) -> tuple[int, int, int, int, int]:
    batch, channels, length = inputs.u.shape
    shape = inputs.B.shape
    return batch, channels, length, shape[-2], shape[1] if len(shape) == 4 else 1


def _cut_time(sequences: int, length: int, units: int, backward: bool) -> tuple[int, int]:
    """Return the number of segments, and their length."""
    pieces = -(-length // _CHECKPOINT_STEPS)
    wanted = 1
    few, shortest = _WORTH_CUTTING[backward]
    if sequences < few * units and length >= shortest:
        wanted = min(-(-_ENOUGH_SEQUENCES * units // sequences), _MOST_SEGMENTS)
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
