"""Causal conv1d while decoding: steps against a state, and the states that a packed prefill leaves."""

import torch
from torch import Tensor

from ._checks import check_leading, check_optional, check_tensor, integer
from ._library import Entry, Repeated
from ._operators import mark_written, operator
from ._plans import Plans
from .conv import check_filter, contiguous_filter, empty_channel_last, uses_silu

# Update and Tails in causal_conv1d/decode.hip.
_UPDATE = Entry(
    "conv",
    "conv_update",
    views={"x": 3, "state": 3, "weight": 0, "bias": 0, "cache_seqlens": 1, "state_indices": 1, "out": 3},
    scalars=dict.fromkeys(("batch", "channels", "length", "width", "state_rows", "state_length", "silu"), "i"),
)
_TAILS = Entry(
    "conv",
    "conv_varlen_states",
    views={"x": 2, "cu_seqlens": 1, "states": 3},
    scalars={"tokens": "q", "batch": "i", "channels": "i", "state_length": "i"},
)
# A step takes longer to check than to run, and decoding repeats a few layouts.
_PLANS: Plans[Repeated] = Plans()


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """Convolve new steps after the inputs in conv_state, and add them to it in place. There is no gradient.

    Args:
        x: (batch, dim) or (batch, dim, seqlen). The result has the same shape.
        conv_state: (batch, dim, state_len), where state_len is at least width - 1, with the newest input last.
        weight: (dim, width), where width is 2, 3 or 4.
        bias: (dim,), in weight's dtype.
        activation: None, "silu" or "swish".
        cache_seqlens: (batch,) int32. Makes the state a ring, whose next slot is this count modulo state_len.
        conv_state_indices: (batch,) int32, rows of a larger state. An index outside it gives zeros and no write.
    """
    given, silu = (x, conv_state, weight, bias, cache_seqlens, conv_state_indices), uses_silu(activation)
    if launch := _PLANS.find(given, silu):
        out = torch.empty_like(x)
        launch((*given, out))
        mark_written((conv_state,))
        return out

    single_step = isinstance(x, Tensor) and x.dim() == 2
    steps = x.unsqueeze(2) if single_step else x
    _check_update(steps, *given[1:])
    if _PLANS.accepts(given) and weight.is_contiguous() and (bias is None or bias.is_contiguous()):
        launch = Repeated(_UPDATE, *_sizes(steps, conv_state, weight), silu)
        launch.pack((steps, *given[1:], torch.empty_like(x).view(steps.shape)))
        _PLANS.add(given, silu, launch)
    out = _update(steps, conv_state, weight, bias, cache_seqlens, conv_state_indices, silu)
    return out.squeeze(2) if single_step else out


def _check_update(
    x: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, cache_seqlens: Tensor | None, indices: Tensor | None
) -> None:
    check_leading("x", x, ("batch", "dim", "seqlen"))
    width = check_filter(x, weight, bias)
    batch, channels, _ = x.shape
    rows = batch if indices is None else "rows"
    check_tensor("conv_state", state, (rows, channels, "state_len"), (x.dtype,), x.device)
    if state.shape[2] < width - 1:
        raise ValueError(f"conv_state must hold at least {width - 1} steps, but has shape {tuple(state.shape)}")
    check_optional("cache_seqlens", cache_seqlens, (batch,), (torch.int32,), x.device)
    check_optional("conv_state_indices", indices, (batch,), (torch.int32,), x.device)


def _sizes(x: Tensor, state: Tensor, weight: Tensor) -> tuple[int, ...]:
    return *x.shape, weight.shape[1], state.shape[0], state.shape[2]


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """Return the last state_len inputs of each packed sequence, as (batch, dim, state_len). There is no gradient.

    Args:
        x: (total_tokens, dim).
        cu_seqlens: (batch + 1,) int32 or int64: where each sequence starts, and then where the last one ends.
        state_len: steps to keep. A shorter sequence is padded with zeros on the left.
    """
    check_leading("x", x, ("total_tokens", "dim"))
    check_tensor("cu_seqlens", cu_seqlens, ("batch + 1",), (torch.int32, torch.int64), x.device)
    if cu_seqlens.shape[0] == 0:
        raise ValueError("cu_seqlens must have batch + 1 entries, but is empty")
    state_len = integer("state_len", state_len)
    if state_len < 0:
        raise ValueError(f"state_len must not be negative, but is {state_len}")
    return _varlen_states(x, cu_seqlens, state_len)


@operator("causal_conv1d_update", mutates=["state"], no_grad=True)
def _update(
    x: Tensor,
    state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    cache_seqlens: Tensor | None,
    state_indices: Tensor | None,
    silu: bool,
) -> Tensor:
    out = torch.empty_like(x)
    tensors = (x, state, *contiguous_filter(weight, bias), cache_seqlens, state_indices, out)
    _UPDATE(tensors, *_sizes(x, state, weight), silu)
    mark_written((state,))
    return out


def _empty_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    return empty_channel_last(x, cu_seqlens.shape[0] - 1, x.shape[1], state_len)


@operator("causal_conv1d_varlen_states", no_grad=True)
def _varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    states = _empty_states(x, cu_seqlens, state_len)
    _TAILS((x, cu_seqlens.long(), states), x.shape[0], *states.shape)
    return states


_update.register_fake(lambda x, *_: torch.empty_like(x))
_varlen_states.register_fake(_empty_states)
