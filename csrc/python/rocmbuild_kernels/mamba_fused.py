"""The usual Mamba block (real A, with B and C projected) as one operator, which keeps little for its backward pass.

Sequences are laid out channels first, so that each projection and its gradient is one matrix product with no copy.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import conv
from ._library import DEVICE_TYPE
from ._operators import TensorList, needs_gradients, operator, with_gaps
from .scan_launch import (
    Inputs,
    empty_checkpoints,
    empty_gradients,
    empty_sequences,
    launch_backward,
    launch_forward,
    with_contiguous_time,
)


class _Block(NamedTuple):
    xz: Tensor
    conv_weight: Tensor
    conv_bias: Tensor | None
    x_weight: Tensor
    delta_weight: Tensor
    out_weight: Tensor
    out_bias: Tensor | None
    A: Tensor
    D: Tensor | None
    delta_bias: Tensor | None

    @property
    def raw_x(self) -> Tensor:
        return self.xz[:, : self.A.shape[0]]

    def convolve(self) -> Tensor:
        return conv.forward(self.raw_x, self.conv_weight, self.conv_bias, None, None, True, False)[0]

    def project_delta(self, features: Tensor) -> Tensor:
        return self.delta_weight @ features[: self.delta_weight.shape[1]]

    def sequences(self, matrix: Tensor) -> Tensor:
        """View (rows, batch · length) as (batch, rows, length)."""
        return torch.unflatten(matrix, 1, (self.xz.shape[0], self.xz.shape[2])).transpose(0, 1)

    def coefficients(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """View the rows of the features that are B and C as the scan takes them."""
        rank, states = self.delta_weight.shape[1], self.A.shape[1]
        rows = self.sequences(features)
        return rows[:, rank : rank + states], rows[:, -states:]

    def scan_inputs(self, x: Tensor, delta: Tensor, features: Tensor) -> Inputs:
        B, C = self.coefficients(features)
        return Inputs(x, self.sequences(delta), self.A, B, C, None, self.D, self.xz[:, x.shape[1] :], self.delta_bias)


def _without_autocast() -> AbstractContextManager[object]:
    """mamba_inner_fn has cast the inputs, and the backward pass may run under another autocast than the forward did."""
    return torch.autocast(DEVICE_TYPE, enabled=False) if torch.is_autocast_enabled(DEVICE_TYPE) else nullcontext()


def fused_block(*arguments: Any) -> Tensor:
    """Take the checked tensors of a _Block, then `softplus`, then whether to keep the convolution and delta."""
    *tensors, softplus, keeps = arguments
    training = needs_gradients(tensors)
    out = _forward(*tensors, softplus, training, training and keeps)[0]  # type: ignore[call-arg]
    # Autograd would not let the caller change a view that was made inside the operator.
    batch, _, length = tensors[0].shape
    return torch.unflatten(out, 0, (batch, length))


@operator("mamba_inner")
def _forward(
    xz: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor | None,
    x_weight: Tensor,
    delta_weight: Tensor,
    out_weight: Tensor,
    out_bias: Tensor | None,
    A: Tensor,
    D: Tensor | None,
    delta_bias: Tensor | None,
    softplus: bool,
    training: bool,
    keeps: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return the output, a row for each step, then for the backward pass: features, checkpoints, and x and delta."""
    xz = with_contiguous_time(xz)
    block = _Block(xz, conv_weight, conv_bias, x_weight, delta_weight, out_weight, out_bias, A, D, delta_bias)
    with _without_autocast():
        x = block.convolve().contiguous()
        features = torch.bmm(x_weight.expand(len(x), -1, -1), x).transpose(0, 1).flatten(1).contiguous()
        delta = block.project_delta(features)
        y, checkpoints = torch.empty_like(delta), empty_checkpoints(x, A, training)
        inputs = block.scan_inputs(x, delta, features)
        launch_forward(inputs, softplus, block.sequences(y), checkpoints if training else None)
        del inputs
        if not keeps:
            x, delta = x.new_empty(0), x.new_empty(0)
        out = torch.nn.functional.linear(y.t(), out_weight, out_bias)
    return out, features, checkpoints, x, delta


