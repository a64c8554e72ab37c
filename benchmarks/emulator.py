"""The emulator's speed in wave-instructions for each second of one core, by kind of work."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rocmbuild import flags
from rocmbuild.detect import detect
from rocmbuild.errors import Findings
from rocmbuild.settings import Request

TARGETS = ("gfx942", "gfx1100")
ROUNDS = {"arithmetic": 40_000, "global_memory": 20_000, "lds_and_shuffles": 10_000, "matrix": 10_000}
REPEATS = 3


class Dim3(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_uint) for name in "xyz")


def rate(hip: ctypes.CDLL, kernel: str, rounds: int) -> float:
    data, count = (ctypes.c_float * 1024)(*[0.5] * 1024), ctypes.c_int(rounds)
    pointer = ctypes.c_void_p(ctypes.addressof(data))
    arguments = (ctypes.c_void_p * 2)(ctypes.addressof(pointer), ctypes.addressof(count))
    hip.hipHostRegister(pointer, ctypes.c_size_t(ctypes.sizeof(data)), 0)
    before, start = hip.rocmbuildEmulatedInstructions(), time.process_time()
    if hip.hipLaunchKernel(getattr(hip, kernel), Dim3(1, 1, 1), Dim3(256, 1, 1), arguments, ctypes.c_size_t(0), None):
        sys.exit(f"{kernel} did not run")
    seconds = time.process_time() - start
    hip.hipHostUnregister(pointer)
    return float(hip.rocmbuildEmulatedInstructions() - before) / seconds


def measure(library: str) -> None:
    hip = ctypes.CDLL(library)
    hip.rocmbuildEmulatedInstructions.restype = ctypes.c_uint64
    rates = (max(rate(hip, kernel, rounds) for _ in range(REPEATS)) for kernel, rounds in ROUNDS.items())
    print(f"| {os.environ['ROCMBUILD_EMULATE']} | " + " | ".join(f"{value / 1e6:.1f}" for value in rates) + " |")


def main() -> None:
    rocm = detect(Request(command_line={"targets": list(TARGETS)}).settings(), Findings()).rocm
    if not rocm:
        sys.exit("this needs ROCm: run it with `./dev bench emulator`")
    with tempfile.TemporaryDirectory() as scratch:
        library, source = Path(scratch, "libbench.so"), Path(__file__).with_suffix(".hip")
        options = ["-O3", "-shared", "-fPIC", "-no-hip-rt", *(f"--offload-arch={target}" for target in TARGETS)]
        inputs = ["-x", "hip", str(source), "-x", "none", str(rocm.runtime)]
        subprocess.run([*flags.clang(rocm), *options, *inputs, "-o", library], check=True)
        print(f"Millions of wave-instructions for each CPU second, best of {REPEATS}\n")
        print("| Target | " + " | ".join(ROUNDS) + " |\n" + "|---" * (1 + len(ROUNDS)) + "|", flush=True)
        for target in TARGETS:
            subprocess.run(
                [sys.executable, "-m", "rocmbuild", "emulate", "--target", target, __file__, library], check=True
            )


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
