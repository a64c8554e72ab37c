"""Compiles `allocator.c`, which makes clang faster when it is preloaded. A build does without it where it fails."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rocmbuild.files import digest, replacing, user_cache
from rocmbuild.machine import Rocm
from rocmbuild.probes.system import System

_SOURCE = Path(__file__).with_name("allocator.c")
_FLAGS = ("--driver-mode=gcc", "-O2", "-fPIC", "-fno-builtin", "-shared", "-nostartfiles", "-nodefaultlibs")


def allocator_for(rocm: Rocm, environment: Mapping[str, str]) -> Path | None:
    """The library, if this clang runs with it. It is tried on every build, as the cache may be shared or damaged."""
    library = user_cache() / "allocator" / f"{digest(_SOURCE.read_bytes(), _FLAGS, platform.machine())}.so"
    with suppress(OSError):
        if library.exists() and _works(library, rocm, environment):
            return library
        with replacing(library) as partial:
            command: list[str | Path] = [rocm.clang, *_FLAGS, _SOURCE, "-o", partial, "-ldl", "-lc"]
            if failure := System(environment=environment).ask(command).failure:
                raise OSError(failure)
        if _works(library, rocm, environment):
            return library
    return None


def _works(library: Path, rocm: Rocm, environment: Mapping[str, str]) -> bool:
    """The loader goes on without a library that it cannot load, and only says so."""
    preloaded = {**environment, "LD_PRELOAD": f"./{library.name}"}  # a full path could have spaces, which it splits at
    answer = System(environment=preloaded, folder=library.parent).ask([rocm.clang, "--version"])
    return not answer.failure and "LD_PRELOAD" not in answer.text
