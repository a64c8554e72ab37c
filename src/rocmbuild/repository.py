"""Lets the staged copy see the project's git history, with no way for git to write to it."""

from __future__ import annotations

import configparser
import json
import shutil
from contextlib import suppress
from pathlib import Path

from rocmbuild.files import write_if_changed

_SHARED_BY_WORKTREES = ("packed-refs", "shallow", "refs", "reftable", "info")


def show(top: Path, root: Path, staged_top: Path, private: Path) -> None:
    """If `top` is a git checkout, make `staged_top` look like it to git. The project is at `root`."""
    shutil.rmtree(private, ignore_errors=True)
    (staged_top / ".git").unlink(missing_ok=True)
    with suppress(OSError):  # a repository that cannot be read is as good as none
        # Links in place of folders would look like changes, so a project with neighbours is compared in the original.
        _borrow(top, private, staged_top if top == root else top)
        write_if_changed(staged_top / ".git", f"gitdir: {private}\n")


def _borrow(top: Path, private: Path, work_tree: Path) -> None:
    """Make a repository that shares the original's objects, and has its own copy of all that git may rewrite."""
    own = top / ".git"
    if own.is_file():
        own = top / own.read_text(errors="surrogateescape").removeprefix("gitdir:").strip()
    common = own / (own / "commondir").read_text().strip() if (own / "commondir").exists() else own
    write_if_changed(private / "objects" / "info" / "alternates", f"{common / 'objects'}\n")
    for path in (*(common / name for name in _SHARED_BY_WORKTREES), own / "HEAD", *own.glob("*index*")):
        if path.is_dir():
            shutil.copytree(path, private / path.name)
        elif path.exists() and path.suffix != ".lock":
            shutil.copyfile(path, private / path.name)
    config = (common / "config").read_text(errors="surrogateescape")
    config += f"\n[core]\n\tbare = false\n\tworktree = {json.dumps(str(work_tree), ensure_ascii=False)}\n"
    # A `setup.py` often updates submodules. Those that are already there were staged as plain files.
    config += "".join(f"[{section}]\n\tupdate = none\n" for section in _submodules_to_keep(top, work_tree == top))
    write_if_changed(private / "config", config)


def _submodules_to_keep(top: Path, every: bool) -> list[str]:
    modules = configparser.RawConfigParser(strict=False)
    with suppress(OSError, UnicodeError, configparser.Error):
        modules.read_string("\n".join(line.strip() for line in (top / ".gitmodules").read_text().splitlines()))
    return [name for name in modules.sections() if every or any((top / modules[name].get("path", "")).glob("*"))]
