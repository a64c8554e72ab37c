"""A HIP kernel behind ctypes, with no torch."""

import ctypes
from collections.abc import Sequence

from saxpy._C import library


def saxpy(a: float, x: Sequence[float], y: Sequence[float]) -> list[float]:
    """Return a * x + y."""
    if len(x) != len(y):
        raise ValueError("x and y differ in length")
    array = ctypes.c_float * len(x)
    result = array(*y)
    if x and (error := library.saxpy(len(x), ctypes.c_float(a), array(*x), result)):
        raise RuntimeError(f"HIP error {error}")
    return list(result)
