"""A model of the dynamic loader: what a library would bind to in the user's Python, worked out without loading it."""

from __future__ import annotations

import ctypes
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from rocmbuild.binary import Elf, Library, Malformed, map_file
from rocmbuild.binary.dynamic import Exports, Import, read_defined_versions, read_dynamic
from rocmbuild.machine import Machine
from rocmbuild.wheel import runtimes

ORIGIN = re.compile(r"\$(?:ORIGIN|\{ORIGIN\})")
_IN_EVERY_PYTHON = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "libutil.so.1")
_GLOBAL_IN_TORCH = "libtorch_global_deps.so"  # torch opens it with RTLD_GLOBAL, and it links the GPU libraries
_DRIVER = "libcuda.so.1"  # linked through a stub, and absent where there is no GPU
_DRIVER_SYMBOL = re.compile(r"cu[A-Z]")
_SANITIZER_SYMBOL = re.compile(r"__(?:[almt]san|ubsan|sanitizer)_")  # their runtime is preloaded


class _Shared:
    """A library that another one may bind to."""

    def __init__(self, elf: Elf, path: Path, in_wheel: bool = False) -> None:
        self.elf, self.path, self.in_wheel = elf, path, in_wheel
        self.dynamic = read_dynamic(elf)

    def defines(self, symbol: str) -> bool:
        with suppress(Malformed):
            return symbol in self._exports
        return False

    @cached_property
    def _exports(self) -> Exports:
        return Exports(self.elf)

    @cached_property
    def versions(self) -> set[str]:
        with suppress(Malformed):
            return read_defined_versions(self.elf)
        return set()


@dataclass(frozen=True)
class Binding:
    """How a library would load."""

    found: Mapping[str, Path]  # each needed library that lies outside the wheel
    missing: tuple[str, ...]
    missing_versions: tuple[tuple[str, Path], ...]  # a symbol version, and the library that lacks it
    undefined: tuple[Import, ...]


