"""What a project asks to have built. A TOML table and a `setup.py` both give these records."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DEVICE_SUFFIXES = frozenset({".cu", ".hip"})
HOST_SUFFIXES = frozenset({".c", ".C", ".c++", ".cc", ".cpp", ".cxx"})
HEADER_SUFFIXES = frozenset({".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tpp"})


@dataclass(frozen=True)
class Extension:
    """One shared library. Paths are absolute, and lie in the staged copy if they are inside the project."""

    name: str
    sources: tuple[Path, ...]
    torch: bool = False
    kind: Literal["python", "library"] = "python"
    include_dirs: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    device_flags: tuple[str, ...] = ()
    host_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()  # also objects and archives to link in
    libraries: tuple[str, ...] = ()
    library_dirs: tuple[Path, ...] = ()
    supported_targets: tuple[str, ...] = ()
    warp_size: int | None = None
    no_translate: frozenset[Path] = frozenset()
    optional: bool = False
    limited_api: bool = False
    advice: str = ""  # added to the fix when a target is not supported
    cuda_api: bool = False  # a CUDAExtension: it links the GPU runtime even with no device code
    file_name: str = ""  # the library's file name, where a setup.py chose it
    from_table: bool = False  # declared in pyproject.toml, and so not bound to do as setuptools does
    system_dirs: tuple[Path, ...] = ()  # the headers of Python packages, searched after torch's
    kernel_sources: frozenset[Path] = frozenset()  # C++ files that are compiled as a .hip file is

    def is_device_source(self, source: Path) -> bool:
        return source.suffix in DEVICE_SUFFIXES or source in self.kernel_sources

    @property
    def has_device_code(self) -> bool:
        return bool(self.kernel_sources) or any(source.suffix in DEVICE_SUFFIXES for source in self.sources)


@dataclass(frozen=True)
class Project:
    name: str
    version: str
    extensions: tuple[Extension, ...]
    base_wheel: Path  # made by setuptools: the metadata, Python files and data, and nothing native
