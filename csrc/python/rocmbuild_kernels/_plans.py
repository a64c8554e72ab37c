"""Remembers what was worked out for a call, for later calls whose tensors have the same layouts."""

from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from ._operators import is_observed, is_plain

_MOST_PLANS = 512
# Compares types, devices, dtypes, shapes, strides and dispatch keys, ten times as fast as Python can. It is what
# torch.compile's own cache has used. With a torch that lacks it, nothing is remembered.
_Guards: Any = getattr(torch._C._dynamo.guards, "TensorGuards", None)

_Plan = TypeVar("_Plan")


class Plans(Generic[_Plan]):
    """Plans for plain eager calls. `options` holds all else that a plan depends on."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[tuple[Any, _Plan]]] = {}
        self.count = 0

    def find(self, arguments: Sequence[Tensor | None], options: Hashable) -> _Plan | None:
        """The arguments need not have been checked."""
        if is_observed() or not isinstance(arguments[0], Tensor):
            return None
        key, tensors = _split(arguments, options)
        for guards, plan in self._known.get(key, ()):
            if guards.check(*tensors):
                return plan
        return None

    def accepts(self, arguments: Sequence[Tensor | None]) -> bool:
        """Whether a plan may be added for these arguments."""
        return not is_observed() and _Guards is not None and all(each is None or is_plain(each) for each in arguments)

    def add(self, arguments: Sequence[Tensor | None], options: Hashable, plan: _Plan) -> _Plan:
        if self.count >= _MOST_PLANS:
            self.clear()
        key, tensors = _split(arguments, options)
        guards = _Guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._known.setdefault(key, []).append((guards, plan))
        self.count += 1
        return plan

    def clear(self) -> None:
        self._known = {}
        self.count = 0


def _split(arguments: Sequence[Any], options: Hashable) -> tuple[Hashable, list[Tensor]]:
    """A key that tells most calls apart and says which tensors were given, and those tensors."""
    tensors, gaps = [], 0  # `gaps` has a bit for each argument, set where that is None.
    for argument in arguments:
        if argument is None:
            gaps = 2 * gaps + 1
        else:
            gaps *= 2
            tensors.append(argument)
    return (arguments[0].shape, gaps, options), tensors