class Loader:
    def __init__(
        self,
        machine: Machine,
        wheel: Mapping[str, Library],
        environment: Mapping[str, str],
        link_folders: Iterable[Path] = (),
    ) -> None:
        self._machine = machine
        self._site = next(iter(machine.python.site_packages), Path("/"))
        self._wheel = {path: _Shared(library.elf, self._site / path, True) for path, library in wheel.items()}
        self._library_path = [Path(part) for part in environment.get("LD_LIBRARY_PATH", "").split(":") if part]
        self._link_folders = list(link_folders)
        self._opened: dict[Path, _Shared | None] = {}

    def bind(self, path: str, library: Library) -> Binding:
        """Follow the library at this path of the wheel, or of site-packages, through all that it needs."""
        start = self._wheel.get(path) or _Shared(library.elf, self._site / path)
        direct = {name: self._find(name, start) for name in library.dynamic.needed}
        found = {name: shared for name, shared in direct.items() if shared}
        wanted = {symbol.name: symbol for symbol in library.imports if not _comes_at_run_time(symbol.name, direct)}
        for shared in self._scope(start):
            if not wanted:
                break
            wanted = {name: symbol for name, symbol in wanted.items() if not shared.defines(name)}
        return Binding(
            found={name: shared.path for name, shared in found.items() if not shared.in_wheel},
            missing=tuple(name for name in direct if name not in found and name != _DRIVER),
            missing_versions=tuple(
                (version, found[name].path)
                for name, versions in library.dynamic.needed_versions.items()
                for version in versions
                if name in found and found[name].versions and version not in found[name].versions
            ),
            undefined=tuple(wanted.values()),
        )

    @cached_property
    def runtime_names(self) -> set[str]:
        """The names by which a library gets the HIP runtime that torch has loaded. Empty without a ROCm torch."""
        torch = self._machine.torch
        if torch is None or torch.flavour != "rocm":
            return set()
        if self._bundled_runtime:
            return {self._bundled_runtime.path.name, self._bundled_runtime.dynamic.soname or ""} - {""}
        core = self._open(torch.root / "lib" / "libc10_hip.so")
        names = set(filter(runtimes.HIP_RUNTIME.fullmatch, core.dynamic.needed if core else ()))
        return names or {f"libamdhip64.so.{major}" for major in (torch.hip_version or ())[:1]}

    @cached_property
    def _bundled_runtime(self) -> _Shared | None:
        torch = self._machine.torch
        return (
            next(filter(None, map(self._open, sorted(torch.root.glob("lib/libamdhip64.so*")))), None) if torch else None
        )

    def _scope(self, start: _Shared) -> Iterator[_Shared]:
        """Every library whose symbols are in reach, nearest first, since the search ends when all are found."""
        ambient = [*_IN_EVERY_PYTHON, *[_GLOBAL_IN_TORCH] * runtimes.links_torch(start.dynamic.needed)]
        queue = deque((name, start) for name in (*start.dynamic.needed, *ambient))
        seen = set()
        while queue:
            name, user = queue.popleft()
            if name not in seen and (shared := self._find(name, user)):
                seen.add(name)
                yield shared
                queue.extend((needed, shared) for needed in shared.dynamic.needed)
        # A package may open one of its own libraries with RTLD_GLOBAL for the others to use.
        yield from (shared for shared in self._wheel.values() if shared is not start)

    def _find(self, name: str, user: _Shared) -> _Shared | None:
        for path, shared in self._wheel.items():
            if name in (PurePosixPath(path).name, shared.dynamic.soname):
                return shared
        if self._bundled_runtime and name in self.runtime_names:
            return self._bundled_runtime
        run_paths = (Path(ORIGIN.sub(lambda _: str(user.path.parent), entry)) for entry in user.dynamic.run_paths)
        torch = [self._machine.torch.root / "lib"] if self._machine.torch else []
        for folder in (*torch, *self._library_path, *run_paths, *self._link_folders, *self._usual_folders):
            if (candidate := self._open(folder / name)) and candidate.elf.machine == user.elf.machine:
                return candidate
        return None

    def _open(self, path: Path) -> _Shared | None:
        if path not in self._opened:
            self._opened[path] = None
            with suppress(OSError, Malformed):
                if path.is_file():
                    self._opened[path] = _Shared(Elf(map_file(path)), Path(os.path.normpath(path)))
        return self._opened[path]

    @cached_property
    def _usual_folders(self) -> list[Path]:
        machine = self._machine
        patterns = ("_rocm_sdk_*/lib", "nvidia/*/lib")
        folders = [path for site in machine.python.site_packages for pattern in patterns for path in site.glob(pattern)]
        # conda's Python searches its own lib folder, whose libstdc++ then hides the system's.
        prefixes = (site.parent.parent.parent for site in machine.python.site_packages)
        folders += [prefix / "lib" for prefix in prefixes if (prefix / "conda-meta").is_dir()]
        folders += [machine.rocm.runtime.parent] if machine.rocm else []
        folders += [machine.cuda.library_dir] if machine.cuda else []
        return list(dict.fromkeys([*folders, *_system_folders()]))


def _comes_at_run_time(symbol: str, needed: Mapping[str, object]) -> bool:
    from_driver = _DRIVER in needed and _DRIVER_SYMBOL.match(symbol)
    from_python = runtimes.is_python_symbol(symbol) and hasattr(ctypes.pythonapi, symbol)
    return bool(from_driver or from_python or _SANITIZER_SYMBOL.match(symbol))


def _system_folders() -> list[Path]:
    """The folders that ldconfig has indexed, and the loader's own."""
    cached: list[bytes] = []
    with suppress(OSError):
        cached = re.findall(rb"(/[\w./+-]+)/lib[\w.+-]+\0", Path("/etc/ld.so.cache").read_bytes())
    multiarch = f"/usr/lib/{os.uname().machine}-linux-gnu"
    return [*map(Path, map(os.fsdecode, dict.fromkeys(cached))), *map(Path, (multiarch, "/usr/lib64", "/usr/lib"))]
