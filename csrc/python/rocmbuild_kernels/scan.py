"""Mamba's selective scan over whole sequences, with its gradient."""

import math

import torch
from torch import Tensor

from . import scan_eager
from ._checks import check_leading, check_optional, check_tensor
from .scan_launch import Inputs, with_contiguous_time
from .scan_operator import scan

_MOST_STATES = 256
_LONGEST_AXIS = 2**29  # Offsets have 64 bits, but an index along one axis has 32.


def selective_scan_fn(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Run x = exp(Δ·A)·x + Δ·u·B along time from x = 0, and return (Σ C·x + D·u)·silu(z).

    Args:
        u: (batch, dim, seqlen).
        delta: like u. The step size Δ is delta + delta_bias.
        A: (dim, dstate), fp32 or complex64, with dstate up to 256. If complex, the sum is 2·Re(Σ C·x).
        B: (batch, dstate, seqlen) or (batch, groups, dstate, seqlen) in u's dtype, or constant and like A.
            If A is complex, a varying B has 2·seqlen entries: real and imaginary parts in turn.
        C: any of B's forms.
        D: (dim,), fp32.
        z: like u.
        delta_bias: (dim,), fp32.
        delta_softplus: pass Δ through softplus.
        return_last_state: also return the last x, as (batch, dim, dstate). It has no gradient.
    """
    given, softplus = Inputs(u, delta, A, B, C, None, D, z, delta_bias), bool(delta_softplus)
    plan = scan_eager.FORWARD_PLANS.find(given, softplus)
    if plan is None:
        _check(given)
        plan = scan_eager.new_plan(given, softplus) if _is_usual(A, B, C) else None
    if plan is not None:
        return scan_eager.run(plan, given, return_last_state)

    inputs = _to_kernel_form(given)
    out, last_state = scan(inputs, softplus)
    if inputs.weight is not None:
        out = out.to(u.dtype)
    if not return_last_state:
        return out
    return out, last_state * B.detach() if B.dim() == 2 else last_state


def _check(given: Inputs) -> None:
    u, delta, A, B, C, _, D, z, delta_bias = given
    check_leading("u", u, ("batch", "dim", "seqlen"))
    shape, dtypes, device = u.shape, (u.dtype,), u.device
    check_tensor("delta", delta, shape, dtypes, device)
    check_optional("z", z, shape, dtypes, device)
    check_parameters("u", u, A, D, delta_bias)
    check_coefficients("B", B, u, A, dtypes)
    check_coefficients("C", C, u, A, dtypes)


def check_parameters(name: str, u: Tensor, A: Tensor, D: Tensor | None, delta_bias: Tensor | None) -> None:
    """Check the tensors that have an entry for each of u's channels. `name` is the argument that u came from."""
    batch, channels, length = u.shape
    if batch > _LONGEST_AXIS or channels > _LONGEST_AXIS or length > _LONGEST_AXIS:
        raise ValueError(f"{name} must have at most {_LONGEST_AXIS} entries along each axis, but has {tuple(u.shape)}")
    check_tensor("A", A, (channels, "dstate"), (torch.float32, torch.complex64), u.device)
    if not 1 <= A.shape[1] <= _MOST_STATES:
        raise ValueError(f"A must have 1 to {_MOST_STATES} states, but has shape {tuple(A.shape)}")
    check_optional("D", D, (channels,), (torch.float32,), u.device)
    check_optional("delta_bias", delta_bias, (channels,), (torch.float32,), u.device)


def check_coefficients(name: str, tensor: Tensor, u: Tensor, A: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    """Check B or C, in any of its three forms."""
    batch, channels, length = u.shape
    rank = tensor.dim() if isinstance(tensor, Tensor) else 3
    if rank == 2:
        return check_tensor(name, tensor, tuple(A.shape), (A.dtype,), u.device)
    groups = ("groups",) if rank > 3 else ()
    check_tensor(name, tensor, (batch, *groups, A.shape[1], length * (2 if A.is_complex() else 1)), dtypes, u.device)
    if groups and (tensor.shape[1] == 0 or channels % tensor.shape[1]):
        raise ValueError(f"{name} has {tensor.shape[1]} groups, which must divide the {channels} channels")


def _is_usual(A: Tensor, B: Tensor, C: Tensor) -> bool:
    """Whether A is real, and B and C vary in time and have the same groups."""
    return not A.is_complex() and B.dim() > 2 and B.shape == C.shape


def _to_kernel_form(given: Inputs) -> Inputs:
    """Restate a checked scan in the one form that the kernels take, by steps that autograd can follow."""
    u, delta, A, B, C, weight, D, z, delta_bias = given
    if not _is_usual(A, B, C):
        A, B, C, weight = _weighted(u, A, B, C)
    if weight is not None:
        u, delta, B, C, z = u.float(), delta.float(), B.float(), C.float(), None if z is None else z.float()
    u, delta, B, C = map(with_contiguous_time, (u, delta, B, C))
    return Inputs(u, delta, A, B, C, weight, D, None if z is None else with_contiguous_time(z), delta_bias)


def _weighted(u: Tensor, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Return A, a B and a C that vary in time and have the same groups, and the weight if one is needed.

    The scan is linear in B and in C, so a constant one becomes a factor of the weight, and ones take its place.
    """
    weight = torch.full_like(A, 2) if A.is_complex() else None
    for constant in (B, C):
        if constant.dim() == 2:
            weight = constant if weight is None else weight * constant
    B, C = (_varying(tensor, u, A) for tensor in (B, C))
    if B.shape[1] != C.shape[1]:
        groups = math.lcm(B.shape[1], C.shape[1])
        B, C = (
            tensor.unsqueeze(2).expand(-1, -1, groups // tensor.shape[1], -1, -1).flatten(1, 2) for tensor in (B, C)
        )
    return A.resolve_conj(), B, C, weight


def _varying(tensor: Tensor, u: Tensor, A: Tensor) -> Tensor:
    if tensor.dim() > 2:
        return tensor if tensor.dim() == 4 else tensor.unsqueeze(1)
    ones = u.new_ones((u.shape[2], 1), dtype=torch.float32)
    if A.is_complex():
        ones = torch.nn.functional.pad(ones, (0, 1))
    return ones.flatten().expand(u.shape[0], 1, A.shape[1], -1)
