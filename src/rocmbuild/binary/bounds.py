"""Bounded reads. Files come from anyone, so no size, count or offset in them is believed before it is checked."""

from __future__ import annotations

import mmap
import os
import re
import struct
from pathlib import Path
from typing import Any

MIB = 1 << 20
LARGEST = 4096 * MIB  # of anything unpacked into memory
_ALWAYS_ALLOWED = 256 * MIB
_LONGEST_PADDING = 16 * MIB
_GREATEST_RATIO = 500  # device code shrinks by a factor of some tens at most

_NOT_ZERO = re.compile(rb"[^\0]")


class Malformed(ValueError):
    """The bytes are not what they claim to be. The message is a clause that can follow the file's name."""


def map_file(path: Path) -> memoryview:
    """A file's bytes, of which only the pages that are looked at are read."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size == 0:
            return memoryview(b"")
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def take(data: memoryview, offset: int, size: int, what: str) -> memoryview:
    if offset + size > len(data):
        raise Malformed(f"{what} is cut short: it ends at byte {offset + size:,} of {len(data):,}")
    return data[offset : offset + size]


def unpack(layout: str, data: memoryview, offset: int, what: str) -> tuple[Any, ...]:
    return struct.unpack(layout, take(data, offset, struct.calcsize(layout), what))


def skip_padding(data: memoryview, offset: int) -> int:
    """The offset of the next byte that is not zero, or the end."""
    take(data, 0, offset, "its device code")
    if found := _NOT_ZERO.search(data, offset, offset + _LONGEST_PADDING):
        return found.start()
    if offset + _LONGEST_PADDING < len(data):
        raise Malformed(f"its device code is oversized: over {_LONGEST_PADDING // MIB} MiB of it are only zeros")
    return len(data)


def check_expansion(unpacked: int, packed: int, what: str) -> None:
    """Refuse compressed data that would take far more memory and time than its size suggests."""
    if unpacked > max(_ALWAYS_ALLOWED, packed * _GREATEST_RATIO):
        raise Malformed(f"{what} is oversized: {packed:,} bytes claim to unpack to {unpacked:,}")
