"""Compiles the stand-in HIP runtime, once for each toolchain and kind of processor, into the user's cache folder."""

from __future__ import annotations

import platform
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rocmbuild.binary import Elf, Malformed, map_file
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
# The HIP API is never the bottleneck. These folders are vectorised over lanes with all that this processor has.
_FAST_FOLDERS, _FAST_FLAGS = ("gpu", "isa"), ("-O2", "-march=native")
# A library names the version of each symbol that it needs. Ours have none, which satisfies any that we list.
_VERSIONS = "".join(f"hip_{major}.{minor} {{}};\n" for major in range(4, 8) for minor in range(30))


def stand_in_runtime(rocm: Rocm, cache: Path, jobs: int) -> Path:
    """The folder that holds the libraries, compiling whatever is missing."""
    compiler = [str(rocm.clang), *([f"--gcc-install-dir={rocm.gcc_dir}"] if rocm.gcc_dir else [])]
    headers = [path.read_bytes() for path in sorted(_NATIVE.glob("*/*.h"))]
    shared = digest(compiler, rocm.clang_version, rocm.hip_version, _FLAGS, _FAST_FLAGS, _processor(), *headers)
    objects = {path: cache / f"{digest(shared, path.read_bytes())}.o" for path in sorted(_NATIVE.glob("*/*.cpp"))}
    folder = cache / digest(Path(__file__).read_bytes(), *(path.name for path in objects.values()))
    if not (folder / SONAMES[-1]).exists():
        with locked(cache / "lock", "another run to compile the emulator"):
            _build(compiler, rocm, objects, folder, jobs)
    folder.touch()
    return folder


def _processor() -> str:
    """What -march=native depends on. One cache folder may serve several machines."""
    features = re.search(r"^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return features[0] if features else platform.node()


def _build(compiler: list[str], rocm: Rocm, objects: dict[Path, Path], folder: Path, jobs: int) -> None:
    full, alias = (folder / name for name in SONAMES)
    if alias.exists():  # the run that held the lock made it
        return
    say("compiling the emulator; later runs reuse it")
    folder.mkdir(exist_ok=True)
    exports = _exports(rocm.runtime)
    (folder / "versions.map").write_text(_VERSIONS)
    (folder / "rest.cpp").write_text('#include "hip/unsupported.h"\n' + "".join(f"UNSUPPORTED({n})\n" for n in exports))
    objects = objects | {folder / "rest.cpp": folder / "rest.o"}
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda source: _compile(compiler, rocm, source, objects[source]), objects))

    link = [*compiler, "-shared", "-Xlinker", f"--version-script={folder / 'versions.map'}"]
    # With every stream in step, the per-thread forms of the functions are the plain ones.
    per_thread = [f"-Wl,--defsym={name}_spt={name}" for name in exports if f"{name}_spt" in exports]
    _make(
        full, [*link, f"-Wl,-soname,{full.name},-z,defs", *per_thread, *map(str, objects.values()), "-pthread", "-ldl"]
    )
    (folder / "libamdhip64.so").unlink(missing_ok=True)
    (folder / "libamdhip64.so").symlink_to(full.name)
    _make(alias, [*link, f"-Wl,-soname,{alias.name},--no-as-needed", str(full)])


def _exports(real_runtime: Path) -> list[str]:
    try:
        symbols = Elf(map_file(real_runtime)).symbols()
    except Malformed as error:
        raise refusal(f"{real_runtime} cannot be read: {error}", "install the HIP runtime again") from None
    return sorted({s.name for s in symbols if s.section and re.fullmatch(r"(?:__)?hip[A-Z]\w+", s.name, re.ASCII)})


def _compile(compiler: list[str], rocm: Rocm, source: Path, output: Path) -> None:
    if not output.exists():
        # Naming /usr/include with -I would put it ahead of the C++ library's wrappers.
        hip = "-idirafter" if rocm.include_dir == Path("/usr/include") else "-I"
        flags = [*_FLAGS, *(_FAST_FLAGS if source.parent.name in _FAST_FOLDERS else ())]
        _make(output, [*compiler, *flags, "-iquote", str(_NATIVE), hip, str(rocm.include_dir), "-c", str(source)])
    output.touch()


def _make(output: Path, command: list[str]) -> None:
    with replacing(output) as partial:
        result = subprocess.run([*command, "-o", partial], capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise refusal(
                f"the emulator could not be compiled: {shlex.join(command)}",
                "it needs a clang with C++20 and the C++ standard library's headers; `rocmbuild doctor` checks those",
                "\n".join(result.stderr.splitlines()[:20]),
            )
