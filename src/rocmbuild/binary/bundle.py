"""Clang's offload bundles, plain and compressed. A bundle holds one source file's device code for each target."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from rocmbuild.binary.bounds import LARGEST, Malformed, check_expansion, skip_padding, take, unpack

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
INDEX_LIMIT = 4096  # the HIP runtime looks no further for a plain bundle's index

_MOST_ENTRIES = 1024
_LONGEST_ID = 1024
_ZLIB, _ZSTD = 0, 1
# By header version: the layout of the total and unpacked sizes, and the header's own size.
_COMPRESSED_HEADERS = {1: ("<8xI", 20), 2: ("<8xII", 24), 3: ("<8xQQ", 32)}
_VERSION_1 = re.compile(COMPRESSED_MAGIC + rb"\x01\0[\0\x01]\0")
# An offload kind, a triple whose fourth field is empty or "unknown", and the target, which may hold dashes.
_DEVICE_ID = re.compile(r"(?:hip|hipv4|hcc)-[^-]+-amd-amdhsa-(?:unknown-|-)?([!-~]+)")


class Entry(NamedTuple):
    target: str  # "gfx942:xnack-", "gfx11-generic", "amdgcnspirv"
    image: memoryview


class Bundle(NamedTuple):
    entries: tuple[Entry, ...]  # without the host's, which is empty
    compressed: bool
    index_size: int
    size: int  # as stored


class _Slot(NamedTuple):
    id: str
    offset: int
    size: int


def read_bundle(data: bytes | memoryview) -> Bundle:
    """The bundle at the start of `data`."""
    data = memoryview(data)
    if data[:4] != COMPRESSED_MAGIC:
        return _read_plain(data)
    unpacked, size = _decompress(data)
    return _read_plain(memoryview(unpacked))._replace(compressed=True, size=size)


def read_bundles(section: bytes | memoryview) -> Iterator[Bundle]:
    """Each bundle of a `.hip_fatbin` section, where they lie one after another with zeros between."""
    section = memoryview(section)
    offset = unpacked = 0
    while (offset := skip_padding(section, offset)) < len(section):
        if section[offset : offset + 4] == COMPRESSED_MAGIC:
            unpacked += _compressed_sizes(section[offset:])[2]
            check_expansion(unpacked, len(section), "the compressed device code")
        bundle = read_bundle(section[offset:])
        yield bundle
        offset += bundle.size


def read_targets(section: memoryview) -> Iterator[list[str]]:
    """The targets of each bundle in a section, from its index alone. This is quick however large the code is."""
    offset = 0
    while (offset := skip_padding(section, offset)) < len(section):
        data, size = section[offset:], 0
        if data[:4] == COMPRESSED_MAGIC:
            header, size, _ = _compressed_sizes(data)
            size = size or _size_of_version_1(data)
            data = memoryview(_inflate(data, header, size, 4 * INDEX_LIMIT))
        slots, index_size = _read_index(data)
        yield [match[1] for slot in slots if (match := _DEVICE_ID.fullmatch(slot.id))]
        offset += size or _end(slots, index_size)


def _read_plain(data: memoryview) -> Bundle:
    slots, index_size = _read_index(data)
    entries = tuple(
        Entry(match[1], take(data, slot.offset, slot.size, f"the code for {match[1]}"))
        for slot in slots
        if (match := _DEVICE_ID.fullmatch(slot.id))
    )
    if sum(len(entry.image) for entry in entries) > len(data):
        raise Malformed("a bundle's entries overlap")
    return Bundle(entries, False, index_size, _end(slots, index_size))


def _read_index(data: memoryview) -> tuple[list[_Slot], int]:
    what = "a bundle's index"
    if take(data, 0, len(MAGIC), what) != MAGIC:
        raise Malformed("its device code is not an offload bundle")
    (count,) = unpack("<Q", data, len(MAGIC), what)
    if count > _MOST_ENTRIES:
        raise Malformed(f"a bundle is oversized: it claims {count:,} entries")
    slots, position = [], len(MAGIC) + 8
    for _ in range(count):
        offset, size, id_size = unpack("<QQQ", data, position, what)
        if id_size > _LONGEST_ID:
            raise Malformed(f"a bundle is oversized: it claims a target name of {id_size:,} bytes")
        slots.append(_Slot(str(take(data, position + 24, id_size, what), "latin-1"), offset, size))
        position += 24 + id_size
    return slots, position


def _end(slots: list[_Slot], index_size: int) -> int:
    return max([index_size, *(slot.offset + slot.size for slot in slots)])


def _compressed_sizes(data: memoryview) -> tuple[int, int, int]:
    """The size of the header, of the whole (0 in version 1, which does not say) and of the unpacked bundle."""
    (version,) = unpack("<4xH", data, 0, "a compressed bundle")
    if version not in _COMPRESSED_HEADERS:
        raise Malformed(f"it has a compressed bundle of version {version}, which this rocmbuild does not know")
    layout, header = _COMPRESSED_HEADERS[version]
    *total, unpacked = unpack(layout, data, 0, "a compressed bundle")
    if total and total[0] <= header:
        raise Malformed("a compressed bundle is empty")
    return header, sum(total), unpacked


def _size_of_version_1(data: memoryview) -> int:
    following = _VERSION_1.search(data, 4)
    return following.start() if following else len(data)


def _decompress(data: memoryview) -> tuple[bytes, int]:
    header, total, size = _compressed_sizes(data)
    total = total or _size_of_version_1(data)
    check_expansion(size, total, "a compressed bundle")
    if size > LARGEST:
        raise Malformed(f"a compressed bundle is oversized: it claims to unpack to {size:,} bytes")
    unpacked = _inflate(data, header, total, size)
    if len(unpacked) != size:
        raise Malformed(f"a compressed bundle is cut short: it unpacks to {len(unpacked):,} bytes of {size:,}")
    return unpacked, total


def _inflate(data: memoryview, header: int, total: int, limit: int) -> bytes:
    """At most `limit` bytes of a compressed bundle's content."""
    import zstandard

    payload = take(data, 0, total, "a compressed bundle")[header:]
    (method,) = unpack("<6xH", data, 0, "a compressed bundle")
    try:
        if method == _ZLIB:
            return zlib.decompressobj().decompress(payload, limit) if limit else b""
        if method == _ZSTD:
            # LLVM turns on long-distance matching, whose window can pass the decoder's default limit.
            return zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(payload).read(limit)
    except (zlib.error, zstandard.ZstdError) as error:
        raise Malformed(f"a compressed bundle is damaged ({error})") from None
    raise Malformed(f"it has a bundle compressed by method {method}, which this rocmbuild does not know")
