"""The scan's way for plain eager calls. Training repeats a few layouts, so each is checked and planned only once.

Without this, a short scan spends several times as long in Python as on the GPU.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._operators import needs_gradients, plain_apply, with_gaps
from ._plans import Plans
from .scan_launch import Backward, Forward, Inputs, empty_checkpoints, empty_gradients, empty_sequences, is_launchable
from .scan_operator import backward_operator

FORWARD_PLANS: Plans[Forward] = Plans()
BACKWARD_PLANS: Plans[Backward] = Plans()

_Result = Tensor | tuple[Tensor, Tensor]


def new_plan(inputs: Inputs, softplus: bool) -> Forward | None:
    """Plan a call that has passed its checks, unless it needs the operator or a copy of a tensor."""
    if FORWARD_PLANS.accepts(inputs) and is_launchable(inputs):
        return FORWARD_PLANS.add(inputs, softplus, Forward(inputs, softplus))
    return None


def run(plan: Forward, inputs: Inputs, wants_state: bool) -> _Result:
    """Return the output, and the last state if it is wanted."""
    if needs_gradients(inputs):
        return _recorded(plan, wants_state, *inputs)
    out = empty_sequences(inputs.delta)
    state = plan.run(inputs, out, None)
    return (out, state) if wants_state else out


class _PlannedScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Forward, wants_state: bool, *tensors: Any) -> _Result:
        inputs = Inputs._make(tensors)
        out, checkpoints = empty_sequences(inputs.delta), empty_checkpoints(inputs.u, inputs.A, True)
        state = plan.run(inputs, out, checkpoints)
        ctx.softplus = plan.softplus
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, checkpoints)
        if not wants_state:
            return out
        ctx.mark_non_differentiable(state)
        return out, state

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        *tensors, checkpoints = ctx.saved_tensors
        if dout is None:
            return (None,) * (2 + len(tensors))
        inputs = Inputs._make(tensors)
        plan = _backward_plan(inputs, ctx.softplus, checkpoints, dout)
        if plan is None:
            return None, None, *with_gaps(backward_operator(*inputs, ctx.softplus, checkpoints, dout), inputs)
        grads = empty_gradients(inputs)
        plan.run(inputs, checkpoints, dout, grads, None)
        return None, None, *grads


def _backward_plan(inputs: Inputs, softplus: bool, checkpoints: Tensor, dout: Tensor) -> Backward | None:
    """The forward pass's plan says nothing here, since hooks on saved tensors may have changed their layouts."""
    if torch.is_grad_enabled():  # For a second derivative, which the operator refuses.
        return None
    tensors, options = (*inputs, checkpoints, dout), (softplus, torch.are_deterministic_algorithms_enabled())
    if plan := BACKWARD_PLANS.find(tensors, options):
        return plan
    if (
        BACKWARD_PLANS.accepts(tensors)
        and is_launchable(inputs)
        and checkpoints.is_contiguous()
        and dout.stride(2) == 1
    ):
        return BACKWARD_PLANS.add(tensors, options, Backward(inputs, softplus))
    return None


_recorded: Callable[..., _Result] = plain_apply(_PlannedScan)
