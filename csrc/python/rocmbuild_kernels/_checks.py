"""Argument checks. Kernels trust what they are given, so every public function runs these first."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import cast

import torch
from torch import Tensor

from ._library import DEVICE_TYPE

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
HALVES = (torch.float16, torch.bfloat16)


def check_leading(name: str, tensor: Tensor, axes: Sequence[str], dtypes: Sequence[torch.dtype] = FLOATS) -> None:
    """Check the tensor that sets a call's device and sizes. `axes` names its dimensions."""
    if not isinstance(tensor, Tensor) or tensor.dtype not in dtypes:
        raise _wrong_kind(name, tensor, dtypes)
    if not (tensor.is_cuda if DEVICE_TYPE == "cuda" else tensor.is_cpu):
        raise ValueError(f"{name} must be on a {DEVICE_TYPE} device, but is on {tensor.device}")
    if tensor.dim() != len(axes):
        raise ValueError(f"{name} must have shape ({', '.join(axes)}), but has {tuple(tensor.shape)}")


def check_tensor(
    name: str, tensor: Tensor, shape: tuple[int | str, ...], dtypes: Sequence[torch.dtype], device: torch.device
) -> None:
    """Check any other tensor. A string in `shape` names a dimension that may have any size."""
    if not isinstance(tensor, Tensor) or tensor.dtype not in dtypes:
        raise _wrong_kind(name, tensor, dtypes)
    if tensor.device != device:
        raise ValueError(f"{name} must be on {device} with the other arguments, but is on {tensor.device}")
    sizes = tensor.shape
    if len(sizes) == len(shape):
        for axis, wanted in enumerate(shape):
            if type(wanted) is not str and sizes[axis] != wanted:
                break
        else:
            return
    raise ValueError(f"{name} must have shape ({', '.join(map(str, shape))}), but has {tuple(sizes)}")


def check_optional(
    name: str, tensor: Tensor | None, shape: tuple[int | str, ...], dtypes: Sequence[torch.dtype], device: torch.device
) -> None:
    """Check a tensor that may be left out."""
    if tensor is not None:
        check_tensor(name, tensor, shape, dtypes, device)


def integer(name: str, value: object) -> int:
    """An integer, which may come as a NumPy scalar or a tensor of one element."""
    value = _unwrapped(value)
    if isinstance(value, (int, torch.SymInt)):
        return cast(int, value)
    if isinstance(value, Integral):
        return int(value)
    raise TypeError(f"{name} must be an integer, but is {value!r}")


def number(name: str, value: object) -> float:
    """A finite number, which may come as a NumPy scalar or a tensor of one element."""
    value = _unwrapped(value)
    if not isinstance(value, (float, int, torch.SymFloat, Real)):
        raise TypeError(f"{name} must be a number, but is {value!r}")
    plain = float(value)
    if not -math.inf < plain < math.inf:
        raise ValueError(f"{name} must be finite, but is {value!r}")
    return plain


def _unwrapped(value: object) -> object:
    return value.item() if isinstance(value, Tensor) and value.numel() == 1 else value


def _wrong_kind(name: str, tensor: object, dtypes: Sequence[torch.dtype]) -> TypeError:
    if not isinstance(tensor, Tensor):
        return TypeError(f"{name} must be a tensor, but is {type(tensor).__name__}")
    return TypeError(f"{name} must have dtype {' or '.join(map(str, dtypes))}, but has {tensor.dtype}")
