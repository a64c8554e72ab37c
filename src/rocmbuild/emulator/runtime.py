"""Compiles the stand-in HIP runtime, once for each toolchain and kind of processor, into the user's cache folder."""

from __future__ import annotations

import platform
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rocmbuild.errors import refusal, say
from rocmbuild.files import digest, locked, replacing
from rocmbuild.machine import Rocm

# Preloading both serves a library that was linked with either. The second has no code, and only names the first.
SONAMES = ("libamdhip64.so.7", "libamdhip64.so.6")

_NATIVE = Path(__file__).with_name("native")
_FLAGS = (
    *("-std=c++20", "-fPIC", "-fvisibility=hidden", "-D__HIP_PLATFORM_AMD__"),
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"),  # arithmetic exactly as written
)
# The HIP API is never the bottleneck. The rest is vectorised over lanes with all that this processor has.
_OPTIMISE = {"hip": ("-O0",), "gpu": ("-O2", "-march=native"), "isa": ("-O2", "-march=native")}


def stand_in_runtime(rocm: Rocm, cache: Path, jobs: int) -> Path:
    """The folder that holds the libraries, compiling whatever is missing."""
    compiler = [str(rocm.clang), *([f"--gcc-install-dir={rocm.gcc_dir}"] if rocm.gcc_dir else [])]
    headers = [path.read_bytes() for path in sorted(_NATIVE.glob("*/*.[hm]*"))]
    shared = digest(compiler, rocm.clang_version, rocm.hip_version, _FLAGS, _OPTIMISE, _processor(), *headers)
    objects = {path: cache / f"{digest(shared, path.read_bytes())}.o" for path in sorted(_NATIVE.glob("*/*.cpp"))}
    folder = cache / digest(*(path.name for path in objects.values()))
    with locked(cache / "lock", "another run to compile the emulator"):
        if not (folder / SONAMES[-1]).exists():
            say("compiling the emulator; later runs reuse it")
            with ThreadPoolExecutor(jobs) as pool:
                list(pool.map(lambda source: _compile(compiler, rocm, source, objects[source]), objects))
            _link(compiler, list(objects.values()), folder)
        folder.touch()
    return folder


def _processor() -> str:
    """What -march=native depends on. One cache folder may serve several machines."""
    features = re.search(r"^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return features[0] if features else platform.node()


def _compile(compiler: list[str], rocm: Rocm, source: Path, output: Path) -> None:
    if not output.exists():
        # Naming /usr/include with -I would put it ahead of the C++ library's wrappers.
        hip = "-idirafter" if rocm.include_dir == Path("/usr/include") else "-I"
        flags = [*_FLAGS, *_OPTIMISE[source.parent.name], "-iquote", str(_NATIVE), hip, str(rocm.include_dir)]
        _make(output, [*compiler, *flags, "-c", str(source)])
    output.touch()


def _link(compiler: list[str], objects: list[Path], folder: Path) -> None:
    full, alias = SONAMES
    link = [*compiler, "-shared", "-Xlinker", f"--version-script={_NATIVE / 'hip' / 'versions.map'}"]
    _make(folder / full, [*link, f"-Wl,-soname,{full},-z,defs", *map(str, objects), "-pthread", "-ldl"])
    unversioned = folder / "libamdhip64.so"
    if not unversioned.is_symlink():
        unversioned.symlink_to(full)
    _make(folder / alias, [*link, f"-Wl,-soname,{alias},--no-as-needed", str(folder / full)])


def _make(output: Path, command: list[str]) -> None:
    with replacing(output) as partial:
        result = subprocess.run(
            [*command, "-o", partial], capture_output=True, text=True, errors="replace", check=False
        )
        if result.returncode:
            raise refusal(
                f"the emulator could not be compiled: {shlex.join(command)}",
                "it needs clang 17 or later and the C++ standard library's headers; `rocmbuild doctor` checks both",
                "\n".join(result.stderr.splitlines()[:20]),
            )
