"""A shared library as a whole: what it needs from the loader, and the device code in it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rocmbuild.binary import bundle
from rocmbuild.binary.bounds import map_file
from rocmbuild.binary.code_object import Kernel, read_code_object
from rocmbuild.binary.dynamic import Dynamic, Import, read_dynamic, read_imports
from rocmbuild.binary.elf import EM_AMDGPU, ET_DYN, MAGIC, Elf
from rocmbuild.binary.fatbin import read_fatbins

_SKIMMED_BUNDLES = 16


@dataclass(frozen=True)
class DeviceCode:
    """One source file's code for one target. CUDA code and SPIR-V are not looked into, so they list no kernels."""

    target: str
    kernels: tuple[Kernel, ...] = ()
    faults: tuple[str, ...] = ()
    opaque: bool = False


Unit = tuple[DeviceCode, ...]


@dataclass(frozen=True)
class Library:
    elf: Elf
    dynamic: Dynamic
    imports: tuple[Import, ...]
    units: tuple[Unit, ...]  # one for each source file with device code; the runtime picks a target in each

    @property
    def targets(self) -> list[str]:
        return sorted({code.target for unit in self.units for code in unit})

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for unit in self.units for code in unit for kernel in code.kernels]


def read_library(source: Path | bytes | memoryview) -> Library:
    """Read a shared library, an object file or a bare code object. Raises Malformed."""
    elf = Elf(map_file(source) if isinstance(source, Path) else source)
    return Library(elf, read_dynamic(elf), tuple(read_imports(elf)), tuple(_units(elf)))


def skim_library(elf: Elf) -> Library:
    """A library with the targets of its first few bundles and no kernels: enough to tell what it was built for."""
    found: list[list[str]] = []
    if section := elf.section(".hip_fatbin"):
        found += islice(bundle.read_targets(elf.section_data(section)), _SKIMMED_BUNDLES)
    if section := elf.section(".nv_fatbin"):
        found += read_fatbins(elf.section_data(section))
    units = tuple(tuple(DeviceCode(target, opaque=True) for target in targets) for targets in found)
    return Library(elf, read_dynamic(elf), tuple(read_imports(elf)), units)


def read_units(data: memoryview) -> tuple[Unit, ...]:
    """The device code in a file or section that is a series of bundles."""
    return tuple(tuple(_device_code(entry, found) for entry in found.entries) for found in bundle.read_bundles(data))


def _units(elf: Elf) -> Iterator[Unit]:
    if elf.machine == EM_AMDGPU and elf.type == ET_DYN:
        code = read_code_object(elf.data)
        yield (DeviceCode(code.target, code.kernels, code.faults),)
    if section := elf.section(".hip_fatbin"):
        yield from read_units(elf.section_data(section))
    if section := elf.section(".nv_fatbin"):
        for targets in read_fatbins(elf.section_data(section)):
            yield tuple(DeviceCode(target, opaque=True) for target in targets)


def _device_code(entry: bundle.Entry, found: bundle.Bundle) -> DeviceCode:
    if "spirv" in entry.target and entry.image[:4] != MAGIC:
        return DeviceCode(entry.target, opaque=True)
    code = read_code_object(entry.image, entry.target)
    faults = code.faults
    if not found.compressed and found.index_size > bundle.INDEX_LIMIT:
        faults += (f"its bundle lists {len(found.entries)} targets, which is more than the runtime reads",)
    return DeviceCode(entry.target, code.kernels, faults)
