"""Keeps paths such as `../include` working in the staged copy, with links to what lies around the project."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from rocmbuild import stage
from rocmbuild.directives import directives, read_source
from rocmbuild.project.model import DEVICE_SUFFIXES, HEADER_SUFFIXES, HOST_SUFFIXES

_SUFFIXES = tuple(DEVICE_SUFFIXES | HEADER_SUFFIXES | HOST_SUFFIXES)


def top_of(root: Path) -> Path:
    """The highest folder in the project's reach: the top of its git checkout, or else as high as its includes go."""
    if checkout := next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None):
        return checkout
    return root if (root / "PKG-INFO").exists() else _highest_included(root)  # an sdist has all that it needs


def link(top: Path, root: Path, staged_top: Path) -> None:
    """Put a link in `staged_top` for each thing under `top` that is not on the way down to `root`."""
    for inner in (root, *root.parents)[: len(root.relative_to(top).parts)]:
        staged = staged_top / inner.parent.relative_to(top)
        with suppress(OSError):
            for neighbour in inner.parent.iterdir():
                if neighbour.name not in (inner.name, ".git") and not (staged / neighbour.name).is_symlink():
                    (staged / neighbour.name).symlink_to(neighbour)


def _highest_included(root: Path) -> Path:
    top, queue = root, list(stage.files_ending_in(root, _SUFFIXES))
    seen = set(queue)
    for file in queue:
        if '"../' not in (text := read_source(file)):
            continue
        for name, quoted in filter(None, (each.included for each in directives(text))):
            header = os.path.normpath(f"{file}/../{name}")
            if quoted and name.startswith("../") and os.path.isfile(header):  # noqa: PTH113 (Path may raise)
                passed = os.path.normpath(f"{file}/.." + "/.." * name.split("/").count(".."))
                top = Path(os.path.commonpath([top, passed]))
                queue += {header} - seen
                seen.add(header)
    return top
