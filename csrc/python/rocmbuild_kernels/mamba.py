"""Mamba's whole mixer, from the input projection's result to the output projection's."""

from functools import partial
from typing import cast

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ._checks import FLOATS, check_leading, check_optional, check_tensor
from .conv import causal_conv1d_fn
from .mamba_fused import fused_block
from .scan import check_coefficients, check_parameters, selective_scan_fn
from .scan_launch import with_contiguous_time


def mamba_inner_fn(
    xz: Tensor,
    conv1d_weight: Tensor,
    conv1d_bias: Tensor | None,
    x_proj_weight: Tensor,
    delta_proj_weight: Tensor,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    A: Tensor,
    B: Tensor | None = None,
    C: Tensor | None = None,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    B_proj_bias: Tensor | None = None,
    C_proj_bias: Tensor | None = None,
    delta_softplus: bool = True,
    checkpoint_lvl: int = 1,
    b_rms_weight: Tensor | None = None,
    c_rms_weight: Tensor | None = None,
    dt_rms_weight: Tensor | None = None,
    b_c_dt_rms_eps: float = 1e-6,
) -> Tensor:
    """Convolve x, project it to delta, B and C, scan it gated by z, and project the result to (batch, seqlen, d_model).

    Args:
        xz: (batch, 2·dim, seqlen): x, then z.
        conv1d_weight: (dim, 1, width).
        conv1d_bias: (dim,).
        x_proj_weight: (rank + 2·dstate, dim): time-step features, then B, then C. It needs no rows for a B or C that
            is given, and twice as many if A is complex.
        delta_proj_weight: (dim, rank).
        out_proj_weight: (d_model, dim).
        out_proj_bias: (d_model,).
        A, B, C, D, delta_bias, delta_softplus: as for selective_scan_fn. A B or C of None is projected from x.
        B_proj_bias, C_proj_bias: added to those projections.
        checkpoint_lvl: 1 computes the convolution and delta again in the backward pass; 0 keeps them.
        b_rms_weight, c_rms_weight, dt_rms_weight: weights of RMS norms over B's states, C's, and delta's channels.
        b_c_dt_rms_eps: the epsilon of those norms.
    """
    check_leading("xz", xz, ("batch", "2 * dim", "seqlen"))
    if xz.shape[1] % 2:
        raise ValueError(f"xz must have an even number of channels, but has shape {tuple(xz.shape)}")
    if checkpoint_lvl not in (0, 1):
        raise ValueError(f"checkpoint_lvl must be 0 or 1, but is {checkpoint_lvl!r}")
    autocasts = torch.is_autocast_enabled(xz.device.type)
    dtype = torch.get_autocast_dtype(xz.device.type) if autocasts else xz.dtype
    x = xz[:, : xz.shape[1] // 2]
    check_parameters("xz", x, A, D, delta_bias)
    _check_filter(x, conv1d_weight, conv1d_bias)
    dtypes = FLOATS if autocasts else (dtype,)
    rows = sum(
        _check_source(*source, x, A, dtypes)
        for source in (("B", B, B_proj_bias, b_rms_weight), ("C", C, C_proj_bias, c_rms_weight))
    )
    _check_projections(x, rows, dtypes, x_proj_weight, delta_proj_weight, out_proj_weight, out_proj_bias)
    check_optional("dt_rms_weight", dt_rms_weight, (x.shape[1],), FLOATS, x.device)

    xz = with_contiguous_time(xz.to(dtype))
    projections = x_proj_weight.to(dtype), delta_proj_weight.to(dtype), out_proj_weight.to(dtype)
    out_proj_bias = None if out_proj_bias is None else out_proj_bias.to(dtype)
    common = (xz, conv1d_weight.squeeze(1), conv1d_bias, *projections, out_proj_bias, A, D, delta_bias)
    extras = (B, C, B_proj_bias, C_proj_bias, b_rms_weight, c_rms_weight, dt_rms_weight)
    if not A.is_complex() and all(extra is None for extra in extras):
        return fused_block(*common, bool(delta_softplus), checkpoint_lvl == 0)
    block = partial(_composed_block, softplus=delta_softplus, eps=b_c_dt_rms_eps)
    if checkpoint_lvl == 0 or not torch.is_grad_enabled():
        return block(*common, *extras)
    return cast(Tensor, checkpoint(block, *common, *extras, use_reentrant=False, preserve_rng_state=False))


def _check_filter(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_tensor("conv1d_weight", weight, (x.shape[1], 1, "width"), FLOATS, x.device)
    check_optional("conv1d_bias", bias, (x.shape[1],), (weight.dtype,), x.device)
    if not 2 <= weight.shape[2] <= 4:
        raise ValueError(f"conv1d_weight must have a width of 2, 3 or 4, but has shape {tuple(weight.shape)}")


def _check_source(
    name: str,
    given: Tensor | None,
    bias: Tensor | None,
    norm: Tensor | None,
    x: Tensor,
    A: Tensor,
    dtypes: tuple[torch.dtype, ...],
) -> int:
    """Check where B or C comes from, and return how many rows of x_proj_weight it takes."""
    check_optional(f"{name.lower()}_rms_weight", norm, (A.shape[1],), FLOATS, x.device)
    if given is None:
        check_optional(f"{name}_proj_bias", bias, (_features(A),), FLOATS, x.device)
        return _features(A)
    check_coefficients(name, given, x, A, dtypes)
    if norm is not None and given.dim() == 2:
        raise ValueError(f"{name.lower()}_rms_weight needs a {name} that varies in time, but {name} is constant")
    return 0


def _check_projections(
    x: Tensor,
    rows: int,
    dtypes: tuple[torch.dtype, ...],
    x_weight: Tensor,
    delta_weight: Tensor,
    out_weight: Tensor,
    out_bias: Tensor | None,
) -> None:
    channels, device = x.shape[1], x.device
    check_tensor("delta_proj_weight", delta_weight, (channels, "rank"), dtypes, device)
    check_tensor("x_proj_weight", x_weight, ("features", channels), dtypes, device)
    if x_weight.shape[0] < (needed := delta_weight.shape[1] + rows):
        raise ValueError(f"x_proj_weight must have {needed} rows, but has shape {tuple(x_weight.shape)}")
    check_tensor("out_proj_weight", out_weight, ("d_model", channels), dtypes, device)
    check_optional("out_proj_bias", out_bias, (out_weight.shape[0],), dtypes, device)


def _features(A: Tensor) -> int:
    return A.shape[1] * (2 if A.is_complex() else 1)


def _composed_block(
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
    B: Tensor | None,
    C: Tensor | None,
    B_bias: Tensor | None,
    C_bias: Tensor | None,
    B_norm: Tensor | None,
    C_norm: Tensor | None,
    delta_norm: Tensor | None,
    *,
    softplus: bool,
    eps: float,
) -> Tensor:
    """The block with any options, from the public functions and autograd."""
    channels, rank = delta_weight.shape
    x = cast(Tensor, causal_conv1d_fn(xz[:, :channels], conv_weight, conv_bias, activation="silu"))
    features = x_weight @ x
    delta = _normalised(delta_weight @ features[:, :rank], delta_norm, eps)
    B = _normalised(_coefficients(B, features[:, rank : rank + _features(A)], B_bias, A), B_norm, eps)
    C = _normalised(_coefficients(C, features[:, -_features(A) :], C_bias, A), C_norm, eps)
    y = cast(Tensor, selective_scan_fn(x, delta, A, B, C, D, xz[:, channels:], delta_bias, softplus))
    return torch.nn.functional.linear(y.transpose(1, 2), out_weight, out_bias)


def _coefficients(given: Tensor | None, features: Tensor, bias: Tensor | None, A: Tensor) -> Tensor:
    if given is not None:
        return given if given.dim() == 2 else given.to(features.dtype)
    if bias is not None:
        features = features + bias.to(features.dtype)[:, None]
    # Real and imaginary parts alternate along the features, and the scan wants them to alternate along time.
    return torch.unflatten(features, 1, (A.shape[1], 2)).transpose(2, 3).flatten(2) if A.is_complex() else features


def _normalised(tensor: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    """An RMS norm over the axis before time."""
    if weight is None:
        return tensor
    wide = tensor.float()
    return (wide * torch.rsqrt(wide.square().mean(-2, keepdim=True) + eps) * weight[:, None]).to(tensor.dtype)
