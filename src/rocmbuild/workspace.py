"""A project's lasting build folder: where it is, who may use it, and when it is thrown away."""

from __future__ import annotations

import codecs
import fcntl
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rocmbuild import neighbours, repository, stage
from rocmbuild.files import digest, locked, user_cache, write_if_changed
from rocmbuild.identity import identify
from rocmbuild.settings import Settings, value_or

DEFAULT_CACHE_SIZE = 10 * 1024**3
_SIZE_FILE = "size"
_STAGED = "source"
_STAGE_RECORD = "source.json"


@dataclass(frozen=True)
class Workspace:
    root: Path  # the user's project, which is never written to
    dir: Path  # everything that the build makes
    stage: Path  # the copy of the project that is built

    @property
    def origins(self) -> dict[Path, Path]:
        """The staged folders, each with the user's folder that it stands for. The first that matches a path wins."""
        depth = len(self.stage.relative_to(self.dir / _STAGED).parts)
        return {self.stage: self.root, self.dir / _STAGED: (self.root, *self.root.parents)[depth]}

    def staged_names(self) -> set[str]:
        """The project's own files, from its top."""
        return stage.staged_names(self.dir / _STAGE_RECORD)

    def remove_leftovers(self) -> None:
        """Leave nothing in the staged copy but the project's own files."""
        stage.remove_leftovers(self.stage, self.dir / _STAGE_RECORD)


@contextmanager
def open_workspace(root: Path, settings: Settings) -> Iterator[Workspace]:
    """Lock the project's build folder and bring its staged copy up to date.

    The folder is named after the project and not after its path, because installers unpack an sdist somewhere new
    each time. The staged copy follows content, so two checkouts can take turns in one folder.
    """
    root = root.resolve()
    parent = settings.build_dir.value if settings.build_dir else user_cache() / "builds"
    parent.mkdir(parents=True, exist_ok=True)
    top = neighbours.top_of(root)
    folder = parent.resolve() / _folder_name(root, top, settings)
    workspace = Workspace(root, folder, folder / _STAGED / root.relative_to(top))
    with locked(_lock_of(workspace.dir), f"another build of this project, in {workspace.dir}"):
        # Backup tools leave a folder with this tag alone, and so does staging if the folder is inside the project.
        write_if_changed(workspace.dir / "CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n")
        stage.sync(root, workspace.stage, folder / _STAGE_RECORD, leave_out=_outputs(workspace, settings))
        _drop_byte_order_mark(workspace.stage / "pyproject.toml")
        neighbours.link(top, root, folder / _STAGED)
        repository.show(top, root, folder / _STAGED, folder / "git")
        try:
            yield workspace
        finally:
            if not settings.build_dir:
                with suppress(OSError):
                    _evict_others(workspace.dir, value_or(settings.cache_size, DEFAULT_CACHE_SIZE))


def _drop_byte_order_mark(path: Path) -> None:
    """Windows editors add one, and setuptools refuses it."""
    if path.is_file():
        write_if_changed(path, path.read_bytes().removeprefix(codecs.BOM_UTF8))


def _outputs(workspace: Workspace, settings: Settings) -> set[Path]:
    cache = value_or(settings.cache, False)
    outputs = {workspace.dir.parent, workspace.dir, _lock_of(workspace.dir), user_cache().resolve()}
    return outputs | ({cache.resolve()} if isinstance(cache, Path) else set())


def _folder_name(root: Path, top: Path, settings: Settings) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", identify(root).name.lower()).strip("-")[:60] or "project"
    python = settings.python.value if settings.python else ""
    # A project reaches its neighbours through links, which belong to one place and one height.
    variant = digest(sysconfig.get_config_var("SOABI"), python, (root, top) if top != root else "")
    return f"{name}-{sys.implementation.cache_tag}-{variant[:6]}"


def _lock_of(folder: Path) -> Path:
    # Beside the folder, so that evicting the folder never removes a lock that another build is waiting for.
    return folder.with_name(f"{folder.name}.lock")


def _evict_others(current: Path, limit: int) -> None:
    """Remove the least recently used build folders until all of them together fit in `limit` bytes."""
    (current / _SIZE_FILE).write_text(str(_size_of(current)))
    total = 0
    for record in sorted(current.parent.glob(f"*/{_SIZE_FILE}"), key=lambda path: -path.stat().st_mtime_ns):
        with suppress(ValueError):
            total += int(record.read_text())
        if total > limit and record.parent != current:
            with _lock_of(record.parent).open("a") as lock, suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(record.parent, ignore_errors=True)


def _size_of(folder: Path | str) -> int:
    with os.scandir(folder) as entries:
        return sum(
            _size_of(entry.path) if entry.is_dir(follow_symlinks=False) else entry.stat(follow_symlinks=False).st_size
            for entry in entries
        )
