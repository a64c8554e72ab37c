"""`causal_conv1d.cpp_functions`: the convolution without autograd, which mamba-ssm's fused blocks call."""

import torch
from torch import Tensor

from .. import conv
from .._checks import check_optional, check_tensor
from ..conv_decode import causal_conv1d_update


@torch.no_grad()
def causal_conv1d_fwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    final_states_out: Tensor | None,
    silu_activation: bool,
) -> Tensor:
    activation = "silu" if silu_activation else None
    wanted = final_states_out is not None
    result = conv.causal_conv1d_fn(x, weight, bias, seq_idx, initial_states, wanted, final_states_out, activation)
    return result[0] if isinstance(result, tuple) else result


@torch.no_grad()
def causal_conv1d_bwd_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dout: Tensor,
    seq_idx: Tensor | None,
    initial_states: Tensor | None,
    dfinal_states: Tensor | None,
    dx: Tensor | None,
    return_dinitial_states: bool,
    silu_activation: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    state_shape = conv.check_inputs(x, weight, bias, seq_idx, initial_states)
    check_tensor("dout", dout, x.shape, (x.dtype,), x.device)
    check_optional("dx", dx, x.shape, (x.dtype,), x.device)
    check_optional("dfinal_states", dfinal_states, state_shape, (x.dtype,), x.device)
    if return_dinitial_states and initial_states is None:
        initial_states = x.new_zeros(state_shape)
    dx = torch.empty_like(x) if dx is None else dx
    dweight, dbias, dinitial_states = conv.backward_into(
        dx, x, weight, bias, seq_idx, initial_states, bool(silu_activation), dout, dfinal_states
    )
    return dx, dweight, None if bias is None else dbias, dinitial_states if return_dinitial_states else None


def causal_conv1d_update_function(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    silu_activation: bool,
    cache_seqlens: Tensor | None,
    conv_state_indices: Tensor | None,
) -> Tensor:
    activation = "silu" if silu_activation else None
    return causal_conv1d_update(x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices)
