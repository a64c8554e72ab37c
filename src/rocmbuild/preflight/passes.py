"""Remember which checks have passed, so that a repeat costs nothing. A failure is never remembered."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rocmbuild import __version__
from rocmbuild.files import digest, user_cache, write_if_changed
from rocmbuild.settings import value_or

if TYPE_CHECKING:
    from rocmbuild.plan import Plan

_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "NVCC_CCBIN", "NVCC_APPEND_FLAGS")


class Passes:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def key(self, *values: object, files: Iterable[Path] = ()) -> str:
        """Stands for these values, on the toolchain as it is now."""
        variables = [self._plan.environment.get(name) for name in _VARIABLES]
        return digest(__version__, *values, variables, *map(_state, (*self._toolchain(), *files)))

    def has(self, key: str, *, of_project: bool = False) -> bool:
        return (self._folder(of_project) / key).exists()

    def add(self, key: str, *, of_project: bool = False) -> None:
        write_if_changed(self._folder(of_project) / key, "")

    def _folder(self, of_project: bool) -> Path:
        cache = value_or(self._plan.settings.cache, True)
        if of_project or cache is False:
            return self._plan.workspace.dir / "checked"
        return (cache if isinstance(cache, Path) else user_cache()) / "checked"

    def _toolchain(self) -> list[Path]:
        """A folder's time changes when a package adds a file to it or takes one away."""
        machine = self._plan.machine
        paths = [Path(word) for word in machine.cxx[:1]]
        if rocm := machine.rocm:
            paths += [rocm.clang, rocm.llvm_bin, rocm.bitcode_dir, rocm.runtime.parent, rocm.include_dir / "hip"]
            paths += filter(None, [rocm.gcc_dir or rocm.default_gcc])
        if machine.cuda:
            paths.append(machine.cuda.nvcc)
        if machine.torch:
            paths.append(machine.torch.root / "version.py")
        return paths


def _state(path: Path) -> tuple[object, ...]:
    with suppress(OSError):
        status = path.stat()
        return path, status.st_mtime_ns, status.st_size
    return (path,)