def _fake_forward(*arguments: Any) -> tuple[Tensor, ...]:
    *tensors, _, training, keeps = arguments
    block = _Block(*tensors)
    x = block.raw_x
    batch, channels, length = x.shape
    out = x.new_empty((batch * length, block.out_weight.shape[0]))
    features = x.new_empty((block.x_weight.shape[0], batch * length))
    kept = x.new_empty(x.shape if keeps else 0), x.new_empty((channels, batch * length) if keeps else 0)
    return out, features, empty_checkpoints(x, block.A, training), *kept


@operator("mamba_inner_backward")
def _backward(
    xz: Tensor,
    conv_weight: Tensor,
    conv_bias: Tensor | None,
    x_weight: Tensor,
    delta_weight: Tensor,
    out_weight: Tensor,
    out_bias: Tensor | None,
    A: Tensor,
    D: Tensor | None,
    delta_bias: Tensor | None,
    features: Tensor,
    checkpoints: Tensor,
    x: Tensor | None,
    delta: Tensor | None,
    softplus: bool,
    dout: Tensor,
) -> TensorList:
    """Return the gradient of each tensor of a _Block that was given."""
    xz = with_contiguous_time(xz)
    block = _Block(xz, conv_weight, conv_bias, x_weight, delta_weight, out_weight, out_bias, A, D, delta_bias)
    channels, rank = delta_weight.shape
    with _without_autocast():
        x = block.convolve() if x is None else x
        inputs = block.scan_inputs(x, block.project_delta(features) if delta is None else delta, features)
        dy = out_weight.t() @ dout.t()
        y, dx, dxz = torch.empty_like(dy), torch.empty_like(dy), empty_sequences(xz)
        grads = empty_gradients(inputs, du=block.sequences(dx), dz=dxz[:, channels:])
        launch_backward(inputs, softplus, checkpoints, block.sequences(dy), grads, out=block.sequences(y))
        del inputs, dy
        dout_weight = dout.t() @ y.t()
        del y

        ddelta = grads.delta.transpose(0, 1).flatten(1)
        dfeatures = torch.zeros_like(features)
        dfeatures[:rank] = delta_weight.t() @ ddelta
        dB, dC = block.coefficients(dfeatures)
        dB.copy_(grads.B)
        dC.copy_(grads.C)
        ddelta_weight = ddelta @ features[:rank].t()
        dx_weight = torch.bmm(block.sequences(dfeatures), x.transpose(1, 2)).sum(0)
        dx.addmm_(x_weight.t(), dfeatures)
        conv_inputs = block.raw_x, conv_weight, conv_bias, None, None, True
        dfilters = conv.launch_backward(dxz[:, :channels], *conv_inputs, block.sequences(dx), None)
        dprojections = dx_weight, ddelta_weight, dout_weight, None if out_bias is None else dout.sum(0)
    results = (dxz, *dfilters[:2], *dprojections, grads.A, grads.D, grads.delta_bias)
    return [grad for tensor, grad in zip(block, results, strict=True) if tensor is not None and grad is not None]


def _fake_backward(*arguments: Any) -> list[Tensor]:
    xz, *parameters = (tensor for tensor in arguments[: len(_Block._fields)] if tensor is not None)
    return [empty_sequences(with_contiguous_time(xz)), *(tensor.new_empty(tensor.shape) for tensor in parameters)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.softplus, ctx.has_checkpoints, ctx.keeps = inputs
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, *output[1:])


def _gradients(ctx: Any, dout: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    *tensors, features, checkpoints, x, delta = ctx.saved_tensors
    if dout is None:
        return (None,) * (len(tensors) + 3)
    if not ctx.has_checkpoints:  # A graph that was traced without gradients, and is now run with them.
        checkpoints = _forward(*tensors, ctx.softplus, True, False)[2]  # type: ignore[call-arg]
    if not ctx.keeps:
        x = delta = None
    grads = _backward(*tensors, features, checkpoints, x, delta, ctx.softplus, dout)  # type: ignore[call-arg]
    return *with_gaps(grads, tensors), None, None, None


_forward.register_fake(_fake_forward)
_backward.register_fake(_fake_backward)
_forward.register_autograd(_gradients, _save)
_backward.refuse_gradients("mamba_inner_fn")
