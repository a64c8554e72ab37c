"""Folders that stay in the user's cache for the next build, until they have gone long unused."""

from __future__ import annotations

import fcntl
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rocmbuild.files import locked

_DAY = 86400
KEPT_DAYS = 30
KEPT_FOLDERS = 20


@contextmanager
def taken(folder: Path, waiting_for: str) -> Iterator[None]:
    """Lock `folder`, note that it was used, and clear its stale neighbours away."""
    lock = folder.with_name(f"{folder.name}.lock")
    with locked(lock, waiting_for):
        lock.touch()
        _prune(folder.parent)
        yield


def _prune(shelf: Path) -> None:
    """What was used in the last day always stays: a build may be running in it, without its lock."""
    locks = [lock for lock in shelf.glob("*.lock") if lock.with_suffix("").is_dir()]
    for rank, lock in enumerate(sorted(locks, key=_idle_days), 1):
        if _idle_days(lock) > (KEPT_DAYS if rank <= KEPT_FOLDERS else 1):
            with suppress(OSError), lock.open("a") as file:  # in use, or not ours to remove
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                doomed = lock.with_suffix(".old")  # renamed first, so that half a folder never passes for a whole one
                shutil.rmtree(doomed, ignore_errors=True)
                shutil.rmtree(lock.with_suffix("").rename(doomed), ignore_errors=True)


def _idle_days(lock: Path) -> float:
    return (time.time() - lock.stat().st_mtime) / _DAY
