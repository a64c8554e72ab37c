"""Launches kernels in one long-lived process under `rocmbuild emulate`. This file is both ends of the pipe."""

import ctypes
import os
import pickle
import subprocess
import sys
import tempfile

import numpy as np


class LaunchError(Exception):
    """A launch returned an error. The text is its name, and what the emulator printed."""


class EmulatedGpu:
    def __init__(self, target, *options, env=None):
        self.target = target
        self.lanes = 64 if target.startswith("gfx9") else 32
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        command = [sys.executable, "-m", "rocmbuild", "emulate", "--target", target, *options, __file__]
        self._server = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._output, env=env
        )
        self.printed = ""

    def launch(self, library, kernel, *arguments, grid=1, block=64, lds=0):
        """Run an `extern "C"` kernel. Arrays are passed as device pointers and updated; NumPy scalars by value."""
        self._ask(library, kernel, arguments, (grid, block, lds))

    def call(self, library, function, *arguments):
        """Call a host function that returns a hipError_t, with arrays and 32-bit integers."""
        self._ask(library, function, arguments, None)

    def _ask(self, library, name, arguments, shape):
        self._output.truncate(0)
        try:
            pickle.dump((str(library), name, arguments, shape), self._server.stdin)
            self._server.stdin.flush()
            error, results = pickle.load(self._server.stdout)
        except (EOFError, BrokenPipeError):
            error, results = "the emulator's process ended", arguments
        self._output.seek(0)
        self.printed = self._output.read()
        if error != "hipSuccess":
            raise LaunchError(f"{error}\n{self.printed}")
        for argument, result in zip(arguments, results, strict=True):
            if isinstance(argument, np.ndarray):
                argument[...] = result

    def close(self):
        self._server.communicate()
        self._output.close()


class Dim3(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint) for name in "xyz"]


def _answer(library, name, arguments, shape):
    hip = ctypes.CDLL(library)
    hip.hipGetErrorName.restype = ctypes.c_char_p
    function = getattr(hip, name)
    arguments = [np.ascontiguousarray(a) if isinstance(a, np.ndarray) else a for a in arguments]
    if shape:
        error = _launch(hip, function, arguments, *shape)
    else:
        error = function(*(a.ctypes if isinstance(a, np.ndarray) else int(a) for a in arguments))
    return hip.hipGetErrorName(error).decode(), arguments


def _launch(hip, kernel, arguments, grid, block, lds):
    values, buffers = [], []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            pointer, size = ctypes.c_void_p(), ctypes.c_size_t(argument.nbytes)
            assert hip.hipMalloc(ctypes.byref(pointer), size) == 0
            ctypes.memmove(pointer, argument.ctypes.data, argument.nbytes)
            buffers.append((argument, pointer))
            values.append(pointer)
        else:
            values.append(ctypes.create_string_buffer(argument.tobytes()))
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    grid, block = (Dim3(*(*np.atleast_1d(size).tolist(), 1, 1)[:3]) for size in (grid, block))
    error = hip.hipLaunchKernel(kernel, grid, block, pointers, ctypes.c_size_t(lds), None)
    for array, pointer in buffers:
        ctypes.memmove(array.ctypes.data, pointer, array.nbytes)
        assert hip.hipFree(pointer) == 0
    return error


def _serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what kernels print joins the emulator's messages
    while sys.stdin.buffer.peek(1):
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
