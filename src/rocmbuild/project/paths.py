"""Finds, for a path that a table names, the one that the build should read."""

from __future__ import annotations

import os
import re
from pathlib import Path

from rocmbuild.workspace import Workspace

_ENDS_IN_PATH = re.compile(r"(-[IL]|-isystem|-Wl,.*[,=]|-Wl,|)([^-].*)")


def locate(text: str, workspace: Workspace) -> Path:
    """The staged copy where there is one, so that a header has one identity. Otherwise the original."""
    path = Path(os.path.normpath(workspace.root / text.replace("\\", "/")))
    if path.is_relative_to(workspace.root) or path in workspace.root.parents:
        for staged, original in workspace.origins.items():
            if path.is_relative_to(original):
                copy = staged / path.relative_to(original)
                # Virtual environments and other tools' build folders are not staged.
                return path if path.exists() and not copy.exists() else copy
    return path


def locate_in_flag(flag: str, workspace: Workspace) -> str:
    """Commands run in the staged copy, so a relative path to what is not staged has to become the original's."""
    match = _ENDS_IN_PATH.fullmatch(flag)
    if match and os.path.lexists(workspace.root / match[2]) and not os.path.lexists(workspace.stage / match[2]):
        return match[1] + os.path.normpath(workspace.root / match[2])
    return flag
