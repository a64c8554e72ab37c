"""Runs probe.hip on each GPU, in the user's Python, which may have no rocmbuild. Usage: run_probe.py MARK FOLDER"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import sys

THREADS = 256
COPIED_BYTES = 256 << 20


class Lanes(ctypes.Structure):
    _fields_ = (
        ("compiled_width", ctypes.c_int),
        ("counted_width", ctypes.c_int),
        ("wave_sums", ctypes.c_int * THREADS),
        ("mirrored", ctypes.c_int * THREADS),
    )


class Failure(Exception):
    pass


def call(name: str, *arguments: object) -> None:
    function = getattr(importlib.import_module("rocmbuild_selftest").library, name)
    function.restype = ctypes.c_char_p
    if error := function(*arguments):
        raise Failure(error.decode(errors="replace"))


def check_lanes(lanes: Lanes, width: int) -> None:
    if not width == lanes.compiled_width == lanes.counted_width:
        raise Failure(f"{width} lanes reported, {lanes.compiled_width} compiled, {lanes.counted_width} counted")
    expected = [sum(range(thread - thread % width, thread - thread % width + width)) for thread in range(THREADS)]
    if list(lanes.wave_sums) != expected:
        raise Failure("a sum across lanes is wrong")
    if list(lanes.mirrored) != expected[::-1]:
        raise Failure("an exchange through LDS is wrong")


def try_device(device: int) -> dict[str, object]:
    name, width, lanes = ctypes.create_string_buffer(600), ctypes.c_int(), Lanes()
    figures = {}
    try:
        call("select_device", device, name, len(name), ctypes.byref(width))
        call("run_lanes", ctypes.byref(lanes))
        check_lanes(lanes, width.value)
        emulated, seconds = os.environ.get("ROCMBUILD_EMULATE"), ctypes.c_double()
        size, repeats = (4096, 1) if emulated else (COPIED_BYTES, 20)
        call("time_copy", ctypes.c_size_t(size), repeats, ctypes.byref(seconds))
        if not emulated:  # the emulator's speed says nothing of a GPU's
            figures["copy GB/s"] = round(2 * size / seconds.value / 1e9)
        status, detail = "passed", f"{width.value} lanes"
    except Failure as failure:
        status, detail = "failed", str(failure)
    detail = f"{name.value.decode(errors='replace')}, {detail}".removeprefix(", ")
    return {"name": f"GPU {device}", "status": status, "detail": detail, "figures": figures}


def main(mark: str, folder: str) -> None:
    sys.path[0] = folder
    count = ctypes.c_int()
    try:
        call("count_devices", ctypes.byref(count))
        if count.value == 0:
            raise Failure("the HIP runtime sees no GPU")
    except (Failure, ImportError) as failure:
        print(mark + json.dumps({"name": "GPU", "status": "failed", "detail": str(failure)}))
        return
    for device in range(count.value):
        print(mark + json.dumps(try_device(device)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
