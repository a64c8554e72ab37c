"""Unpacks an sdist, which is a stranger's file: nothing lands outside its folder, and its size is bounded."""

from __future__ import annotations

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from rocmbuild.errors import refusal

MAX_BYTES = 4 * 1024**3
MAX_ENTRIES = 500_000


class _Unsafe(Exception):
    """What an archive does that no sdist should."""


@dataclass(frozen=True)
class _Entry:
    name: str
    kind: Literal["folder", "file", "link", "other"]
    size: int = 0
    executable: bool = False
    target: str = ""
    open: Callable[[], IO[bytes] | None] = lambda: None


def unpack(file: Path, folder: Path) -> None:
    """Make `folder` from the archive, whole or not at all."""
    if file.suffix == ".whl":
        raise refusal(f"{file.name} is a wheel, which is already built", "give the sdist, or the package's name")
    partial_folder = folder.with_name(folder.name + ".part")
    shutil.rmtree(partial_folder, ignore_errors=True)
    partial_folder.mkdir(parents=True)
    try:
        _extract(_entries(file), partial_folder.resolve())
        partial_folder.rename(folder)
    except _Unsafe as unsafe:
        raise refusal(
            f"{file.name} is refused: {unsafe}", "if you trust it, unpack it yourself and give the folder"
        ) from None
    except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        name = os.path.relpath(error.filename2 or error.filename, partial_folder)
        raise refusal(f"{file.name} holds two things named {name!r}", "fetch or make the sdist again") from None
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, KeyError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise refusal(
            f"{file} is not a complete tar or zip archive",
            "fetch or make the sdist again",
            str(error).partition("\n")[0].rstrip(":"),
        ) from None
    finally:
        shutil.rmtree(partial_folder, ignore_errors=True)


def _entries(file: Path) -> Iterator[_Entry]:
    with file.open("rb") as stream:
        is_zip = stream.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(file) as zipped:
            yield from (_zip_entry(zipped, info) for info in zipped.infolist())
    else:
        with tarfile.open(file) as tar:
            yield from (_tar_entry(tar, member) for member in tar)


def _zip_entry(zipped: zipfile.ZipFile, info: zipfile.ZipInfo) -> _Entry:
    mode = info.external_attr >> 16
    if info.flag_bits & 1:
        raise _Unsafe(f"{info.filename!r} is encrypted")
    if stat.S_ISLNK(mode):
        return _Entry(info.filename, "link", target=os.fsdecode(zipped.open(info).read(4096)))
    if info.is_dir():
        return _Entry(info.filename, "folder")
    return _Entry(info.filename, "file", info.file_size, bool(mode & 0o100), open=partial(zipped.open, info))


def _tar_entry(tar: tarfile.TarFile, member: tarfile.TarInfo) -> _Entry:
    if member.issym():
        return _Entry(member.name, "link", target=member.linkname)
    if member.islnk():  # a hard link names another member from the archive's top; a symbolic one serves as well
        _inside(member.linkname)
        return _Entry(member.name, "link", target=os.path.relpath(member.linkname, Path(member.name).parent))
    if member.isfile():
        return _Entry(
            member.name, "file", member.size, bool(member.mode & 0o100), open=partial(tar.extractfile, member)
        )
    return _Entry(member.name, "folder" if member.isdir() else "other")


def _inside(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise _Unsafe(f"{name!r} lies outside the folder that it unpacks into")
    return path


def _extract(entries: Iterator[_Entry], folder: Path) -> None:
    links, size = {}, 0
    for count, entry in enumerate(entries, 1):
        path = folder / _inside(entry.name)
        size += entry.size
        if size > MAX_BYTES or count > MAX_ENTRIES:
            raise _Unsafe(f"it unpacks to more than {MAX_BYTES / 1024**3:g} GiB or {MAX_ENTRIES:,} files")
        if entry.kind == "other":
            raise _Unsafe(f"{entry.name!r} is a device or a pipe")
        (path if entry.kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
        if entry.kind == "link":
            links[path] = entry
        elif source := entry.open():
            with source, path.open("wb") as output:
                shutil.copyfileobj(source, output)
            path.chmod(0o755 if entry.executable else 0o644)
    _make_links(links, folder)


def _make_links(links: dict[Path, _Entry], folder: Path) -> None:
    """Links come last, so nothing is written through one. They are judged together, as one may lead through another."""
    for path, entry in links.items():
        if any(parent in links for parent in path.parents) or not entry.target or "\0" in entry.target:
            raise _Unsafe(f"{entry.name!r} is a link that leads nowhere, or lies behind another link")
    for path, entry in links.items():
        if path.is_dir():
            raise _Unsafe(f"it writes through the link {entry.name!r}, which may lead outside its folder")
        path.symlink_to(entry.target)
    for path, entry in links.items():
        if not Path(os.path.realpath(path)).is_relative_to(folder):
            raise _Unsafe(f"{entry.name!r} is a link to {entry.target!r}, outside the folder that it unpacks into")
