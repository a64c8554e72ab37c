"""Causal depthwise conv1d over whole sequences, with its gradient."""

import functools
import os
from typing import Any

import torch
from torch import Tensor

from ._checks import FLOATS, check_leading, check_optional, check_tensor
from ._library import EMULATED, Entry
from ._operators import mark_written, operator

# Conv in causal_conv1d/conv.h.
_INPUTS = {"x": 3, "weight": 0, "bias": 0, "seq_idx": 2, "initial_states": 3}
_OUTPUTS = {"out": 3, "final_states": 3}
_GRADIENTS = {"dout": 3, "dfinal_states": 3, "dx": 3, "dinitial_states": 3, "dweight": 0, "dbias": 0, "workspace": 0}
_VIEWS = _INPUTS | _OUTPUTS | _GRADIENTS
_SCALARS = dict.fromkeys(("parts", "deterministic", "narrow", "batch", "channels", "length", "width", "silu"), "i")
_FORWARD = Entry("conv", "conv_forward", _VIEWS, _SCALARS)
_BACKWARD = Entry("conv", "conv_backward", _VIEWS, _SCALARS)
_NO_GRADIENTS = (None,) * len(_GRADIENTS)
_TAPS = 4
_COEFFICIENTS = _TAPS + 1  # With the bias.
_CHANNELS_PER_LANE = 4

_MOST_SMALL_ELEMENTS = 2**22  # Up to here, latency counts for more than bandwidth. Also in small.hip.
_MOST_NARROW_STEPS = 1024  # Of all sequences together.
_MOST_GRID_ROWS = 65535

