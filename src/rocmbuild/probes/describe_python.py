"""Describe the running interpreter. Other interpreters run this file too, so it uses the standard library alone."""

from __future__ import annotations

import importlib.util
import json
import sys
import sysconfig
from pathlib import Path
from typing import Any

MARK = "rocmbuild-python:"  # start-up hooks may print too


def _package(name: str, file: str) -> str | None:
    """The folder of a top-level package that has this file. Nothing is imported."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    folders = (spec and spec.submodule_search_locations) or []
    return next((str(Path(folder).absolute()) for folder in folders if Path(folder, file).is_file()), None)


def describe() -> dict[str, Any]:
    return {
        "abi": sysconfig.get_config_var("SOABI"),
        "include": [sysconfig.get_path("include"), sysconfig.get_path("platinclude")],
        "path": [entry for entry in sys.path if entry],
        "standard": [sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED")],
        "torch": _package("torch", "version.py"),
        "hip": bool(_package("hip", "__init__.py")),
    }


if __name__ == "__main__":
    print("\n" + MARK + json.dumps(describe()))
