"""The audit of linking: what a library needs from the loader is there, and is the copy that torch uses."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from rocmbuild.binary import Library
from rocmbuild.binary.names import demangled
from rocmbuild.errors import Findings
from rocmbuild.machine import Machine
from rocmbuild.wheel import runtimes
from rocmbuild.wheel.loader import ORIGIN, Binding, Loader

_SYSTEM = re.compile(r"/(?:usr|lib|lib64|opt|nix/store|gnu/store)(?:/|$)")
_BUILD_FOLDER = re.compile(
    r"^(?:/var)?/tmp(?:/|$)|/(?:_?build|_skbuild|pip-(?:build-env|req-build|install)-[^/]+)(?:/|$)"
)
_SHOWN = 5


def check_not_copied(path: str, library: Library, findings: Findings) -> None:
    for name in filter(None, (PurePosixPath(path).name, library.dynamic.soname)):
        # Other projects have a libshm too, and torch's comes only with the rest.
        if (runtimes.ROCM.fullmatch(name) or runtimes.TORCH.fullmatch(name)) and not name.startswith("libshm"):
            findings.refuse(
                f"{path} is a copy of {name}, which belongs to {'ROCm' if runtimes.ROCM.fullmatch(name) else 'torch'}",
                f"leave it out of the package data; with auditwheel, --exclude '{re.split(r'[-.]', name)[0]}*'",
                "torch loads its own, and two in one process make launches fail",
            )
            return


def check_run_paths(
    path: str, library: Library, machine: Machine, build_folders: Sequence[Path], findings: Findings
) -> None:
    for entry in library.dynamic.run_paths:
        if ORIGIN.match(entry):
            continue
        folder = Path(os.path.normpath(entry))
        installed = _is_within(folder, _installs(machine))
        scratch = _is_within(folder, [*build_folders, Path(tempfile.gettempdir())]) or (
            _BUILD_FOLDER.search(entry) and not _SYSTEM.match(entry)
        )
        if not folder.is_absolute() or (scratch and not installed):
            findings.refuse(
                f"{path} has a build path in its run path: {entry or '(empty, which means the current folder)'}",
                "remove that -rpath or runtime_library_dirs entry; for a library inside the wheel, write $ORIGIN/...",
                "the loader would take whatever lies there on the user's machine",
            )
        elif not (installed or _SYSTEM.match(entry)):
            findings.warn(f"{path} has {entry} in its run path, which other machines may not have")


def check_needed_files(
    path: str, binding: Binding, machine: Machine, build_folders: Sequence[Path], findings: Findings
) -> None:
    """A library that was just linked against must still be there once the wheel is installed."""
    for name, found in binding.found.items():
        if _is_within(found, build_folders) and not _is_within(found, _installs(machine)):
            findings.refuse(
                f"{path} needs {name}, which is in the project ({found}) but not in the wheel",
                "link it statically, or add it to the package data and link with -Wl,-rpath,$ORIGIN",
            )
    for version, library in binding.missing_versions:
        findings.refuse(
            f"{path} needs symbol version {version}, which {library} does not have",
            "update that library, or build with a toolchain that is no newer (for HIP, name one with --rocm-path)",
        )
    if binding.missing:
        findings.warn(
            f"{path} needs {', '.join(binding.missing)}, which was not found, so its symbols went unchecked",
            "add its folder to LD_LIBRARY_PATH, or link with -Wl,-rpath,FOLDER",
        )


def check_symbols(path: str, names: Sequence[str], findings: Findings) -> None:
    if not names:
        return
    fix = "add the source file or the library that defines each; a template needs its instantiation in a .cu file"
    if any(map(runtimes.is_torch_symbol, names)):
        fix += ". For torch's own, set `torch = true`, and check that this torch has the function"
    findings.refuse(f"{path} would fail at import, as nothing defines:\n{listed(names)}", fix)


def check_runtime(path: str, library: Library, loader: Loader, uses_torch: bool, findings: Findings) -> None:
    """The loader reuses a loaded library only for a NEEDED entry that is its SONAME, or the name it was opened by."""
    for name in filter(runtimes.HIP_RUNTIME.fullmatch, library.dynamic.needed):
        if loader.runtime_names and name not in loader.runtime_names:
            (findings.refuse if uses_torch else findings.warn)(
                f"{path} needs {name}, but torch loads its HIP runtime as {' or '.join(sorted(loader.runtime_names))}",
                "build with the ROCm that this torch was built for; name it with --rocm-path",
                "a second runtime would be loaded, and launches on torch's streams would fail",
            )


def listed(symbols: Sequence[str]) -> str:
    """The first few symbols, a line each."""
    shown = demangled(sorted(symbols)[:_SHOWN]) + [f"and {len(symbols) - _SHOWN} more"] * (len(symbols) > _SHOWN)
    return "\n".join(f"  {line}" for line in shown)


def _installs(machine: Machine) -> list[Path]:
    """Folders that outlast a build, even where they lie inside the project or under /tmp."""
    sites = [site for site in machine.python.site_packages if site.name.endswith("-packages")]  # not editable projects
    folders = [
        *sites,
        *(site.parents[1] for site in sites if site.match("lib*/python*/*")),
        Path(sys.base_prefix, "lib"),
    ]
    return folders + [part.root for part in (machine.torch, machine.rocm, machine.cuda) if part]


def _is_within(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders if folder != folder.parent)
