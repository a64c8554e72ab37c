"""What the dynamic loader reads in a shared library: its names, its run paths, and the symbols it needs and gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import repeat, takewhile
from typing import NamedTuple

from rocmbuild.binary.bounds import Malformed, unpack
from rocmbuild.binary.elf import SHT_DYNAMIC, SHT_DYNSYM, STB_GLOBAL, STB_LOCAL, SYMBOL_LAYOUT, Elf, Strings

_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 14, 15, 29
_SHT_GNU_HASH, _SHT_VERDEF, _SHT_VERNEED, _SHT_VERSYM = 0x6FFFFFF6, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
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
    if (symbols := elf.section_of_type(SHT_DYNSYM)) is None:
        return []
    versions = {index: (library, version) for index, library, version in _needed_versions(elf)}
    table = elf.section_of_type(_SHT_VERSYM)
    indices = (row[0] & _MOST_VERSIONS for row in elf.rows(table, "<H")) if table else repeat(0)
    names = elf.strings(symbols.link)
    return [
        Import(names[name], *versions.get(index, ()))
        for (name, info, _, section, _, _), index in zip(elf.rows(symbols, SYMBOL_LAYOUT), indices, strict=False)
        if name and not section and info >> 4 == STB_GLOBAL
    ]


class Exports:
    """The symbols that a library defines. As in the loader, each is looked up by its hash, and none is listed."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        table, symbols = elf.section_of_type(_SHT_GNU_HASH), elf.section_of_type(SHT_DYNSYM)
        self._table = elf.section_data(table) if table and symbols else None
        self._symbols = elf.section_data(symbols) if symbols else memoryview(b"")
        self._names = elf.strings(symbols.link) if symbols else Strings(memoryview(b""))

    def __contains__(self, name: str) -> bool:
        if self._table is None:
            return name in self._all
        buckets, first, bloom_words = unpack("<III", self._table, 0, "the hash table")
        if not buckets:
            return False
        wanted, start = _gnu_hash(name), 16 + 8 * bloom_words
        (index,) = unpack("<I", self._table, start + 4 * (wanted % buckets), "the hash table")
        while index >= max(first, 1):
            (hashed,) = unpack("<I", self._table, start + 4 * (buckets + index - first), "the hash table")
            if hashed | 1 == wanted | 1:
                name_at, _, _, section, _, _ = unpack(SYMBOL_LAYOUT, self._symbols, 24 * index, "the symbol table")
                if section and self._names[name_at] == name:
                    return True
            index = 0 if hashed & 1 else index + 1  # the low bit ends a chain
        return False

    @cached_property
    def _all(self) -> set[str]:
        return {symbol.name for symbol in self._elf.symbols() if symbol.section and symbol.binding != STB_LOCAL}


@lru_cache(maxsize=4096)
def _gnu_hash(name: str) -> int:
    return reduce(lambda value, byte: (value * 33 + byte) & 0xFFFFFFFF, name.encode(), 5381)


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
