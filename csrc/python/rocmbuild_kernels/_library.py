"""The bridge between torch and the compiled libraries: C entry points, and the torch operators built on them."""

import ctypes
import importlib
import os
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import ParamSpec, TypeVar, cast

import torch
from torch import Tensor

# Under `rocmbuild emulate`, host memory serves as device memory.
EMULATED = bool(os.environ.get("ROCMBUILD_EMULATE"))
DEVICE_TYPE = "cpu" if EMULATED else "cuda"

# DType in common/view.h.
_DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
_OTHER_DTYPE = 3

_OPERATORS = torch.library.Library("rocmbuild", "FRAGMENT")  # type: ignore[no-untyped-call]

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Entry:
    """A C function exported with ENTRY_POINT. Its library is loaded on the first call.

    `views` and `scalars` mirror the function's argument struct, in which tensors come first. `views` gives each
    tensor's rank, for a `View<rank>`, or 0 for a `Buffer`; `scalars` gives each number's `struct` format code.
    """

    def __init__(self, library: str, name: str, views: Mapping[str, int], scalars: Mapping[str, str]) -> None:
        self._module = f"{__package__}._{library}"
        self._name = name
        self._absent = [(0,) * (2 + rank) for rank in views.values()]
        self._layout = struct.Struct(
            "".join(f"P{1 + rank}q" for rank in views.values()) + "".join(scalars.values()) + "0q"
        )

    def __call__(self, tensors: Sequence[Tensor | None], *scalars: float) -> None:
        """Launch on the device of the first tensor, in torch's current stream there."""
        fields: list[int] = []
        for tensor, absent in zip(tensors, self._absent, strict=True):
            if tensor is None:
                fields += absent
                continue
            fields += (tensor.data_ptr(), _DTYPE_CODES.get(tensor.dtype, _OTHER_DTYPE))
            if len(absent) > 2:
                fields += tensor.stride()
        arguments = self._layout.pack(*fields, *scalars)
        if EMULATED:
            with _registered(self._library, tensors):
                error = self._function(arguments, 0, None)
        else:
            device = tensors[0].get_device()  # type: ignore[union-attr]
            # The public torch.cuda.current_stream() costs as much as the launch itself.
            error = self._function(arguments, device, torch._C._cuda_getCurrentRawStream(device))
        if error:
            raise RuntimeError(
                f"{self._name} could not be launched: {error.decode()}. "
                "`rocmbuild doctor` says whether rocmbuild-kernels was built for this GPU."
            )

    @cached_property
    def _library(self) -> ctypes.CDLL:
        return cast(ctypes.CDLL, importlib.import_module(self._module).library)

    @cached_property
    def _function(self) -> Callable[[bytes, int, int | None], bytes | None]:
        size = getattr(self._library, f"{self._name}_size")()
        if size != self._layout.size:
            raise ImportError(
                f"{self._name} takes {size} bytes of arguments and Python packs {self._layout.size}: "
                f"{self._module} is from another version of the source. Build rocmbuild-kernels again."
            )
        function = getattr(self._library, self._name)
        function.argtypes = (ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p)
        function.restype = ctypes.c_char_p
        return cast(Callable[[bytes, int, int | None], bytes | None], function)


@contextmanager
def _registered(runtime: ctypes.CDLL, tensors: Sequence[Tensor | None]) -> Iterator[None]:
    """Tell the emulator which memory a kernel may touch, so that it stops at any other access."""
    storages = [tensor.untyped_storage() for tensor in tensors if tensor is not None]
    sizes = {storage.data_ptr(): storage.nbytes() for storage in storages if storage.nbytes()}
    for address, size in sizes.items():
        runtime.hipHostRegister(ctypes.c_void_p(address), ctypes.c_size_t(size), 0)
    try:
        yield
    finally:
        for address in sizes:
            runtime.hipHostUnregister(ctypes.c_void_p(address))


def operator(
    name: str, mutates: Sequence[str] = (), no_grad: bool = False
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Register an annotated function as the torch operator `rocmbuild::name`, and return that operator.

    This is torch.library.custom_op without its Python wrappers, which take longer than a decode step does.
    Add the rest with torch.library.register_fake and register_autograd. With `no_grad`, autograd does not see the
    operator, and its results are constants.
    """

    def register(function: Callable[_P, _R]) -> Callable[_P, _R]:
        schema = torch.library.infer_schema(function, mutates_args=mutates)
        _OPERATORS.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order))  # type: ignore[no-untyped-call]
        _OPERATORS.impl(name, function, DEVICE_TYPE.upper())  # type: ignore[no-untyped-call]
        if no_grad:
            _OPERATORS.impl(name, torch.library.fallthrough_kernel, "Autograd")  # type: ignore[no-untyped-call]
        return cast(Callable[_P, _R], getattr(torch.ops.rocmbuild, name).default)

    return register
