"""Finds every file of the project that an extension's sources include, directly or not."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocmbuild.directives import Directive, decode, directives
from rocmbuild.project.model import HEADER_SUFFIXES, Extension

_INCLUDABLE = HEADER_SUFFIXES | {".cu", ".def"}
_PATH_OPTION = re.compile(r"(-I|-isystem|-iquote|-idirafter|-include$)(.*)", re.DOTALL)


@dataclass(frozen=True)
class File:
    path: Path
    content: bytes = field(compare=False, repr=False)
    local_includes: tuple[str, ...] = field(compare=False)  # the included names that are the project's own files
    translated: bool = field(compare=False)

    @property
    def text(self) -> str:
        """Latin-1 carries any bytes there and back, so the file's encoding and line ends do not matter."""
        return self.content.decode("latin-1")


def path_options(flags: Sequence[str], base: Path) -> Iterator[tuple[tuple[str, ...], str, Path | None]]:
    """Group flags as (words, option, path). The path is None unless the option names headers."""
    remaining = iter(flags)
    for flag in remaining:
        if match := _PATH_OPTION.fullmatch(flag):
            words = (flag,) if match[2] else (flag, next(remaining, ""))
            yield words, match[1], _normal(base / (match[2] or words[-1]))
        else:
            yield (flag,), flag, None


def reach(extension: Extension, stage: Path, system_folders: Sequence[Path]) -> list[File]:
    """The sources and their headers. A header is translated unless it is excluded, or only excluded files reach it."""
    options = [(option, path) for _, option, path in path_options(extension.device_flags + extension.host_flags, stage)]
    folders = [*extension.include_dirs, *(path for option, path in options if path and option != "-include")]
    finder = _Finder(folders, stage, system_folders)
    forced = [path for option, path in options if option == "-include" and path and path.is_file()]

    files: dict[Path, File] = {}
    wanted = any(source not in extension.no_translate for source in extension.sources)
    pending = [(path, wanted) for path in reversed([*extension.sources, *forced])]
    seen = set()
    while pending:
        path, wanted = pending.pop()
        wanted = wanted and path not in extension.no_translate
        if (path, True) in seen or (path, wanted) in seen:
            continue
        seen.add((path, wanted))
        content = path.read_bytes()
        found = directives(decode(content))
        includes = dict(finder.includes(path, found))
        as_it_is = path.suffix == ".hip" and not extension.cuda_api
        files[path] = File(path, content, tuple(includes), wanted and not as_it_is)
        pending += [(header, wanted) for header in (*includes.values(), *finder.computed_includes(path, found))]
    return list(files.values())


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


@dataclass
class _Finder:
    """Resolves includes in the compiler's order, and leaves out the headers of the system, ROCm and torch."""

    folders: list[Path]
    stage: Path
    system_folders: Sequence[Path]
    _found: dict[tuple[Path | None, str], Path | None] = field(default_factory=dict)
    _listed: set[Path] = field(default_factory=set)

    def includes(self, path: Path, found: list[Directive]) -> Iterator[tuple[str, Path]]:
        """Conditions are not evaluated: a header reached needlessly costs a copy, and one missed breaks a build."""
        for name, quoted in filter(None, (header for each in found for header in (each.included, *each.tested))):
            key = (path.parent if quoted else None, name)
            if key not in self._found:
                self._found[key] = self._find(*key)
            if header := self._found[key]:
                yield os.fsencode(name).decode("latin-1"), header

    def computed_includes(self, path: Path, found: list[Directive]) -> Iterator[Path]:
        """`#include MACRO` may name any header that the compiler can find, so all of them count as reached."""
        if any(each.name == "include" and not each.included for each in found):
            for folder in sorted({path.parent, *self.folders} - self._listed):
                self._listed.add(folder)
                if folder.is_relative_to(self.stage):
                    headers = sorted(file for file in folder.rglob("*") if file.suffix in _INCLUDABLE)
                    yield from filter(Path.is_file, headers)

    def _find(self, beside: Path | None, name: str) -> Path | None:
        if name.startswith("cub/"):
            return None  # a vendored CUB cannot run on AMD GPUs: hipCUB takes its place
        for folder in [beside, *self.folders] if beside else self.folders:
            if os.path.isfile(path := _normal(folder / name)):  # noqa: PTH113 (Path raises on a name that is too long)
                foreign = not path.is_relative_to(self.stage) and any(map(path.is_relative_to, self.system_folders))
                return None if foreign else path
        return None
