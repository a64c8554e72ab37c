"""What the dynamic loader reads in a shared library: its names, its run paths, and the symbols it needs and gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat, takewhile
from typing import NamedTuple

from rocmbuild.binary.bounds import Malformed, unpack
from rocmbuild.binary.elf import SHT_DYNAMIC, SHT_DYNSYM, STB_GLOBAL, STB_LOCAL, SYMBOL_LAYOUT, Elf

_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 14, 15, 29
_SHT_VERDEF, _SHT_VERNEED, _SHT_VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
_MOST_VERSIONS = 0x7FFF  # a symbol's version index has 15 bits


class Import(NamedTuple):
    """A symbol without which the library cannot load. A versioned one also says which library had it at link time."""

    name: str
    library: str = ""
    version: str = ""


@dataclass(frozen=True)
class Dynamic:
    soname: str | None
    needed: tuple[str, ...]
    run_paths: tuple[str, ...]
    needed_versions: Mapping[str, tuple[str, ...]]  # by library: {"libc.so.6": ("GLIBC_2.34",)}


def read_dynamic(elf: Elf) -> Dynamic:
    values: dict[int, list[str]] = {tag: [] for tag in (_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH)}
    if section := elf.section_of_type(SHT_DYNAMIC):
        strings = elf.strings(section.link)
        for tag, value in takewhile(lambda row: row[0], elf.rows(section, "<qQ")):
            if tag in values:
                values[tag].append(strings[value])
    versions: dict[str, list[str]] = {}
    for _, library, version in _needed_versions(elf):
        versions.setdefault(library, []).append(version)
    return Dynamic(
        soname=next(iter(values[_DT_SONAME]), None),
        needed=tuple(values[_DT_NEEDED]),
        run_paths=tuple(path for text in values[_DT_RUNPATH] + values[_DT_RPATH] if text for path in text.split(":")),
        needed_versions={library: tuple(names) for library, names in versions.items()},
    )


def read_imports(elf: Elf) -> list[Import]:
    """The undefined symbols, less the weak ones, which may stay so."""
    versions = {index: (library, version) for index, library, version in _needed_versions(elf)}
    table = elf.section_of_type(_SHT_VERSYM)
    indices = (row[0] & _MOST_VERSIONS for row in elf.rows(table, "<H")) if table else repeat(0)
    return [
        Import(symbol.name, *versions.get(index, ()))
        for symbol, index in zip(elf.symbols(), indices, strict=False)
        if symbol.section == 0 and symbol.binding == STB_GLOBAL and symbol.name
    ]


def read_exports(elf: Elf) -> set[str]:
    if (section := elf.section_of_type(SHT_DYNSYM)) is None:
        return set()
    names = elf.strings(section.link)
    return {names[row[0]] for row in elf.rows(section, SYMBOL_LAYOUT) if row[3] and row[1] >> 4 != STB_LOCAL}


def read_defined_versions(elf: Elf) -> set[str]:
    """The symbol versions that a library offers."""
    if (section := elf.section_of_type(_SHT_VERDEF)) is None:
        return set()
    data, strings = elf.section_data(section), elf.strings(section.link)
    found, offset = set(), 0
    for _ in range(min(section.info, _MOST_VERSIONS)):
        name_at, step = unpack("<12xII", data, offset, "a version definition")
        found.add(strings[unpack("<I", data, offset + name_at, "a version definition")[0]])
        offset += step
    return found


def _needed_versions(elf: Elf) -> Iterator[tuple[int, str, str]]:
    """The index, library and name of each symbol version that is needed."""
    if (section := elf.section_of_type(_SHT_VERNEED)) is None:
        return
    data, strings = elf.section_data(section), elf.strings(section.link)
    offset, room = 0, len(data) // 16
    for _ in range(section.info):
        count, library, first, step = unpack("<2xHIII", data, offset, "a needed version")
        if (room := room - 1 - count) < 0:
            raise Malformed("it lists more needed versions than their table holds")
        entry = offset + first
        for _ in range(count):
            index, name, following = unpack("<6xHII", data, entry, "a needed version")
            yield index & _MOST_VERSIONS, strings[library], strings[name]
            entry += following
        offset += step
