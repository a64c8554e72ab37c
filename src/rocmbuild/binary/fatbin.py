"""NVIDIA's fat binaries, as far as their targets. The layout is undocumented; this is what nvcc 12 and 13 write."""

from __future__ import annotations

from collections.abc import Iterator

from rocmbuild.binary.bounds import Malformed, skip_padding, take, unpack

_MAGIC = 0xBA55ED50
_PREFIXES = {1: "compute", 2: "sm"}  # by an entry's kind: PTX, machine code
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}  # by flag: for one architecture, for one family
_ENTRY_LAYOUT = "<H2xIQ12xI8xQ"
_SMALLEST_ENTRY = 48


def read_fatbins(section: memoryview) -> Iterator[list[str]]:
    """The targets of each fat binary in a `.nv_fatbin` section: `sm_90` for machine code, `compute_90` for PTX."""
    offset = 0
    while (offset := skip_padding(section, offset)) < len(section):
        magic, header, size = unpack("<I2xHQ", section, offset, "a CUDA fat binary")
        if magic != _MAGIC or header < 16:
            raise Malformed("its device code is not a CUDA fat binary")
        yield list(_targets(take(section, offset + header, size, "a CUDA fat binary")))
        offset += header + size


def _targets(entries: memoryview) -> Iterator[str]:
    offset = 0
    while offset < len(entries):
        kind, header, size, architecture, flags = unpack(_ENTRY_LAYOUT, entries, offset, "a CUDA fat binary")
        if header < _SMALLEST_ENTRY:
            raise Malformed("a CUDA fat binary has an entry with no header")
        take(entries, offset, header + size, "a CUDA fat binary")
        if kind in _PREFIXES:
            suffix = next((letter for flag, letter in _SUFFIXES.items() if flags & flag), "")
            yield f"{_PREFIXES[kind]}_{architecture}{suffix}"
        offset += header + size
