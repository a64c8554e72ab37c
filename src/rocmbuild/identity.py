"""A project's name and version, as far as they can be told before any of its code runs."""

from __future__ import annotations

import ast
import configparser
import email
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from rocmbuild.files import read_toml


@dataclass(frozen=True)
class Identity:
    name: str
    version: Version | None
    repository: str = ""  # known for an sdist that names one

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


def identify(root: Path) -> Identity:
    claims = list(_claims(root))
    name = next((name for name, _ in claims if isinstance(name, str) and name), root.name)
    versions = [version for _, version in claims] + list(_package_versions(root, name))
    repository = re.search(
        r"(?m)^(?:Home-page:|Project-URL: [^,\n]*,) *(https://(?:github|gitlab)\.com/[\w.-]+/[\w.-]+)",
        _text_of(root / "PKG-INFO"),
    )
    return Identity(name, next(filter(None, map(_version, versions)), None), repository[1] if repository else "")


def version_in_file(file: Path) -> Version | None:
    """The version, if the file holds that and no more."""
    return _version(_text_of(file))


def setup_arguments(root: Path) -> dict[str, Any]:
    """The keyword arguments of `setup()` that are literals, or names that the file binds once to a literal."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse((root / "setup.py").read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return {}
    bound: dict[str, list[ast.expr]] = {}
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            bound.setdefault(node.targets[0].id, []).append(node.value)
    arguments = {}
    for call in nodes:
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "setup":
            for keyword in call.keywords:
                values = bound.get(keyword.value.id, []) if isinstance(keyword.value, ast.Name) else [keyword.value]
                with suppress(ValueError, TypeError):
                    (value,) = values
                    arguments[keyword.arg or ""] = ast.literal_eval(value)
    return arguments


def _claims(root: Path) -> Iterator[tuple[object, object]]:
    """The name and the version that each of the project's files gives, from the most trusted."""
    metadata = email.message_from_string(_text_of(root / "PKG-INFO"))
    yield metadata["Name"], metadata["Version"]
    pyproject = root / "pyproject.toml"
    if pyproject.is_file() and isinstance(table := read_toml(pyproject).get("project"), dict):
        yield table.get("name"), table.get("version")
    config = configparser.ConfigParser(interpolation=None)
    with suppress(configparser.Error):
        config.read_string(_text_of(root / "setup.cfg"))
        yield config.get("metadata", "name"), config.get("metadata", "version", fallback=None)
    arguments = setup_arguments(root)
    yield arguments.get("name"), arguments.get("version")


def _package_versions(root: Path, name: str) -> Iterator[str]:
    package = re.sub(r"\W", "_", name.lower())
    for folder in (root / package, root / "src" / package):
        yield from re.findall(r"""(?m)^__version__\s*=\s*['"]([^'"]+)""", _text_of(folder / "__init__.py"))


def _version(text: object) -> Version | None:
    try:
        return Version(text) if isinstance(text, str) else None
    except InvalidVersion:
        return None


def _text_of(file: Path) -> str:
    with suppress(OSError):
        return file.read_text("utf-8-sig", errors="replace")
    return ""
