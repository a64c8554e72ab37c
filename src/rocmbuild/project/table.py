"""Reads `[tool.rocmbuild]` and its extension tables, and names whatever is wrong in them."""

from __future__ import annotations

import glob
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocmbuild.errors import Findings, nearest, refusal
from rocmbuild.files import read_toml
from rocmbuild.project.model import DEVICE_SUFFIXES, HEADER_SUFFIXES, HOST_SUFFIXES, Extension
from rocmbuild.project.paths import locate, locate_in_flag
from rocmbuild.settings import DECLARATIONS, refuse_unknown_keys

if TYPE_CHECKING:
    from rocmbuild.workspace import Workspace


@dataclass(frozen=True)
class Key:
    """One key of an extension table. The checks, the schema and the reference page all come from these."""

    type: type
    meaning: str
    default: Any = None  # None for a key that is required, or has no value unless it is given
    required: bool = False
    choices: tuple[Any, ...] = ()


KEYS = {
    "name": Key(str, "The import name, such as `demo._C`", required=True),
    "sources": Key(list, "Files or globs. `.cu` is translated, `.hip` is taken as it is", required=True),
    "torch": Key(bool, "Use torch's headers, flags and libraries", False),
    "kind": Key(str, "`library` is a plain shared library, for ctypes", "python", choices=("python", "library")),
    "include-dirs": Key(list, "Folders to search for headers", []),
    "defines": Key(list, "`NAME` or `NAME=VALUE`, for every source", []),
    "device-flags": Key(
        list, "Options for `.cu` and `.hip` files, in hipcc's or nvcc's spelling. `-x hip` adds C++ files", []
    ),
    "host-flags": Key(list, "Options for C and C++ files", []),
    "link-flags": Key(list, "Options for the linker", []),
    "libraries": Key(
        list, "Libraries to link, such as `hipblas`, or `core` for the project's own library `demo.core`", []
    ),
    "library-dirs": Key(list, "Folders to search for libraries", []),
    "supported-targets": Key(list, "The processors or families that the code can run on; empty means any", []),
    "warp-size": Key(int, "The one wave size that the code needs; other targets are refused", choices=(32, 64)),
    "no-translate": Key(list, "Globs of `.cu` files and headers to take as they are", []),
    "optional": Key(bool, "Where it cannot be built, leave it out and say so", False),
}
_TYPE_NAMES = {str: "a string", list: "a list of strings", bool: "true or false", int: "a whole number"}


