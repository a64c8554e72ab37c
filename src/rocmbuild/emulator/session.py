"""Runs a program with the stand-in runtime preloaded, and fails if any of its kernels faulted."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from rocmbuild import __version__
from rocmbuild.emulator.device import generation
from rocmbuild.emulator.runtime import SONAMES, stand_in_runtime
from rocmbuild.errors import Problem, refusal, say
from rocmbuild.files import digest, user_cache
from rocmbuild.machine import Rocm, dotted
from rocmbuild.targets import PROCESSORS, Target

_LOADER = Path(__file__).with_name("loader.py")
_KEPT_SECONDS = 14 * 24 * 3600


@dataclass(frozen=True)
class Options:
    seed: int = 0
    max_instructions: int = 200_000_000
    compute_units: int = 8
    allow_races: bool = False
    allow_host_memory: bool = False


def emulate(command: Sequence[str], device: Target, options: Options, rocm: Rocm, jobs: int) -> int:
    """Run `command`, and return its exit status, or 1 if it ended well in spite of a fault."""
    if rocm.hip_version < (6,):
        raise refusal(
            f"the emulator needs HIP 6 or later, and {rocm.root} has {dotted(rocm.hip_version)}",
            "name a newer ROCm with --rocm-path",
        )
    objdump, cache = _objdump(rocm), user_cache() / "emulator"
    if {":", ";"} & set(str(cache)):
        raise refusal(f"LD_LIBRARY_PATH cannot name {cache}", "set XDG_CACHE_HOME to a path with no : or ; in it")
    runtime = stand_in_runtime(rocm, cache, jobs)
    modules = cache / digest(__version__, _LOADER.read_bytes(), objdump, rocm.clang_version, device.id)
    modules.mkdir(exist_ok=True)
    modules.touch()
    _clear_unused(*(path for path in cache.iterdir() if path.name != "lock"), *modules.iterdir())
    with tempfile.TemporaryDirectory(prefix="rocmbuild-emulate-") as session:
        Path(session, "load").write_bytes(os.fsencode(_load_script(device, objdump)))
        status = _run(command, _environment(device, options, runtime, modules, session))
        faults = _recorded_faults(Path(session, "faults"))
    if faults:  # again, because a test runner may have captured it the first time
        say("a kernel faulted:" if len(faults) == 1 else f"{len(faults)} launches faulted. The first:")
        print(Problem(faults[0]).render(), file=sys.stderr)
    return status or int(bool(faults))


def _objdump(rocm: Rocm) -> str:
    names = ("llvm-objdump", *(f"llvm-objdump-{major}" for major in rocm.clang_version[:1]))
    search_path = os.pathsep.join([str(rocm.llvm_bin), *os.get_exec_path()])
    if found := next(filter(None, (shutil.which(name, path=search_path) for name in names)), None):
        return found
    raise refusal(
        f"the emulator needs llvm-objdump, which is neither in {rocm.llvm_bin} nor on PATH",
        "install the LLVM tools that go with this ROCm's clang",
    )


def _clear_unused(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _load_script(device: Target, objdump: str) -> str:
    """Runs the loader as this process would, whatever the program has done to its folder and its environment."""
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    start = "import sys; sys.path[:] = sys.argv.pop(1).split(':'); from rocmbuild.emulator.loader import main"
    command = [sys.executable, "-I", "-c", f"{start}; main(*sys.argv[1:])", search_path, device.id, objdump]
    return f'unset LD_PRELOAD\nexec {shlex.join(command)} "$@"\n'


def _environment(device: Target, options: Options, runtime: Path, modules: Path, session: str) -> dict[str, str]:
    """`native/gpu/config.cpp` reads the private variables."""
    private = {name: int(value) for name, value in asdict(options).items()} | {
        "target": device.id,
        "generation": generation(device),
        "wave_size": device.warp_size,
        "lds_size": PROCESSORS[device.processor].lds * 1024,
        "modules": modules,
        "session": session,
    }
    return {
        **os.environ,
        **{f"_ROCMBUILD_EMULATE_{name.upper()}": str(value) for name, value in private.items()},
        "ROCMBUILD_EMULATE": device.processor,
        # LD_PRELOAD cannot hold a path with a space in it, so it gets bare names.
        "LD_LIBRARY_PATH": ":".join(filter(None, [str(runtime), os.environ.get("LD_LIBRARY_PATH")])),
        "LD_PRELOAD": ":".join(filter(None, [os.environ.get("LD_PRELOAD"), *SONAMES])),
    }


def _run(command: Sequence[str], environment: dict[str, str]) -> int:
    with subprocess.Popen(command, env=environment, close_fds=False) as program:
        # The terminal sends an interrupt to the program too, and it decides what that means.
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        terminate = signal.signal(signal.SIGTERM, lambda number, _: program.send_signal(number))
        try:
            status = program.wait()
        finally:
            signal.signal(signal.SIGINT, interrupt)
            signal.signal(signal.SIGTERM, terminate)
    if status < 0:
        say(f"the program was ended by a signal: {signal.strsignal(-status)}")
    return status if status >= 0 else 128 - status


def _recorded_faults(record: Path) -> list[str]:
    return record.read_text(errors="replace").split("\0")[:-1] if record.exists() else []
