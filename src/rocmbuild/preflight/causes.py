"""Say why a trial failed, and what fixes it on this machine."""

from __future__ import annotations

import re

from rocmbuild.errors import Problem
from rocmbuild.machine import Machine
from rocmbuild.probes.packages import host_fix, rocm_fix, rocm_libraries

BAD_FLAG = "the compiler does not take one of the flags"
_SHOWN = 6  # lines
_COMPLAINT = re.compile(r"error|fatal|cannot|unable|unknown|unrecognized|not found|No such", re.IGNORECASE)
_REJECTION = re.compile(
    r"unknown (command line )?argument|unsupported (option|argument)|unrecognized (command.line )?option|bad value"
    r"|invalid (integral )?value|invalid Xarch|unknown (option|target CPU)|is not defined for option",
    re.IGNORECASE,
)


def explain(headline: str, output: str, machine: Machine) -> Problem:
    lines = [line.strip()[:240] for line in output.splitlines() if line.strip()]
    shown = list(dict.fromkeys(filter(_COMPLAINT.search, lines)))[:_SHOWN] or lines[-_SHOWN:]
    cause, fix = _cause_and_fix(output, machine)
    return Problem("\n".join([f"{headline}:", *shown]), fix, cause)


def missing_cxx_library_fix(machine: Machine) -> str:
    gcc = machine.rocm.default_gcc if machine.rocm else None
    if not gcc:
        return host_fix("cxx", machine.distribution)
    return host_fix("libstdcxx", machine.distribution, gcc.name.partition(".")[0])


def _cause_and_fix(output: str, machine: Machine) -> tuple[str, str]:
    def add(*parts: str) -> str:
        rocm = machine.rocm
        return rocm_fix(parts, rocm.kind, machine.distribution, rocm.clang_version[0]) if rocm else "install it"

    if "No space left on device" in output:
        return "the disk is full", "free some space, or move the build with ROCMBUILD_BUILD_DIR and TMPDIR"
    if re.search(
        r"standard C\+\+ header|\b(cmath|cstdlib|cstddef)'?:? (file not found|No such)|find -lstdc\+\+", output
    ):
        return "HIP's compiler borrows GCC's C++ library, which is not installed", missing_cxx_library_fix(machine)
    if re.search(r"\b(features|stdlib|math)\.h'?:? (file not found|No such)|cannot find crt", output):
        return "the C library's development files are not installed", host_fix("cxx", machine.distribution)
    if "the HIP headers of another install" in output:
        return "", "take the other install's folder out of CPATH, CPLUS_INCLUDE_PATH and the flags"
    if re.search(r"lld\W? doesn't exist|unable to find.*lld", output):
        return "LLVM's linker is not installed", add("lld")
    if re.search(r"cannot find ROCm device library|Producer: 'LLVM|Invalid (attribute group|record)", output):
        return "the device libraries do not match this compiler", add("bitcode")
    if libraries := re.findall(r"(?:cannot find|unable to find library) -l([^\s:]+)", output):
        if known := [name for name in libraries if name in rocm_libraries()]:
            return "", add(*known)
        return "", f"install lib{libraries[0]} with its development files, or add its folder with LDFLAGS=-L/its/folder"
    if shared := re.search(r"error while loading shared libraries: ([^\s:]+)", output):
        return f"the compiler itself needs {shared[1]}", "install that library, or add its folder to LD_LIBRARY_PATH"
    if "unsupported GNU version" in output:
        return "this GCC is too new for nvcc", "install an older g++, and name it with CXX"
    if re.search(r"-std=c\+\+20", output) and _REJECTION.search(output):
        return "this torch needs C++20", "install a newer g++, and name it with CXX"
    if _REJECTION.search(output):
        return BAD_FLAG, "remove it from the project, or from CXXFLAGS and its like"
    where = machine.rocm.root if machine.rocm else "the toolchain"
    return "", f"check {where} with `rocmbuild doctor`, and reinstall it if it is damaged"