# Offsets have 64 bits, but an index along one axis has 32.
_LONGEST_AXIS = 2**30


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Convolve each channel with its own filter, over the present step and the ones just before it.

    Args:
        x: (batch, dim, seqlen), with time or channels contiguous. The result has the same layout.
        weight: (dim, width), where width is 2, 3 or 4.
        bias: (dim,), in weight's dtype.
        seq_idx: (batch, seqlen) int32. Only inputs with an output's own id count towards it; a negative id gives 0.
        initial_states: (batch, dim, width - 1), the inputs before the first.
        return_final_states: also return the last width - 1 inputs.
        final_states_out: where to write those.
        activation: None, "silu" or "swish".
    """
    silu = uses_silu(activation)
    state_shape = check_inputs(x, weight, bias, seq_idx, initial_states)
    if not return_final_states:
        return forward(x, weight, bias, seq_idx, initial_states, silu, False)[0]

    if seq_idx is not None:
        raise ValueError("return_final_states cannot be used with seq_idx; causal_conv1d_varlen_states gives those")
    check_optional("final_states_out", final_states_out, state_shape, (x.dtype,), x.device)
    out, final_states = forward(x, weight, bias, None, initial_states, silu, True)
    return out, final_states if final_states_out is None else final_states_out.copy_(final_states)


def uses_silu(activation: str | None) -> bool:
    if activation not in (None, "silu", "swish"):
        raise NotImplementedError(f"activation must be None, 'silu' or 'swish', but is {activation!r}")
    return activation is not None


def check_inputs(
    x: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None, initial_states: Tensor | None
) -> tuple[int, int, int]:
    """Check what both passes read, and return the shape of a state."""
    check_leading("x", x, ("batch", "dim", "seqlen"))
    batch, channels, length = x.shape
    state_shape = (batch, channels, check_filter(x, weight, bias) - 1)
    check_optional("seq_idx", seq_idx, (batch, length), (torch.int32,), x.device)
    check_optional("initial_states", initial_states, state_shape, (x.dtype,), x.device)
    return state_shape


def check_filter(x: Tensor, weight: Tensor, bias: Tensor | None) -> int:
    """Check a filter against its three-dimensional input, and return its width."""
    batch, channels, length = x.shape
    if batch > _LONGEST_AXIS or channels > _LONGEST_AXIS or length > _LONGEST_AXIS:
        raise ValueError(f"x must have at most {_LONGEST_AXIS} entries along each axis, but has {tuple(x.shape)}")
    check_tensor("weight", weight, (channels, "width"), FLOATS, x.device)
    check_optional("bias", bias, (channels,), (weight.dtype,), x.device)
    width = weight.shape[1]
    if not 2 <= width <= 4:
        raise ValueError(f"weight must have a width of 2, 3 or 4, but has shape {tuple(weight.shape)}")
    return width


def contiguous_filter(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    return weight.contiguous(), None if bias is None else bias.contiguous()


def empty_channel_last(like: Tensor, batch: int, channels: int, length: int) -> Tensor:
    return like.new_empty_strided((batch, channels, length), (channels * length, 1, channels))


def _is_channel_last(x: Tensor) -> bool:
    return x.stride(1) == 1 and x.shape[1] > 1


def _empty_in_layout_of(x: Tensor) -> Tensor:
    return empty_channel_last(x, *x.shape) if _is_channel_last(x) else x.new_empty(x.shape)


def _in_layout_of(x: Tensor, tensor: Tensor) -> Tensor:
    """The kernels take any strides, but a copy is faster than reading across the grain."""
    return tensor if tensor.stride(1 if _is_channel_last(x) else 2) == 1 else _empty_in_layout_of(x).copy_(tensor)


def _forward_parts(x: Tensor) -> int:
    """How many blocks share a channel. Many short blocks balance best, and shorter still where there is little work."""
    steps_per_block = (64 if x.numel() > _MOST_SMALL_ELEMENTS else 32) if _is_channel_last(x) else 8192
    return max(1, min(x.shape[0] * x.shape[2] // steps_per_block, _MOST_GRID_ROWS))


def _suits_narrow_blocks(x: Tensor) -> bool:
    """A narrow block takes few channels and all their steps. It reads memory less well, but has no shares to add."""
    return (
        _is_channel_last(x) and 32 < x.shape[0] * x.shape[2] <= _MOST_NARROW_STEPS and x.numel() <= _MOST_SMALL_ELEMENTS
    )


def _backward_parts(x: Tensor) -> int:
    """Each block leaves a share of the filter's gradient to add up, so use just enough to fill the GPU once."""
    batch, channels, length = x.shape
    blocks, lanes = _resident_blocks(x.device)
    if _is_channel_last(x):
        columns = -(-channels // (_CHANNELS_PER_LANE * lanes))
        return max(1, min(blocks // max(1, columns), batch * length // 32))
    # Twice as many of the time-major kernel's blocks fit.
    return max(1, min(2 * blocks // max(1, channels), batch * length // 2048))


@functools.cache
def _resident_blocks(device: torch.device) -> tuple[int, int]:
    """How many blocks of the channel-last backward kernel the GPU has registers for, and the lanes in its waves."""
    if EMULATED:
        return 8, 32
    properties = torch.cuda.get_device_properties(device)
    per_unit = 3 if torch.version.hip is None else 2 if properties.warp_size == 64 else 5
    return per_unit * properties.multi_processor_count, properties.warp_size


def _workspace(weight: Tensor, parts: int, deterministic: bool) -> Tensor | None:
    """Where the parts' shares of the filter's gradient meet. See conv.h."""
    if deterministic:
        return weight.new_empty((parts, _COEFFICIENTS, weight.shape[0]), dtype=torch.float32)
    return None if weight.dtype == torch.float32 else weight.new_empty(weight.shape, dtype=torch.float32)


def _is_deterministic() -> bool:
    """As upstream has it, its own variable overrides torch's mode."""
    choice = os.environ.get("CAUSAL_CONV1D_DETERMINISTIC", "")[:1]
    return choice == "1" if choice in ("0", "1") else torch.are_deterministic_algorithms_enabled()


def _forward_outputs(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    silu: bool,
    return_final_states: bool,
) -> tuple[Tensor, Tensor]:
    slots = weight.shape[1] - 1 if return_final_states else 0
    return _empty_in_layout_of(x), empty_channel_last(x, x.shape[0], x.shape[1], slots)


@operator("causal_conv1d")
def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    silu: bool,
    return_final_states: bool,
) -> tuple[Tensor, Tensor]:
    """Return the output and the final states, which are empty unless asked for. Nothing is checked."""
    out, final_states = _forward_outputs(x, weight, bias, seq_idx, initial_states, silu, return_final_states)
    x = _in_layout_of(x, x)
    results = (out, final_states if return_final_states else None)
    tensors = (x, *contiguous_filter(weight, bias), seq_idx, initial_states, *results, *_NO_GRADIENTS)
    _FORWARD(tensors, _forward_parts(x), False, False, *x.shape, weight.shape[1], silu)
    return out, final_states


def _backward_outputs(
    x: Tensor, weight: Tensor, bias: Tensor | None, initial_states: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    batch, channels, _ = x.shape
    dinitial_states = empty_channel_last(x, batch, channels, 0 if initial_states is None else weight.shape[1] - 1)
    return weight.new_empty(weight.shape), weight.new_empty(0 if bias is None else channels), dinitial_states


@operator("causal_conv1d_backward_into", mutates=["dx"], no_grad=True)
def backward_into(
    dx: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    silu: bool,
    dout: Tensor,
    dfinal_states: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Fill dx, which may be a view, and return the gradients of weight, bias and initial_states."""
    mark_written((dx,))
    return launch_backward(dx, x, weight, bias, seq_idx, initial_states, silu, dout, dfinal_states)


def launch_backward(
    dx: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    silu: bool,
    dout: Tensor,
    dfinal_states: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """backward_into, for use inside an operator. The gradient of a tensor that was left out is empty."""
    dweight, dbias, dinitial = _backward_outputs(x, weight, bias, initial_states)
    x, dout = _in_layout_of(x, x), _in_layout_of(x, dout)
    narrow = seq_idx is None and weight.shape[1] == _TAPS and _suits_narrow_blocks(x)
    parts, deterministic = 1 if narrow else _backward_parts(x), _is_deterministic()
    workspace = _workspace(weight, parts, deterministic) if parts > 1 else None
    results = (dx, None if initial_states is None else dinitial, dweight, None if bias is None else dbias)
    tensors = (x, *contiguous_filter(weight, bias), seq_idx, initial_states, None, None, dout, dfinal_states, *results)
    _BACKWARD((*tensors, workspace), parts, deterministic, narrow, *x.shape, weight.shape[1], silu)
    return dweight, dbias, dinitial


@operator("causal_conv1d_backward")
def _backward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    silu: bool,
    dout: Tensor,
    dfinal_states: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Autograd needs dx as a result: it would take one that was filled in place for a constant."""
    dx = _empty_in_layout_of(x)
    return dx, *launch_backward(dx, x, weight, bias, seq_idx, initial_states, silu, dout, dfinal_states)


def _fake_backward(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    _, initial_states, *_ = rest
    return _empty_in_layout_of(x), *_backward_outputs(x, weight, bias, initial_states)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.silu, ctx.has_final_states = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, dout: Tensor, dfinal_states: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, bias, seq_idx, initial_states = ctx.saved_tensors
    dx, dweight, dbias, dinitial = _backward(
        x, weight, bias, seq_idx, initial_states, ctx.silu, dout, dfinal_states if ctx.has_final_states else None
    )
    return dx, dweight, None if bias is None else dbias, None, None if initial_states is None else dinitial, None, None


forward.register_fake(_forward_outputs)
forward.register_autograd(_gradients, _save)
_backward.register_fake(_fake_backward)
_backward.refuse_gradients("causal_conv1d_fn")
backward_into.register_fake(lambda _dx, *rest: _fake_backward(*rest)[1:])
