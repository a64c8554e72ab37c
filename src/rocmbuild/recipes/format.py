"""The recipe file. Users keep these, so a format once released is read for ever, and its keys keep their meaning."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rocmbuild.errors import Findings, refusal
from rocmbuild.files import read_toml
from rocmbuild.settings import refuse_unknown_keys

FORMAT = 1


def _text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("text in quotes")
    return value


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _checked(read: Callable[[str], Any], expected: str) -> Callable[[object], Any]:
    def checked(value: object) -> Any:
        try:
            return read(_text(value))
        except ValueError:
            raise ValueError(expected) from None

    return checked


def _matching(pattern: str, expected: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if not (isinstance(value, str) and re.fullmatch(pattern, value, re.DOTALL)):
            raise ValueError(expected)
        return value

    return read


def _inner_path(value: object) -> str:
    path = PurePosixPath(_text(value))
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("relative paths, without `..`")
    return str(path)


def _list_of(read: Callable[[object], Any]) -> Callable[[object], tuple[Any, ...]]:
    return lambda value: tuple(map(read, value if isinstance(value, list) else [value]))


def _table_of(read_key: Callable[[object], str]) -> Callable[[object], dict[str, str]]:
    def scalar(value: object) -> str:
        return str(int(value)) if isinstance(value, int) else _text(value)  # `X = 1` and `X = true` both give "1"

    def read(value: object) -> dict[str, str]:
        if not isinstance(value, dict):
            raise ValueError('a table, such as { NAME = "value" }')
        return {read_key(key): scalar(item) for key, item in value.items()}

    return read


_NAME = _checked(lambda name: canonicalize_name(name, validate=True), "a package's name")
_REQUIREMENTS = _list_of(_checked(lambda text: str(Requirement(text)), 'requirements, such as "einops>=0.7"'))
_RANGE = _checked(lambda text: str(SpecifierSet(text)), 'a range, such as ">=2.2,<3"')
_VARIABLES = _table_of(_matching(r"[A-Za-z_][\w.-]*", "a table whose keys are variable names"))


def _key(read: Callable[[object], Any], default: Any = ()) -> Any:
    if isinstance(default, dict):
        return field(default_factory=dict, metadata={"read": read})
    return field(default=default, metadata={"read": read})


@dataclass(frozen=True)
class Recipe:
    """One `[[recipe]]`. docs/install.md says what each key means."""

    name: str = _key(_NAME, "")
    versions: str = _key(_RANGE, "")
    version_file: str = _key(_inner_path, "")
    hip_versions: str = _key(_RANGE, "")
    when: Mapping[str, str] = _key(_VARIABLES, {})
    refuse: str = _key(_text, "")
    advice: str = _key(_text, "")
    supported_targets: tuple[str, ...] = _key(_list_of(_text))
    needs_libraries: tuple[str, ...] = _key(_list_of(_matching(r"[\w+.-]+", 'names, such as "hipblas"')))
    needs_files: tuple[str, ...] = _key(_list_of(_inner_path))
    environment: Mapping[str, str] = _key(_VARIABLES, {})
    cmake: Mapping[str, str] = _key(_VARIABLES, {})
    defines: tuple[str, ...] = _key(_list_of(_matching(r"[A-Za-z_]\w*(?:=[^\n]*)?", "NAME or NAME=VALUE")))
    shims: Mapping[str, str] = _key(_table_of(_inner_path), {})
    no_translate: tuple[str, ...] = _key(_list_of(_inner_path))
    build_requires: tuple[str, ...] = _key(_REQUIREMENTS)
    drop_dependencies: tuple[str, ...] = _key(_list_of(_NAME))
    dependencies: tuple[str, ...] = _key(_REQUIREMENTS)
    imports: tuple[str, ...] = _key(_list_of(_matching(r"\w+(?:\.\w+)*", "module names")))
    own_backend: bool = _key(_switch, False)
    device_code: bool = _key(_switch, True)
    file: Path | None = None


_READERS = {item.name.replace("_", "-"): item.metadata["read"] for item in fields(Recipe) if item.metadata}


def read_recipes(file: Path) -> list[Recipe]:
    document = read_toml(file)
    version = document.get("format")
    if type(version) is int and version > FORMAT:
        raise refusal(f"{file} is in recipe format {version}, and this rocmbuild reads {FORMAT}", "upgrade rocmbuild")
    if type(version) is not int or version < 1:
        raise refusal(f"{file} does not say which recipe format it is in", f"begin it with `format = {FORMAT}`")
    findings = Findings()
    refuse_unknown_keys(document, ["format", "recipe"], str(file), findings)
    tables = document.get("recipe", [])
    tables = tables if isinstance(tables, list) else [tables]
    recipes = [_recipe(table, f"recipe {number} of {file}", file, findings) for number, table in enumerate(tables, 1)]
    findings.raise_problems()
    return recipes


def _recipe(table: object, where: str, file: Path, findings: Findings) -> Recipe:
    if not isinstance(table, dict) or "name" not in table:
        findings.refuse(f"{where} has no name", 'begin it with [[recipe]] and name = "the-package"')
        return Recipe()
    refuse_unknown_keys(table, list(_READERS), where, findings)
    values = {}
    for key in filter(_READERS.__contains__, table):
        try:
            values[key.replace("-", "_")] = _READERS[key](table[key])
        except ValueError as expected:
            findings.refuse(f"`{key}` in {where} is {table[key]!r}, but it must be {expected}", f"correct `{key}`")
    return Recipe(**values, file=file)
