"""Runs pip in the user's interpreter, with one of two changes. It is a script, and imports nothing of rocmbuild.

    pip_child.py PIP_FOLDER download DESTINATION PIP_ARGUMENTS...   stop once the sdist is here, before it runs
    pip_child.py PIP_FOLDER install KEPT_NAMES PIP_ARGUMENTS...     resolve as if nothing depended on the kept names

pip has no option for either, and going through pip is what keeps its indexes, proxies, certificates and logins.
If a release of pip lacks the function to replace, this fails before pip has done anything.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Callable
from typing import Any

UNKNOWN_PIP = 86
NO_PIP = 87
KEPT_MARK = "rocmbuild-kept: "


def _load_pip(folders: str) -> None:
    """An environment made by uv has no pip. It borrows one, without seeing the other packages beside it."""
    if importlib.util.find_spec("pip"):
        return
    spec = importlib.machinery.PathFinder.find_spec("pip", folders.split(os.pathsep)) if folders else None
    if not (spec and spec.loader):
        sys.exit(NO_PIP)
    sys.modules["pip"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pip"])


def _wrap(module: str, path: str, wrapper: Callable[..., Any]) -> None:
    *owners, name = path.split(".")
    try:
        owner: Any = importlib.import_module(module)
        for step in owners:
            owner = getattr(owner, step)
        original = getattr(owner, name)
    except (ImportError, AttributeError):
        sys.exit(UNKNOWN_PIP)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def _stop_at_download(destination: str) -> None:
    def keep(_: object, path: str, *args: object, **kwargs: object) -> None:
        shutil.copy(path, destination)
        sys.exit(0)

    _wrap("pip._internal.operations.prepare", "unpack_file", keep)


def _ignore_dependencies_on(kept: str) -> None:
    def without_kept(original: Callable[..., Any], provider: object, candidate: Any) -> list[Any]:
        wanted = []
        for requirement in original(provider, candidate):
            if re.fullmatch(kept, requirement.project_name):
                print(f"{KEPT_MARK}{candidate.project_name} {requirement.format_for_error()}", flush=True)
            else:
                wanted.append(requirement)
        return wanted

    _wrap("pip._internal.resolution.resolvelib.provider", "PipProvider.get_dependencies", without_kept)


def main(pip_folders: str, command: str, detail: str, *arguments: str) -> int:
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]  # noqa: PTH120
    _load_pip(pip_folders)
    pip_main = importlib.import_module("pip._internal.cli.main").main
    importlib.import_module(f"pip._internal.commands.{command}")  # pip's modules import only in its own order
    if command == "download":
        _stop_at_download(detail)
    else:
        _ignore_dependencies_on(detail)
    return int(pip_main([command, *arguments]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
