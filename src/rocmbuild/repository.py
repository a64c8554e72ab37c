"""Lets the staged copy see the project's git history and neighbours, with no way for git to write to either."""

from __future__ import annotations

import configparser
import json
import shutil
from contextlib import suppress
from pathlib import Path

from rocmbuild.files import write_if_changed

_SHARED_BY_WORKTREES = ("packed-refs", "shallow", "refs", "reftable", "info")


def top_of(root: Path) -> Path | None:
    """The top of the git checkout that holds `root`."""
    return next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)


def show(top: Path, root: Path, staged_top: Path, private: Path) -> None:
    """Make `staged_top` look like the checkout at `top`, in which the project is at `root`."""
    _link_neighbours(top, root, staged_top)
    shutil.rmtree(private, ignore_errors=True)
    (staged_top / ".git").unlink(missing_ok=True)
    with suppress(OSError):  # a repository that cannot be read is as good as none
        # Links in place of folders would look like changes, so a project with neighbours is compared in the original.
        _borrow(top, private, staged_top if top == root else top)
        write_if_changed(staged_top / ".git", f"gitdir: {private}\n")


def _link_neighbours(top: Path, root: Path, staged_top: Path) -> None:
    """Keep paths such as `../include` working for a project that is one folder of a repository."""
    for inner in (root, *root.parents)[: len(root.relative_to(top).parts)]:
        staged = staged_top / inner.parent.relative_to(top)
        with suppress(OSError):
            for neighbour in inner.parent.iterdir():
                if neighbour.name not in (inner.name, ".git") and not (staged / neighbour.name).is_symlink():
                    (staged / neighbour.name).symlink_to(neighbour)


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
