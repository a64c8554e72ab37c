"""File operations that an interrupted or concurrent build cannot leave half done."""

from __future__ import annotations

import fcntl
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rocmbuild.errors import refusal, say

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def user_cache() -> Path:
    """rocmbuild's folder in the user's cache, or in the temporary folder where there is no home to write to."""
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    with suppress(OSError, RuntimeError):
        folder = (base if base.is_absolute() else Path.home() / ".cache") / "rocmbuild"
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    folder = Path(tempfile.gettempdir()) / f"rocmbuild-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise refusal(f"{folder} belongs to another user", "set XDG_CACHE_HOME to a folder that you can write to")
    return folder


def digest(*parts: object) -> str:
    """A short name that stands for these values."""
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="surrogateescape")).hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{digest(path.name)}.{os.getpid()}.part")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_if_changed(path: Path, content: str | bytes) -> bool:
    """Write a file, but keep its time stamp when it already holds `content`, so that nothing is rebuilt for it."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    with suppress(FileNotFoundError):
        if path.read_bytes() == data:
            return False
    with replacing(path) as partial:
        partial.write_bytes(data)
    return True


@contextmanager
def locked(path: Path, waiting_for: str) -> Iterator[None]:
    """Hold an exclusive lock on `path`. The kernel releases it however the process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for {waiting_for}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, with or without the byte-order mark that Windows editors add."""
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise refusal(f"{path} is not UTF-8 text (byte {error.start})", "save it as UTF-8, as TOML requires") from None
    except tomllib.TOMLDecodeError as error:
        raise refusal(f"{path} is not valid TOML: {error}", "correct the syntax at that place") from None
