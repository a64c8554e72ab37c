"""What a wheel or a lone library holds: its compiled files, read, and its build record."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rocmbuild.binary import Kernel, Library, Malformed, bundle, elf, map_file, read_library
from rocmbuild.binary.library import Unit, read_units
from rocmbuild.errors import refusal
from rocmbuild.wheel import record as records
from rocmbuild.wheel.archive import Files, dist_info, read_wheel
from rocmbuild.wheel.record import Record

_ELF_64 = elf.MAGIC + b"\2\1"
_METADATA = re.compile(rf"[^/]+\.dist-info/(?:WHEEL|METADATA|{re.escape(records.FILE_NAME)})")


@dataclass(frozen=True)
class Contents:
    name: str = ""  # of the distribution, as file names spell it; empty for a lone file
    libraries: Mapping[str, Library] = field(default_factory=dict)  # by their paths in the wheel
    record: Record | None = None
    loose_units: tuple[Unit, ...] = ()  # a bundle that lies in no library
    notes: tuple[str, ...] = ()

    @property
    def units(self) -> list[Unit]:
        return [*self.loose_units, *(unit for library in self.libraries.values() for unit in library.units)]

    @property
    def targets(self) -> list[str]:
        return sorted({code.target for unit in self.units for code in unit}, key=lambda name: (len(name), name))

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for unit in self.units for code in unit for kernel in code.kernels]


def open_contents(path: Path) -> Contents:
    """Read anyone's wheel, library, code object or bundle."""
    if not path.is_file():
        what = f"{path} is not a file" if path.exists() else f"{path} does not exist"
        raise refusal(what, "name a wheel or a shared library")
    try:
        data = map_file(path)
        if data[:4] == elf.MAGIC:
            return Contents(libraries={path.name: read_library(data)})
        if data[:4] in (bundle.MAGIC[:4], bundle.COMPRESSED_MAGIC):
            return Contents(loose_units=read_units(data))
        if bytes(data[:2]) != b"PK":
            raise Malformed("it is neither a wheel nor a shared library" if data else "it is empty")
        return _read_contents(read_wheel(path, _is_wanted))
    except Malformed as error:
        raise refusal(f"cannot read {path}: {error}", "check that it is the right file, or fetch it again") from None


def read_libraries(files: Files, skip_damaged: bool = False) -> dict[str, Library]:
    libraries = {}
    for name, file in files.items():
        try:
            if file.data[:6] == _ELF_64:
                libraries[name] = read_library(file.data)
        except Malformed as error:
            if not skip_damaged:
                raise Malformed(f"in {name}, {error}") from None
    return libraries


def _is_wanted(name: str, start: bytes) -> bool:
    return start == elf.MAGIC or bool(_METADATA.fullmatch(name))


def _read_contents(files: Files) -> Contents:
    folder = dist_info(files)
    record, notes = None, []
    if stored := files.get(f"{folder}/{records.FILE_NAME}"):
        try:
            record = records.parse(bytes(stored.data))
        except records.NewerFormat as newer:
            notes.append(f"{newer}, so only the binaries were read")
    return Contents(folder.partition("-")[0], read_libraries(files), record, notes=tuple(notes))
