"""Learn what a torch was built for from its files. Importing it would take seconds, and may fail."""

from __future__ import annotations

import mmap
import re
from contextlib import suppress
from pathlib import Path

from rocmbuild.errors import Findings
from rocmbuild.machine import Torch, Version
from rocmbuild.probes.system import exists, first, matches, read, version_in


def read_torch(root: Path, findings: Findings) -> Torch | None:
    """`root` is the package's folder."""
    assignments = re.findall(r"""^(\w+)\s*(?::[^=\n]+)?=\s*['"]([^'"\n]+)""", read(root / "version.py"), re.MULTILINE)
    values = dict(assignments)
    version = values.get("__version__", "")
    if not (release := version_in(version)):
        findings.refuse(f"cannot read the version of torch: {root / 'version.py'} has none", "reinstall torch")
        return None
    label = re.search(r"\+.*rocm([0-9.]+)", version)
    return Torch(
        root=root,
        version=version,
        release=release,
        flavour="rocm" if "hip" in values else "cuda" if "cuda" in values else "cpu",
        hip_version=version_in(values.get("hip")),
        cuda_version=version_in(values.get("cuda")),
        cxx11_abi=_cxx11_abi(root, release),
        rocm_release=version_in(values.get("rocm") or (label[1] if label else None)),
        pybind11_abi=_pybind11_abi(root) if release < (2, 9) else "",
        hip_runtime=first(matches(root, "lib/libamdhip64.so", "lib/libamdhip64.so.[0-9]")),
        shared_include_dir=_shared_include_dir(root),
    )


def _shared_include_dir(root: Path) -> Path | None:
    folder = root.parent.parent.parent.parent / "include"  # from PREFIX/lib/pythonX.Y/site-packages/torch
    return folder if not exists(root / "include/ATen") and exists(folder / "ATen") else None


def _cxx11_abi(root: Path, release: Version) -> bool:
    if release >= (2, 8):
        return True
    if flag := re.search(r"_GLIBCXX_USE_CXX11_ABI=([01])", read(root / "share/cmake/Torch/TorchConfig.cmake")):
        return flag[1] == "1"
    # In mangled names, the old ABI's std::string is `Ss`.
    return not _search(root / "lib/libc10.so", rb"_ZN3c105ErrorC[12]ENS_14SourceLocationESs")


def _pybind11_abi(root: Path) -> str:
    found = _search(root / "lib/libtorch_python.so", rb"__pybind11_internals_v[0-9]+\w*?(_cxxabi[0-9]+)__")
    return found[1].decode() if found else ""


def _search(library: Path, pattern: bytes) -> tuple[bytes, ...]:
    """The first match in a binary file, followed by its groups."""
    with (
        suppress(OSError, ValueError),
        library.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
    ):
        if match := re.search(pattern, data):
            return (match[0], *match.groups())
    return ()
