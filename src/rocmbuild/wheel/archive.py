"""Reading and writing wheels and sdists. Order, times, owners, permissions and RECORD are settled here alone."""

from __future__ import annotations

import base64
import copy
import csv
import gzip
import hashlib
import io
import re
import shutil
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from rocmbuild.binary import Malformed
from rocmbuild.binary.bounds import LARGEST, check_expansion
from rocmbuild.errors import refusal
from rocmbuild.files import digest, replacing

_FIRST_ZIP_TIME, _LAST_ZIP_TIME = 315532800, 4354819198  # 1980 and 2107
_DEFAULT_TIME = 946684800  # 2000-01-01; installers do not keep a wheel's times, so no build needs the clock
# What zipfile lets through from a damaged file. RuntimeError is for an encrypted one, or an unknown method.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


class File(NamedTuple):
    data: bytes | memoryview
    executable: bool = False


Files = dict[str, File]  # by their paths in the wheel


def source_date(environment: Mapping[str, str]) -> int | None:
    if not (text := environment.get("SOURCE_DATE_EPOCH", "").strip()):
        return None
    if not re.fullmatch(r"[0-9]{1,12}", text) or int(text) > _LAST_ZIP_TIME:
        raise refusal(
            f"SOURCE_DATE_EPOCH is {text!r}, but it must be a whole number of seconds since 1970",
            "set it with: export SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)",
        )
    return int(text)


def read_wheel(path: Path, wanted: Callable[[str, bytes], bool] | None = None) -> Files:
    """A wheel's files, or those that are `wanted` by their name and first bytes. Raises Malformed."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = [member for member in archive.infolist() if member.filename[-1:] not in "/"]
                if wanted:  # someone else's file
                    _check_sizes(members, path.stat().st_size)
                    members = [member for member in members if wanted(member.filename, archive.open(member).read(4))]
                return {member.filename: _unpack(archive, member) for member in members}
        except Malformed:
            raise
        except _ZIP_ERRORS as error:
            raise Malformed(f"it is not a whole zip archive, so it is cut short or damaged ({error})") from None


def names_in(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        return archive.namelist()


def _check_sizes(members: list[zipfile.ZipInfo], packed: int) -> None:
    check_expansion(sum(member.file_size for member in members), packed, "the archive")
    for member in members:
        if member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):  # zipfile cannot bound what these unpack to
            raise Malformed(f"{member.filename} is compressed with bzip2 or LZMA, and wheels use deflate")
        if member.file_size > LARGEST:
            raise Malformed(f"{member.filename} is oversized: it claims to unpack to {member.file_size:,} bytes")


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> File:
    with archive.open(member) as content:
        # With a size, zipfile unpacks no more than that, whatever the stream holds.
        return File(content.read(member.file_size + 1), bool(member.external_attr >> 16 & stat.S_IXUSR))


def dist_info(files: Mapping[str, File]) -> str:
    """The name of the wheel's own `.dist-info` folder."""
    found = [name.partition("/")[0] for name in files if re.fullmatch(r"[^/]+\.dist-info/WHEEL", name)]
    if len(found) != 1 or f"{found[0]}/METADATA" not in files:
        raise Malformed("it is not a wheel: it needs one .dist-info folder, with WHEEL and METADATA in it")
    return found[0]


def record_line(name: str, data: bytes | memoryview | None) -> str:
    """A file's line in RECORD. RECORD's own has no data."""
    row: tuple[object, ...] = (name, "", "")
    if data is not None:
        row = (
            name,
            "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("="),
            len(data),
        )
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(row)
    return line.getvalue()


def write_wheel(files: Files, path: Path, epoch: int | None, keep_in: Path | None = None) -> None:
    """Write a wheel whole or not at all. A copy kept in `keep_in` spares the next build its compression."""
    folder = dist_info(files)
    record = f"{folder}/RECORD"
    # The metadata comes last, as the wheel format asks. A signature of the old RECORD would no longer hold.
    names = sorted(files.keys() - {record, f"{record}.jws", f"{record}.p7s"}, key=lambda n: (n.startswith(folder), n))
    listing = "".join(record_line(name, files[name].data) for name in names) + record_line(record, None)
    ordered = {name: files[name] for name in names} | {record: File(listing.encode())}
    if keep_in is None:
        _write_zip(ordered, path, epoch)
        return
    kept = keep_in / digest(listing, epoch, [file.executable for file in ordered.values()])
    if not kept.exists():
        shutil.rmtree(keep_in, ignore_errors=True)
        _write_zip(ordered, kept, epoch)
    with replacing(path) as partial:
        shutil.copyfile(kept, partial)


def _write_zip(files: Files, path: Path, epoch: int | None) -> None:
    moment = time.gmtime(_DEFAULT_TIME if epoch is None else max(epoch, _FIRST_ZIP_TIME))[:6]
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, file in files.items():
            member = zipfile.ZipInfo(name, moment)
            member.external_attr = (stat.S_IFREG | _mode(file.executable)) << 16
            archive.writestr(member, file.data, zipfile.ZIP_DEFLATED)


def write_sdist(source: Path, path: Path, epoch: int | None) -> None:
    """Copy an sdist without the owner, order and umask of this machine, and with `epoch` for every time."""
    with (
        tarfile.open(source) as original,
        replacing(path) as partial,
        partial.open("wb") as file,
        gzip.GzipFile("", "wb", fileobj=file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        for member in sorted(original, key=lambda member: member.name):
            content = original.extractfile(member) if member.isfile() or member.islnk() else None
            plain = copy.copy(member)
            if content is not None:  # a hard link becomes a file, since its original may now come after it
                plain.type, plain.linkname, plain.size = tarfile.REGTYPE, "", content.seek(0, io.SEEK_END)
                content.seek(0)
            plain.uid, plain.gid, plain.uname, plain.gname, plain.pax_headers = 0, 0, "", "", {}
            plain.mode = _mode(bool(member.mode & stat.S_IXUSR))
            plain.mtime = int(member.mtime) if epoch is None else epoch
            archive.addfile(plain, content)


def _mode(executable: bool) -> int:
    return 0o755 if executable else 0o644
