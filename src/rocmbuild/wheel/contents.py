"""What a wheel or a lone library holds: its compiled files, read, and its build record."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rocmbuild.binary import Kernel, Library, Malformed, bundle, elf, map_file, read_library
from rocmbuild.binary.library import Unit, read_units
from rocmbuild.errors import refusal
from rocmbuild.wheel import record as records
from rocmbuild.wheel.archive import Files, dist_info, read_wheel
from rocmbuild.wheel.coverage import in_order
from rocmbuild.wheel.record import Record

_ELF_32 = elf.MAGIC + b"\1"
_LIBRARY_NAME = re.compile(r".*\.so(?:\.[0-9]+)*")
_TEXT = re.compile(rb"[\t\n -~]{4}")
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
        return in_order(code.target for unit in self.units for code in unit)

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


def read_libraries(files: Files, needed: Container[str] = ()) -> dict[str, Library]:
    """The compiled files that can be read. Those that are `needed` must be."""
    libraries = {}
    for name, file in files.items():
        try:
            if name in needed or file.data[:4] == elf.MAGIC:
                libraries[name] = read_library(file.data)
        except Malformed as error:
            if name in needed:
                raise Malformed(f"in {name}, {error}") from None
    return libraries


def _is_wanted(name: str, start: bytes) -> bool:
    return start == elf.MAGIC or _is_library(name, start) or bool(_METADATA.fullmatch(name))


def _is_library(name: str, start: bytes | memoryview) -> bool:
    """By its name, unless it is text: a linker script, or a symbolic link that was packed as its target's name."""
    return bool(_LIBRARY_NAME.fullmatch(name)) and not _TEXT.match(start) and start[:5] != _ELF_32


def _read_contents(files: Files) -> Contents:
    folder = dist_info(files)
    record, notes = None, []
    if stored := files.get(f"{folder}/{records.FILE_NAME}"):
        try:
            record = records.parse(bytes(stored.data))
        except records.NewerFormat as newer:
            notes.append(f"{newer}, so only the binaries were read")
    needed = {extension.path for extension in record.extensions} if record else set()
    needed = needed or {name for name, file in files.items() if _is_library(name, file.data)}
    return Contents(folder.partition("-")[0], read_libraries(files, needed), record, notes=tuple(notes))
