"""The import hook of an editable install: Python files come from the project, and built ones from beside this file.

rocmbuild copies this file into the wheel and appends the project's layout. It runs whenever Python starts, so it
imports next to nothing.
"""

# Importing pathlib would slow every start of Python.
# ruff: noqa: PTH100, PTH113, PTH118, PTH119, PTH120
from __future__ import annotations

import os
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

SITE = os.path.dirname(os.path.abspath(__file__))


class Finder:
    """`installed` names the modules in the wheel, `sources` has files of the project, and `namespaces` its folders."""

    def __init__(self, installed: list[str], sources: dict[str, str], namespaces: dict[str, list[str]]) -> None:
        self._installed, self._sources, self._namespaces = set(installed), sources, namespaces

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name in self._installed:
            return PathFinder.find_spec(name, [os.path.join(SITE, *name.split(".")[:-1])])
        if name in self._sources and os.path.isfile(file := self._sources[name]):
            spec = ModuleSpec(name, SourceFileLoader(name, file), origin=file)
            spec.has_location = True
            if os.path.basename(file) == "__init__.py":
                spec.submodule_search_locations = [os.path.dirname(file)]
            return spec
        if name in self._namespaces:  # other distributions may have parts of it too
            spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
            if spec.submodule_search_locations is not None:
                folders = [*self._namespaces[name], *spec.submodule_search_locations]
                spec.submodule_search_locations = list(dict.fromkeys(folders))
            return spec
        return None
