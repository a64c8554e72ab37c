"""Torch operators, with a shorter way to the same functions for plain eager calls."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, List, ParamSpec, TypeVar, cast  # noqa: UP035

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _increment_version,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad

from ._library import DEVICE_TYPE

_LIBRARY = torch.library.Library("rocmbuild", "FRAGMENT")  # type: ignore[no-untyped-call]
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
_PLAIN_VALUES = frozenset((type(None), bool, int, float))

# For an operator's result: older torches cannot make a schema of `list[Tensor]`.
TensorList = List[Tensor]  # noqa: UP006

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Operator(Generic[_P, _R]):
    """An annotated function, registered as the torch operator `rocmbuild::name`. It takes no keyword arguments.

    The dispatcher's Python layers take longer than a short kernel does. So a call goes through them only if a tracer,
    a mode or a tensor subclass needs to see it. With `no_grad`, its results are constants to autograd. The function
    must call mark_written on the tensors that `mutates` names.
    """

    def __init__(self, function: Callable[_P, _R], name: str, mutates: Sequence[str], no_grad: bool) -> None:
        schema = torch.library.infer_schema(function, mutates_args=mutates)
        _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order))  # type: ignore[no-untyped-call]
        _LIBRARY.impl(name, function, DEVICE_TYPE.upper())  # type: ignore[no-untyped-call]
        if no_grad:
            _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")  # type: ignore[no-untyped-call]
        self._name = name
        self._function = function
        self._dispatched: Callable[..., _R] = getattr(torch.ops.rocmbuild, name).default
        # The way for a call that autograd must record.
        self._recorded: Callable[..., _R] | None = None if no_grad else self._dispatched

    def __call__(self, *arguments: _P.args, **_: _P.kwargs) -> _R:
        if is_observed():
            if forward_ad._current_level >= 0 and self._recorded is not None:
                self._refuse_tangents(arguments)
            return self._dispatched(*arguments)
        function: Callable[..., _R] = self._function
        recorded = self._recorded if torch.is_grad_enabled() else None
        argument: Any
        for argument in arguments:
            if type(argument) in _PLAIN_VALUES:
                continue
            if not is_plain(argument):
                return self._dispatched(*arguments)
            if recorded is not None and argument.requires_grad:
                function = recorded
        return function(*arguments)

    def register_fake(self, fake: Callable[..., object]) -> None:
        torch.library.register_fake(f"rocmbuild::{self._name}", fake)

    def register_autograd(self, gradients: Callable[..., object], save: Callable[..., None]) -> None:
        """Take the `backward` and `setup_context` of torch.library.register_autograd."""
        torch.library.register_autograd(f"rocmbuild::{self._name}", gradients, setup_context=save)
        function: Callable[..., _R] = self._function

        def forward(ctx: Any, *inputs: Any) -> _R:
            output = function(*inputs)
            save(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
        self._recorded = plain_apply(type(self._name.title().replace("_", ""), (torch.autograd.Function,), methods))

    def refuse_gradients(self, subject: str) -> None:
        """For an operator that is the backward pass of `subject`."""

        def refuse(*_: object) -> None:
            raise NotImplementedError(f"{subject} has no second derivative")

        torch.library.register_autograd(f"rocmbuild::{self._name}", refuse)

    def _refuse_tangents(self, arguments: Sequence[object]) -> None:
        """torch would drop them without a word, and so give a derivative of zero."""
        for argument in arguments:
            if isinstance(argument, Tensor) and forward_ad.unpack_dual(argument).tangent is not None:  # type: ignore[no-untyped-call]
                raise NotImplementedError(f"rocmbuild::{self._name} has no forward-mode derivative")


def operator(
    name: str, mutates: Sequence[str] = (), no_grad: bool = False
) -> Callable[[Callable[_P, _R]], Operator[_P, _R]]:
    return lambda function: Operator(function, name, mutates, no_grad)


# Takes a tuple of tensors that a kernel changes. Autograd then refuses a backward pass that needs their old values.
mark_written: Callable[[tuple[Tensor, ...]], None] = _increment_version


def needs_gradients(tensors: Iterable[Tensor | None]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def with_gaps(gradients: Iterable[Tensor], inputs: Iterable[Tensor | None]) -> list[Tensor | None]:
    """An operator cannot return None, so it skips the gradients of inputs that were left out. This puts None there."""
    rest = iter(gradients)
    return [None if tensor is None else next(rest) for tensor in inputs]


def plain_apply(function: Any) -> Callable[..., Any]:
    """An autograd.Function's `apply` without its wrapper for functorch, which unobserved calls do not need."""
    return cast(Callable[..., Any], super(torch.autograd.Function, function).apply)


def is_plain(tensor: Any) -> bool:
    """Whether this is an ordinary tensor with its values in memory. Some get them only from the dispatcher."""
    return type(tensor) in _PLAIN_TENSORS and _has_storage(tensor) and not (tensor.is_neg() or tensor._is_zerotensor())


def is_observed() -> bool:
    """Whether a tracer, a mode, a transform or forward-mode autograd needs to see operators."""
    return bool(
        torch.compiler.is_compiling()
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
    )
