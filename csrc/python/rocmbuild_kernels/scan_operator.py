"""The scan as a torch operator with a gradient, and a shorter way to the same kernels for plain eager calls."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ._library import operator
from .scan_launch import Inputs, empty_checkpoints, empty_gradients, empty_sequences, launch_backward, launch_forward

_PLAIN_TYPES = (Tensor, torch.nn.Parameter, type(None))


def scan(inputs: Inputs, softplus: bool) -> tuple[Tensor, Tensor]:
    """Return the output and the last state. Nothing is checked."""
    training = torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in inputs)
    forward: Callable[..., tuple[Tensor, Tensor, Tensor]] = _forward_operator
    if inputs.weight is None and _is_unobserved(inputs):
        forward = _EagerScan.apply if training else _forward
    return forward(*inputs, softplus, training)[:2]


def _is_unobserved(tensors: Iterable[Tensor | None]) -> bool:
    """Whether no tracer, mode or tensor subclass needs to see the operator.

    The dispatcher's Python layers take several times as long as a short scan does, so it is worth going round them.
    """
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ) and all(type(tensor) in _PLAIN_TYPES for tensor in tensors)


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


def _backward(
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
) -> list[Tensor]:
    inputs = Inputs(u, delta, A, B, C, weight, D, z, delta_bias)
    grads = empty_gradients(inputs)
    launch_backward(inputs, softplus, checkpoints, dout, grads)
    return list(grads)


def _fake_backward(*arguments: Any) -> list[Tensor]:
    return list(empty_gradients(Inputs(*arguments[: len(Inputs._fields)])))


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
    inputs = Inputs(*tensors)
    if not ctx.has_checkpoints:  # A graph that was traced without gradients, and is now run with them.
        checkpoints = _forward_operator(*inputs, ctx.softplus, True)[2]
    direct = inputs.weight is None and not torch.is_grad_enabled() and _is_unobserved((*inputs, dout))
    grads = (_backward if direct else _backward_operator)(*inputs, ctx.softplus, checkpoints, dout)
    return *(None if tensor is None else grad for tensor, grad in zip(inputs, grads, strict=True)), None, None


def _refuse_second_derivative(*_: Any) -> None:
    raise NotImplementedError("the selective scan has no second derivative")


class _EagerScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
        output = _forward(*inputs)
        _save(ctx, inputs, output)
        return output

    backward = staticmethod(_gradients)


_forward_operator = operator("selective_scan")(_forward)
_backward_operator = operator("selective_scan_backward")(_backward)
torch.library.register_fake("rocmbuild::selective_scan", _fake_forward)
torch.library.register_fake("rocmbuild::selective_scan_backward", _fake_backward)
torch.library.register_autograd("rocmbuild::selective_scan", _gradients, setup_context=_save)
torch.library.register_autograd("rocmbuild::selective_scan_backward", _refuse_second_derivative)
