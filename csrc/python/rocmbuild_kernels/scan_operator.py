"""The scan as a torch operator with a gradient."""

from typing import Any

from torch import Tensor

from ._operators import TensorList, needs_gradients, operator, with_gaps
from .scan_launch import Inputs, empty_checkpoints, empty_gradients, empty_sequences, launch_backward, launch_forward


def scan(inputs: Inputs, softplus: bool) -> tuple[Tensor, Tensor]:
    """Return the output and the last state. Nothing is checked."""
    return _forward(*inputs, softplus, needs_gradients(inputs))[:2]


@operator("selective_scan")
def _forward(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    weight: Tensor | None,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    softplus: bool,
    training: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the output, the last state and, if training, the checkpoints."""
    out, checkpoints = empty_sequences(delta), empty_checkpoints(u, A, training)
    inputs = Inputs(u, delta, A, B, C, weight, D, z, delta_bias)
    return out, launch_forward(inputs, softplus, out, checkpoints if training else None), checkpoints


def _fake_forward(u: Tensor, delta: Tensor, A: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    return empty_sequences(delta), A.new_empty((u.shape[0], *A.shape)), empty_checkpoints(u, A, rest[-1])


@operator("selective_scan_backward")
def backward_operator(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    weight: Tensor | None,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    softplus: bool,
    checkpoints: Tensor,
    dout: Tensor,
) -> TensorList:
    """Return the gradient of each input that was given."""
    inputs = Inputs(u, delta, A, B, C, weight, D, z, delta_bias)
    grads = empty_gradients(inputs)
    launch_backward(inputs, softplus, checkpoints, dout, grads)
    return [grad for grad in grads if grad is not None]


def _fake_backward(*arguments: Any) -> list[Tensor]:
    return [grad for grad in empty_gradients(Inputs(*arguments[: len(Inputs._fields)])) if grad is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    *tensors, ctx.softplus, ctx.has_checkpoints = inputs
    _, last_state, checkpoints = output
    ctx.mark_non_differentiable(last_state, checkpoints)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, checkpoints)


def _gradients(ctx: Any, dout: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    *tensors, checkpoints = ctx.saved_tensors
    if dout is None:
        return (None,) * (len(tensors) + 2)
    if not ctx.has_checkpoints:  # A graph that was traced without gradients, and is now run with them.
        checkpoints = _forward(*tensors, ctx.softplus, True)[2]  # type: ignore[call-arg]
    return *with_gaps(backward_operator(*tensors, ctx.softplus, checkpoints, dout), tensors), None, None  # type: ignore[call-arg]


_forward.register_fake(_fake_forward)
_forward.register_autograd(_gradients, _save)
backward_operator.register_fake(_fake_backward)
backward_operator.refuse_gradients("the selective scan")