def read_table(root: Path) -> Mapping[str, Any]:
    """The project's `[tool.rocmbuild]`, empty if it has none."""
    path = root / "pyproject.toml"
    if not path.is_file():
        if not (root / "setup.py").is_file() and not (root / "setup.cfg").is_file():
            raise refusal(f"{root} has no pyproject.toml and no setup.py", "name the folder at the top of a project")
        return {}
    document = read_toml(path)
    if "rocmbuild" in document:
        raise refusal(f"unknown table [rocmbuild] in {path}", "write `tool.rocmbuild` for `rocmbuild` in its heading")
    if isinstance(document.get("tools"), dict) and "rocmbuild" in document["tools"]:
        raise refusal(f"unknown table [tools.rocmbuild] in {path}", "did you mean [tool.rocmbuild]?")
    tools = document.get("tool", {})
    table = tools.get("rocmbuild", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise refusal(f"`tool.rocmbuild` in {path} is not a table", "write [tool.rocmbuild], with single brackets")
    for name in tools:
        if name != "rocmbuild" and re.sub(r"[-_]", "", name.lower()) == "rocmbuild":
            raise refusal(f"unknown table [tool.{name}] in {path}", "did you mean [tool.rocmbuild]?")
    if misplaced := [key for key in table if key in KEYS]:
        what = f"`{misplaced[0]}` is in [tool.rocmbuild] of {path}, but it belongs to an extension"
        raise refusal(what, "move it under a heading [[tool.rocmbuild.extension]]")
    return table


def extension_tables(root: Path) -> list[dict[str, Any]]:
    """Each [[tool.rocmbuild.extension]], as it is written."""
    tables = read_table(root).get("extension", [])
    tables = [tables] if isinstance(tables, dict) else tables
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise refusal("`extension` in [tool.rocmbuild] is not a table", "start each with [[tool.rocmbuild.extension]]")
    return tables


def read_extensions(workspace: Workspace, findings: Findings) -> tuple[Extension, ...]:
    """The extensions that the table declares. One that is badly declared is reported and left out."""
    extensions = []
    for number, table in enumerate(extension_tables(workspace.root), 1):
        label = f"`{table['name']}`" if isinstance(table.get("name"), str) else f"number {number}"
        reader = _Reader(workspace, f"[[tool.rocmbuild.extension]] {label} of pyproject.toml", Findings())
        values = reader.values(table)
        try:
            extension = None if reader.findings.problems else reader.extension(values)
        except OSError as error:
            extension = None
            reader.findings.refuse(f"{reader.where} names {error.filename}: {error.strerror}", "correct that path")
        if extension and not reader.findings.problems:
            extensions.append(extension)
        findings.add_problems(reader.findings.problems)
        findings.add_warnings(reader.findings.warnings)
    return tuple(extensions)


@dataclass(frozen=True)
class _Reader:
    workspace: Workspace
    where: str
    findings: Findings

    def values(self, table: Mapping[str, Any]) -> dict[str, Any]:
        for setting in filter(DECLARATIONS.__contains__, table):
            self.findings.refuse(
                f"`{setting}` in {self.where} is a setting", "move it under a heading [tool.rocmbuild]"
            )
        refuse_unknown_keys([key for key in table if key not in DECLARATIONS], list(KEYS), self.where, self.findings)
        values = {}
        for name, key in KEYS.items():
            value = table.get(name, key.default)
            value = [value] if key.type is list and isinstance(value, str) else value
            if key.required and not value:
                self.findings.refuse(f"{self.where} has no `{name}`", f"add it. {key.meaning}")
            elif value is not None and not _is_valid(value, key):
                expected = " or ".join(map(repr, key.choices)) or _TYPE_NAMES[key.type]
                self.findings.refuse(f"`{name}` in {self.where} is {value!r}", f"make it {expected}")
            values[name] = value
        return values

    def extension(self, values: Mapping[str, Any]) -> Extension:
        if not all(part.isidentifier() and part.isascii() for part in values["name"].split(".")):
            self.findings.refuse(f"`name` in {self.where} is not an import name", "write it like `demo._C`")
        sources = self._sources(values["sources"])
        device_flags, as_kernels = _without_language(self._flags(values["device-flags"]))
        return Extension(
            name=values["name"],
            sources=sources,
            torch=values["torch"],
            kind=values["kind"],
            include_dirs=self._folders("include-dirs", values),
            defines=self._defines(values["defines"]),
            device_flags=device_flags,
            host_flags=self._flags(values["host-flags"]),
            link_flags=self._flags(values["link-flags"]),
            libraries=tuple(name.removeprefix("-l") for name in values["libraries"]),
            library_dirs=self._folders("library-dirs", values),
            supported_targets=tuple(values["supported-targets"]),
            warp_size=values["warp-size"],
            no_translate=frozenset(path for pattern in values["no-translate"] for path in self._untranslated(pattern)),
            optional=values["optional"],
            from_table=True,
            kernel_sources=frozenset(path for path in sources if as_kernels and path.suffix in HOST_SUFFIXES - {".c"}),
        )

    def _path(self, text: str) -> Path:
        return locate(text, self.workspace)

    def _flags(self, given: list[str]) -> tuple[str, ...]:
        return tuple(locate_in_flag(flag, self.workspace) for flag in _options(given))

    def _matches(self, pattern: str) -> list[Path]:
        if self._path(pattern).exists():  # a real name may hold brackets
            return [self._path(pattern)]
        # The original is searched, so that nothing an earlier build left in the staged copy can match.
        found = glob.glob(pattern.replace("\\", "/"), root_dir=self.workspace.root, recursive=True)  # noqa: PTH207
        return [path for path in map(self._path, sorted(found)) if path.is_file()]

    def _sources(self, patterns: list[str]) -> tuple[Path, ...]:
        sources: dict[Path, None] = {}
        for pattern in patterns:
            matches = self._matches(pattern)
            compiled = [path for path in matches if path.suffix in DEVICE_SUFFIXES | HOST_SUFFIXES]
            if not matches:
                self.findings.refuse(f"`sources` in {self.where}: no file matches {pattern!r}", self._guess(pattern))
            elif not compiled and not all(path.suffix in HEADER_SUFFIXES for path in matches):
                self.findings.refuse(
                    f"`sources` in {self.where}: {pattern!r} is not a .hip, .cu, C++ or C file",
                    "name source files, or a glob such as `csrc/*.hip`",
                )
            sources.update(dict.fromkeys(compiled))
        if not sources and not self.findings.problems:
            self.findings.refuse(f"`sources` in {self.where} names only headers", "add the files that include them")
        return tuple(sources)

    def _guess(self, pattern: str) -> str:
        folder = self._path(pattern).parent
        guess = nearest(Path(pattern).name, (path.name for path in folder.glob("*")))
        return (
            f"did you mean `{Path(pattern).with_name(guess)}`?" if guess else "paths start from pyproject.toml's folder"
        )

    def _untranslated(self, pattern: str) -> list[Path]:
        if not (matches := self._matches(pattern)):
            self.findings.warn(f"`no-translate` in {self.where}: no file matches {pattern!r}", self._guess(pattern))
        return [file for path in matches for file in (path.rglob("*") if path.is_dir() else [path])]

    def _folders(self, key: str, values: Mapping[str, Any]) -> tuple[Path, ...]:
        for text in values[key]:
            if not self._path(text).is_dir():
                self.findings.warn(f"`{key}` in {self.where}: there is no folder {text!r}", self._guess(text))
        return tuple(map(self._path, values[key]))

    def _defines(self, given: list[str]) -> tuple[str, ...]:
        defines = tuple(define.strip().removeprefix("-D") for define in given)
        for define in defines:
            if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, .]*\))?(=.*)?", define):
                self.findings.refuse(
                    f"`defines` in {self.where} has {define!r}", "write NAME or NAME=VALUE, on one line"
                )
        return defines


def _is_valid(value: object, key: Key) -> bool:
    if isinstance(value, list) and not all(isinstance(item, str) and "\0" not in item for item in value):
        return False
    return type(value) is key.type and (not key.choices or value in key.choices)


def _without_language(flags: tuple[str, ...]) -> tuple[tuple[str, ...], bool]:
    """The flags less `-x hip`, and whether it was there."""
    rest, count = re.subn(r"\0-x[\0=]?hip(?=\0|$)", "", "".join(f"\0{flag}" for flag in flags))
    return tuple(rest.split("\0")[1:]), count > 0


def _options(given: list[str]) -> tuple[str, ...]:
    """People also write several options, or an option and its value, in one string. A value with a space stays one."""
    options = []
    for text in filter(None, map(str.strip, given)):
        several = re.match(r"-[^\s=]+\s", text) and not re.match(r"-[IL]\S", text)
        try:
            words = shlex.split(text)
        except ValueError:
            words = [text]
        options += words if len(words) > 1 and (several or all(word.startswith("-") for word in words)) else [text]
    return tuple(options)
