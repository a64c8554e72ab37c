"""The bridge between torch and the compiled libraries: their C entry points."""

import ctypes
import importlib
import os
import struct
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from typing import cast

import torch
from torch import Tensor

if torch.__version__ < "2.5":  # torch's version string compares as a version
    raise ImportError(f"rocmbuild-kernels needs torch 2.5 or newer, and this is {torch.__version__}: upgrade torch")

# Under `rocmbuild emulate`, host memory serves as device memory.
EMULATED = bool(os.environ.get("ROCMBUILD_EMULATE"))
DEVICE_TYPE = "cpu" if EMULATED else "cuda"

# DType in common/view.h.
_DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
_OTHER_DTYPE = 3


class Entry:
    """A C function exported with ENTRY_POINT. Its library is loaded on the first call.

    `views` and `scalars` mirror the function's argument struct, in which tensors come first. `views` gives each
    tensor's rank, for a `View<rank>`, or 0 for a `Buffer`; `scalars` gives each number's `struct` format code.
    A tensor may lack its view's second axis, such as that of groups, when the size there is 1.
    """

    def __init__(self, library: str, name: str, views: Mapping[str, int], scalars: Mapping[str, str]) -> None:
        self._module = f"{__package__}._{library}"
        self._name = name
        self._slots = [(rank, (0,) * (2 + rank)) for rank in views.values()]
        # The index of each tensor's address, among the struct's 64-bit words.
        self.addresses = [0, *accumulate(2 + rank for rank in views.values())][:-1]
        self._layout = struct.Struct(
            "".join(f"P{1 + rank}q" for rank in views.values()) + "".join(scalars.values()) + "0q"
        )

    def __call__(self, tensors: Sequence[Tensor | None], *scalars: float) -> None:
        self.launch(self.pack(tensors, scalars), tensors)

    def pack(self, tensors: Sequence[Tensor | None], scalars: Sequence[float]) -> bytes:
        fields: list[int] = []
        for tensor, (rank, absent) in zip(tensors, self._slots, strict=True):
            if tensor is None:
                fields += absent
                continue
            fields += (tensor.data_ptr(), _DTYPE_CODES.get(tensor.dtype, _OTHER_DTYPE))
            if rank:
                strides = tensor.stride()
                fields += strides if len(strides) == rank else (strides[0], 0, *strides[1:])
        return self._layout.pack(*fields, *scalars)

    def launch(self, arguments: bytes, tensors: Sequence[Tensor | None]) -> None:
        """Launch on the device of the first tensor, in torch's current stream there."""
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


class Repeated:
    """A call that is packed once. Later calls may differ from the first only in their tensors' addresses.

    A `Buffer` whose dtype no kernel reads may also come and go.
    """

    def __init__(self, entry: Entry, *scalars: float) -> None:
        self._entry = entry
        self._scalars = scalars
        self._first: bytes | None = None

    def pack(self, tensors: Sequence[Tensor | None]) -> bytes:
        """Take the dtypes and strides of these tensors. Otherwise the first call does."""
        self._first = self._entry.pack(tensors, self._scalars)
        return self._first

    def __call__(self, tensors: Sequence[Tensor | None]) -> None:
        if self._first is None:
            arguments = self.pack(tensors)
        else:
            words = array("Q", self._first)
            for index, tensor in zip(self._entry.addresses, tensors, strict=True):
                words[index] = 0 if tensor is None else tensor.data_ptr()
            arguments = words.tobytes()
        self._entry.launch(arguments, tensors)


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
