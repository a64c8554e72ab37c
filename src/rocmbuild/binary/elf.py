"""A reader for 64-bit little-endian ELF: host libraries and AMD code objects alike.

Every build is audited against torch's libraries, which have symbols by the ten thousand. So tables are unpacked
whole with `struct`, where a general library would take seconds to parse them entry by entry.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from rocmbuild.binary.bounds import MIB, Malformed, take, unpack

MAGIC = b"\x7fELF"
ET_DYN = 3
EM_AMDGPU = 224
PT_LOAD, PT_NOTE = 1, 4
SHT_SYMTAB, SHT_RELA, SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 2, 4, 6, 7, 8, 11
STB_LOCAL, STB_GLOBAL = 0, 1
SYMBOL_LAYOUT = "<IBBHQQ"
_LARGEST_TABLE = 128 * MIB  # five million symbols
_END_OF_STRING = re.compile(rb"\0")


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


class Symbol(NamedTuple):
    name: str
    value: int
    size: int
    binding: int
    type: int
    section: int  # 0 for a symbol that another file must define


class Relocation(NamedTuple):
    offset: int
    type: int
    symbol: int  # an index into `symbols()`
    addend: int


class Note(NamedTuple):
    owner: bytes
    type: int
    content: memoryview


class Strings:
    """A string table."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._budget = 16 * len(data) + MIB  # names may overlap, so a small table could stand for gigabytes

    def __getitem__(self, offset: int) -> str:
        if not (offset < len(self._data) and (end := _END_OF_STRING.search(self._data, offset))):
            raise Malformed("a name lies outside its string table")
        self._budget -= end.start() - offset
        if self._budget < 0:
            raise Malformed("a string table is oversized: its names overlap many times")
        return str(self._data[offset : end.start()], "utf-8", "replace")


class Elf:
    """One ELF file. Making it checks that the whole file is there; the rest is read when it is asked for."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = data = memoryview(data)
        if data[:4] != MAGIC:
            raise Malformed("it is not an ELF file")
        ident, self.type, self.machine, segments_at, sections_at, self.flags, segments, sections, self._names = unpack(
            "<16sHH12xQQI4xH2xHH", data, 0, "the ELF header"
        )
        if ident[4:6] != b"\2\1":
            raise Malformed("it is not a 64-bit little-endian ELF file")
        self.abi_version: int = ident[8]
        if sections_at and not sections:  # too many for the header's field, so the first section holds the count
            sections, self._names = unpack("<32xQI", data, sections_at, "the section table")
        section_table = take(data, sections_at, 64 * sections, "the section table")
        segment_table = take(data, segments_at, 56 * segments, "the segment table")
        self.sections = [Section(*row) for row in struct.iter_unpack("<IIQQQQIIQQ", section_table)]
        self.segments = [Segment(*row) for row in struct.iter_unpack("<IIQQQQQQ", segment_table)]
        for segment in self.segments:
            self.segment_data(segment)

    def segment_data(self, segment: Segment) -> memoryview:
        return take(self.data, segment.offset if segment.file_size else 0, segment.file_size, "a segment")

    def section_data(self, section: Section) -> memoryview:
        if section.type == SHT_NOBITS:
            return memoryview(b"")
        return take(self.data, section.offset, section.size, "a section")

    def section(self, name: str) -> Section | None:
        return self._sections_by_name.get(name)

    def section_of_type(self, kind: int) -> Section | None:
        return next((section for section in self.sections if section.type == kind), None)

    def strings(self, index: int) -> Strings:
        """The string table in the section of this index, which is another section's `link`."""
        if index >= len(self.sections):
            raise Malformed(f"it refers to section {index}, of {len(self.sections)}")
        return Strings(self.section_data(self.sections[index]))

    def rows(self, section: Section, layout: str) -> Iterator[tuple[Any, ...]]:
        data = self.section_data(section)
        if len(data) > _LARGEST_TABLE:
            raise Malformed(f"a table is oversized: it takes {len(data):,} bytes")
        if len(data) % struct.calcsize(layout):
            raise Malformed("a table ends in the middle of an entry")
        return struct.iter_unpack(layout, data)

    def symbols(self, table: int = SHT_DYNSYM) -> list[Symbol]:
        """The dynamic symbols, or with SHT_SYMTAB all of them, in the order of their table."""
        if (section := self.section_of_type(table)) is None:
            return []
        names = self.strings(section.link)
        return [
            Symbol(names[name], value, size, info >> 4, info & 15, index)
            for name, info, _, index, value, size in self.rows(section, SYMBOL_LAYOUT)
        ]

    def relocations(self) -> list[Relocation]:
        tables = (section for section in self.sections if section.type == SHT_RELA)
        return [Relocation(*row) for table in tables for row in self.rows(table, "<QIIq")]

    def notes(self) -> Iterator[Note]:
        """Every note of every note segment, or of the note sections in a file that has no such segment."""
        areas = [self.segment_data(segment) for segment in self.segments if segment.type == PT_NOTE]
        areas = areas or [self.section_data(section) for section in self.sections if section.type == SHT_NOTE]
        if sum(map(len, areas)) > len(self.data):
            raise Malformed("its notes overlap")
        for area in areas:
            offset = 0
            while offset + 12 <= len(area):
                owner_size, size, kind = unpack("<III", area, offset, "a note")
                start = offset + 12 + _padded(owner_size)
                owner = bytes(take(area, offset + 12, owner_size, "a note")).rstrip(b"\0")
                yield Note(owner, kind, take(area, start, size, "a note"))
                offset = start + _padded(size)

    @cached_property
    def _sections_by_name(self) -> dict[str, Section]:
        if not self.sections:
            return {}
        names = self.strings(self._names)
        return {names[section.name]: section for section in self.sections}


def _padded(size: int) -> int:
    return (size + 3) & ~3
