"""Who builds a project: rocmbuild, or a backend of its own that drives CMake, Meson or the like."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from rocmbuild.errors import refusal
from rocmbuild.files import read_toml
from rocmbuild.project.setup_py import requirements_of
from rocmbuild.recipes import Recipe
from rocmbuild.sources.kept import without_torch

_LEGACY = "setuptools.build_meta:__legacy__"
_USES_SCIKIT_BUILD = re.compile(r"(?m)^\s*(?:from|import)\s+(?:skbuild|scikit_build_core|cmake_build_extension)\b")
_RUNS_CMAKE = re.compile(r"""CMakeExtension|\[\s*['"]cmake['"]""")
_DECLARES_KERNELS = re.compile(r"""CUDAExtension|\.(?:cu|hip)['"]""")


@dataclass(frozen=True)
class BuildSystem:
    backend: str
    backend_path: tuple[str, ...]
    requires: tuple[str, ...]  # less torch
    is_foreign: bool
    needs_torch: bool


def read_build_system(root: Path, recipe: Recipe) -> BuildSystem:
    file, script = root / "pyproject.toml", root / "setup.py"
    document = read_toml(file) if file.is_file() else {}
    table = document.get("build-system", {})
    table = table if isinstance(table, dict) else {"requires": None}
    backend, paths = table.get("build-backend", _LEGACY), table.get("backend-path", [])
    requires = table.get("requires", ["setuptools"])
    if not (isinstance(backend, str) and isinstance(paths, list) and isinstance(requires, list)):
        raise refusal(
            f"[build-system] in {file} is not as PEP 517 defines it",
            'give it `requires = ["NAME", ...]` and `build-backend = "MODULE"`',
        )
    text = script.read_text(errors="replace") if script.is_file() else ""
    if backend.startswith("setuptools."):
        drives_cmake = _USES_SCIKIT_BUILD.search(text) or (
            _RUNS_CMAKE.search(text) and not _DECLARES_KERNELS.search(text)
        )
        is_foreign = recipe.own_backend or bool(drives_cmake)
    else:
        is_foreign = backend.partition(".")[0] != "rocmbuild"
    needs_torch = any(re.match(r"(?i)torch\b(?![-_.])", str(text)) for text in requires)
    requires = without_torch([*requires, *recipe.build_requires], f"build-system.requires of {file}")
    requires += requirements_of(root) if text else []
    return BuildSystem(backend, tuple(map(str, paths)), tuple(dict.fromkeys(requires)), is_foreign, needs_torch)
