"""The argument checks that the attention functions share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._checks import check_tensor, integer, number
from ._library import DEVICE_TYPE
from .attention_launch import MAX_POSITIONS, MAX_ROW_STRIDE

INDEX = (torch.int32,)
MAX_HEAD_SIZE = 256


class Scoring(NamedTuple):
    """The options that shape the scores, in the operators' order. A negative side of the window is open."""

    left: int
    right: int
    scale: float
    softcap: float


def autocast(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Under autocast, a float tensor in `dtype` or else the autocast dtype, as torch's own attention would take it."""
    if torch.is_autocast_enabled(DEVICE_TYPE) and isinstance(tensor, Tensor) and tensor.is_floating_point():
        return tensor.to(dtype or torch.get_autocast_dtype(DEVICE_TYPE))
    return tensor


def check_keys(q: Tensor, names: tuple[str, str], k: Tensor, v: Tensor, leading: tuple[int | str, ...]) -> None:
    """Check keys and values against a q that is already checked. `leading` is their shape up to the heads."""
    heads, head_size = q.shape[-2:]
    if not 1 <= head_size <= MAX_HEAD_SIZE:
        raise ValueError(f"q must have a head size from 1 to {MAX_HEAD_SIZE}, but has {head_size}")
    check_tensor(names[0], k, (*leading, "key heads", head_size), (q.dtype,), q.device)
    check_tensor(names[1], v, tuple(k.shape), (q.dtype,), q.device)
    key_heads = k.shape[-2]
    if key_heads == 0 or heads % key_heads:
        raise ValueError(f"{names[0]} has {key_heads} heads, which must divide the {heads} heads of q")
    if heads * MAX_HEAD_SIZE >= MAX_ROW_STRIDE:
        raise ValueError(f"q must have fewer than {MAX_ROW_STRIDE // MAX_HEAD_SIZE} heads, but has {heads}")
    if q.shape[-3] * (heads // key_heads) >= MAX_POSITIONS or k.shape[-3] >= MAX_POSITIONS:
        raise ValueError(f"q and {names[0]} must have fewer than 2**30 positions for each key head")


def check_block_table(block_table: Tensor, batch: int, pages: Tensor) -> None:
    check_tensor("block_table", block_table, (batch, "pages"), INDEX, pages.device)
    if block_table.shape[1] * pages.shape[1] >= MAX_POSITIONS:
        raise ValueError("block_table must cover fewer than 2**30 positions for each sequence")


def checked_slopes(alibi_slopes: Tensor | None, batch: int, q: Tensor) -> Tensor | None:
    """ALiBi slopes as (batch, heads)."""
    if alibi_slopes is None:
        return None
    heads = q.shape[-2]
    per_sequence = isinstance(alibi_slopes, Tensor) and alibi_slopes.dim() > 1
    check_tensor("alibi_slopes", alibi_slopes, (batch, heads) if per_sequence else (heads,), (torch.float32,), q.device)
    return alibi_slopes.detach().expand(batch, heads)


def checked_scoring(
    q: Tensor, softmax_scale: float | None, causal: bool, window_size: Sequence[int], softcap: float
) -> tuple[Tensor, Scoring]:
    """The options, and q. Kernels take only a scale above zero, so any other moves its sign into q."""
    if hasattr(window_size, "tolist"):  # A tensor or an array.
        window_size = window_size.tolist()
    if not isinstance(window_size, Sequence) or len(window_size) != 2:
        raise ValueError(f"window_size must be (left, right), with -1 for an open side, but is {window_size!r}")
    left, right = integer("window_size[0]", window_size[0]), integer("window_size[1]", window_size[1])
    scale = q.shape[-1] ** -0.5 if softmax_scale is None else number("softmax_scale", softmax_scale)
    if scale <= 0:
        q, scale = (-q, -scale) if scale else (q * 0, 1.0)
    return q, Scoring(left, 0 if causal else right, scale, max(number("softcap", softcap), 0.0))
