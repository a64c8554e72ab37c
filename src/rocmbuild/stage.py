"""Keeps a copy of the project in step with it, so that setuptools and `setup.py` never write in the user's tree.

A staged file is rewritten only when its content differs. Its time stamp is then the time of the change, whatever
the original's says, and that is what makes ninja's decisions right across checkouts and unpacked sdists.
"""

from __future__ import annotations

import filecmp
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rocmbuild.files import replacing, write_if_changed

_NEVER_STAGED = frozenset({".git", ".hg", ".svn", ".nox", ".tox", "__pycache__", "node_modules", ".eggs"})
_MARKS_OF_TOOL_FOLDERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_LINKED_FROM = 256 * 1024**2  # checkpoints and data sets are linked to, not copied

# For each staged file: the original's stamp and the copy's when they were last known to be equal.
Record = dict[str, list[int]]


class _File(NamedTuple):
    original: Path
    link: str  # what the staged path links to; empty for a real copy


def sync(root: Path, stage: Path, record_file: Path, leave_out: set[Path]) -> None:
    """Make `stage` a copy of `root`, and remove from it whatever `root` no longer has."""
    earlier = _read(record_file)
    wanted = dict(_files(root, "", leave_out, (root,)))
    if earlier is None or not stage.is_dir():
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir(parents=True)
        earlier = {}
    for name in earlier.keys() - wanted.keys():
        _remove(stage / name, stage)
    if wanted.keys() - earlier.keys():
        # If this run is cut short, the next must still know every file that may have been copied.
        write_if_changed(record_file, json.dumps({name: earlier.get(name, []) for name in wanted}))
    record = {name: _bring_up_to_date(file, stage / name, earlier.get(name)) for name, file in wanted.items()}
    write_if_changed(record_file, json.dumps(record))


def staged_names(record_file: Path) -> set[str]:
    return set(_read(record_file) or ())


def files_ending_in(root: Path, suffixes: tuple[str, ...]) -> Iterator[str]:
    """The project's own files with these endings, before anything is staged."""
    for folder, folders, names in os.walk(root):
        prefix = "" if folder == str(root) else f"{os.path.relpath(folder, root)}/"
        kept = (name for name in folders if name not in _NEVER_STAGED)
        folders[:] = [name for name in kept if not _made_by_a_tool(Path(folder, name), prefix + name)]
        yield from (f"{folder}/{name}" for name in names if name.endswith(suffixes))


def remove_leftovers(stage: Path, record_file: Path) -> None:
    """Remove what earlier builds made in the staged copy, such as `build/`, which setuptools would pack again."""
    staged = {*staged_names(record_file), ".git"}
    for folder, folders, files in os.walk(stage, topdown=False):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        for name in (*files, *links):
            if os.path.relpath(Path(folder, name), stage) not in staged:
                Path(folder, name).unlink()
        if folder != str(stage):
            with suppress(OSError):
                Path(folder).rmdir()


def _read(record_file: Path) -> Record | None:
    with suppress(OSError, ValueError):
        if isinstance(record := json.loads(record_file.read_bytes()), dict):
            return record
    return None


def _files(folder: Path, prefix: str, leave_out: set[Path], above: tuple[Path, ...]) -> Iterator[tuple[str, _File]]:
    """Each file to stage, by its name in the project. `above` holds the real folders that led here, the root first."""
    try:
        entries = list(os.scandir(folder))
    except PermissionError:
        return
    for entry in entries:
        path, name = Path(entry.path), prefix + entry.name
        if entry.name in _NEVER_STAGED or path in leave_out:
            continue
        target = Path(os.path.realpath(path)) if entry.is_symlink() else None
        if target and target.is_relative_to(above[0]):
            # A link within the project stays one, so that `#pragma once` still sees one file.
            yield name, _File(path, _link_text(path, target, above[0], name))
        elif target and any(outer.is_relative_to(target) for outer in above):
            continue  # it loops
        elif entry.is_dir():
            if not _made_by_a_tool(path, name):
                yield from _files(path, name + "/", leave_out, (*above, path.resolve()))
        elif entry.is_file() and os.access(path, os.R_OK):
            yield name, _File(path, str(path) if entry.stat().st_size >= _LINKED_FROM else "")


def _link_text(link: Path, target: Path, root: Path, name: str) -> str:
    """The link's own text where that means the same in the copy, since git would see any other as a change."""
    text = os.readlink(link)  # noqa: PTH115 (Path would tidy it)
    leads_to = os.path.normpath(os.path.join(os.path.dirname(name), text))  # noqa: PTH118, PTH120
    same = not leads_to.startswith(("/", "..")) and Path(os.path.realpath(root / leads_to)) == target
    return text if same else os.path.relpath(target, (root / name).parent)


def _made_by_a_tool(folder: Path, name: str) -> bool:
    if name == "build" and any(folder.glob("bdist.*")):
        return True  # setuptools would pack whatever an earlier build left there
    if os.path.lexists(folder / "CMakeCache.txt"):
        return not os.path.lexists(folder / "CMakeLists.txt")
    return any(os.path.lexists(folder / mark) for mark in _MARKS_OF_TOOL_FOLDERS)


def _stamp(path: Path, follow: bool) -> list[int]:
    try:
        status = path.stat(follow_symlinks=follow)
    except OSError:
        return [0, 0, 0, 0]
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _bring_up_to_date(file: _File, copy: Path, stamps: list[int] | None) -> list[int]:
    original, before = file.original, _stamp(file.original, follow=True)
    if stamps == before + _stamp(copy, follow=False):
        return stamps
    if copy.is_dir() and not copy.is_symlink():
        shutil.rmtree(copy)
    if file.link:
        with replacing(copy) as partial:
            partial.symlink_to(file.link)
    else:
        filecmp.clear_cache()  # it goes by size and time, which is what cannot be trusted here
        if copy.is_symlink() or not copy.exists() or not filecmp.cmp(original, copy, shallow=False):
            with replacing(copy) as partial:
                shutil.copyfile(original, partial)
        copy.chmod(0o755 if original.stat().st_mode & 0o100 else 0o644)
    return before + _stamp(copy, follow=False)


def _remove(copy: Path, stage: Path) -> None:
    with suppress(OSError):
        copy.unlink()
        for folder in copy.parents:
            if folder == stage:
                break
            folder.rmdir()
