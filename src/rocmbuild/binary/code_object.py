"""AMD code objects: the kernels in one, as the HIP runtime will see them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgpack

from rocmbuild.binary.bounds import Malformed
from rocmbuild.binary.elf import EM_AMDGPU, STB_GLOBAL, Elf

_NT_AMDGPU_METADATA = 32
_FIGURES = {
    "warp_size": ".wavefront_size",
    "vgprs": ".vgpr_count",
    "agprs": ".agpr_count",
    "sgprs": ".sgpr_count",
    "vgpr_spills": ".vgpr_spill_count",
    "sgpr_spills": ".sgpr_spill_count",
    "lds_bytes": ".group_segment_fixed_size",
    "scratch_bytes": ".private_segment_fixed_size",
    "max_threads": ".max_flat_workgroup_size",
}


@dataclass(frozen=True)
class Kernel:
    name: str  # mangled
    target: str
    warp_size: int
    vgprs: int
    agprs: int
    sgprs: int
    vgpr_spills: int
    sgpr_spills: int
    lds_bytes: int
    scratch_bytes: int
    max_threads: int


@dataclass(frozen=True)
class CodeObject:
    elf: Elf
    target: str
    version: int  # of the code object format
    kernels: tuple[Kernel, ...]
    metadata: Mapping[str, Mapping[str, Any]]  # each kernel's whole record (".symbol", ".args", ...), by its name
    faults: tuple[str, ...]  # why the runtime would refuse it or miss a kernel, which it often does in silence


def read_code_object(image: bytes | memoryview, target: str = "") -> CodeObject:
    """Read a code object, with the kernels of all its metadata notes. `target` is its bundle's name for it."""
    elf = Elf(image)
    if elf.machine != EM_AMDGPU:
        raise Malformed(f"the code for {target or 'the GPU'} is not an AMD code object")
    notes = [_parse(note.content) for note in elf.notes() if note[:2] == (b"AMDGPU", _NT_AMDGPU_METADATA)]
    stated = str(notes[0].get("amdhsa.target", "")).partition("--")[2] if notes else ""
    target = target or stated
    records = [record for note in notes for record in note.get("amdhsa.kernels", [])]
    kernels = tuple(_kernel(record, target) for record in records)
    faults = [*_note_faults(notes), *_symbol_faults(elf, records)]
    if stated and stated.partition(":")[0] != target.partition(":")[0]:
        faults.append(f"it was compiled for {stated}")
    metadata = {record[".name"]: record for record in records}
    return CodeObject(elf, target, elf.abi_version + 2, kernels, metadata, tuple(faults))


def _parse(content: memoryview) -> dict[str, Any]:
    try:
        note = msgpack.unpackb(content)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise Malformed(f"a code object's metadata is damaged ({error or type(error).__name__})") from None
    if not (isinstance(note, dict) and isinstance(note.get("amdhsa.kernels", []), list)):
        raise Malformed("a code object's metadata has no list of kernels")
    return note


def _kernel(record: object, target: str) -> Kernel:
    if not (isinstance(record, dict) and all(isinstance(record.get(key), str) for key in (".name", ".symbol"))):
        raise Malformed("a code object's metadata has a kernel with no name")
    figures = {name: record.get(key, 0) for name, key in _FIGURES.items()}
    if not all(isinstance(figure, int) for figure in figures.values()):
        raise Malformed(f"the metadata of kernel {record['.name']} has a figure that is not a number")
    return Kernel(record[".name"], target, **figures)


def _note_faults(notes: list[dict[str, Any]]) -> Iterator[str]:
    """A code object linked from parts has a note for each, and the runtime drops those that it cannot merge."""
    if any(note.get("amdhsa.version") != notes[0].get("amdhsa.version") for note in notes):
        yield "its metadata notes differ in version, so the runtime drops some"
    if sum("amdhsa.printf" in note for note in notes) > 1:
        yield "several of its metadata notes have a printf table, so the runtime drops all but one"


def _symbol_faults(elf: Elf, records: list[dict[str, Any]]) -> Iterator[str]:
    symbols = elf.symbols()
    descriptors = {symbol.name for symbol in symbols if symbol.section and symbol.name.endswith(".kd")}
    described = Counter(record[".symbol"] for record in records)
    groups = {
        "it describes a kernel twice": [name for name, count in described.items() if count > 1],
        "it describes a kernel that it does not hold": described.keys() - descriptors,
        "it has no metadata for a kernel": descriptors - described.keys(),
        "it leaves a symbol undefined": [s.name for s in symbols if not s.section and s.binding == STB_GLOBAL],
    }
    for fault, names in groups.items():
        if names:
            yield f"{fault}: {min(names).removesuffix('.kd')}"
