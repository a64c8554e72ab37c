"""Recognise Debian's archive key, the one thing that the private root's downloads are checked against."""

import hashlib
from collections.abc import Iterator

# Debian 13's key, valid until 2035. Debian signs each suite with it until two further releases are out.
FINGERPRINT = "04B54C3CDCA79751B16BC6B5225629DF75B188BD"
FILES = tuple(f"usr/share/keyrings/debian-archive-trixie-automatic.{kind}" for kind in ("pgp", "gpg"))

_PUBLIC_KEY = 6
_BOUND_TO_A_KEY = (2, 13, 14)  # signatures, user ids and subkeys count only if the primary key signed them


def is_genuine(keyring: bytes, fingerprint: str = FINGERPRINT) -> bool:
    """Whether this binary OpenPGP keyring holds that primary key and no other."""
    try:
        keys = [(tag, body) for tag, body in _packets(keyring) if tag not in _BOUND_TO_A_KEY]
        return [(tag, _fingerprint(body)) for tag, body in keys] == [(_PUBLIC_KEY, fingerprint)]
    except (ValueError, IndexError, OverflowError):
        return False


def _fingerprint(key: bytes) -> str:
    return hashlib.sha1(b"\x99" + len(key).to_bytes(2, "big") + key).hexdigest().upper()


def _packets(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Tags and bodies, as in RFC 9580, section 4.2."""
    while data:
        tag, start, length = _header(data)
        if start + length > len(data):
            raise ValueError("truncated packet")
        yield tag, data[start : start + length]
        data = data[start + length :]


def _header(data: bytes) -> tuple[int, int, int]:
    """The first packet's tag, and its body's offset and length."""
    first = data[0]
    if first >> 6 == 0b10 and first & 3 != 3:  # the legacy format
        start = 1 + (1 << (first & 3))
        return first >> 2 & 15, start, int.from_bytes(data[1:start], "big")
    if first >> 6 == 0b11:
        if data[1] < 192:
            return first & 63, 2, data[1]
        if data[1] < 224:
            return first & 63, 3, (data[1] - 192 << 8) + data[2] + 192
        if data[1] == 255:
            return first & 63, 6, int.from_bytes(data[2:6], "big")
    raise ValueError("not a packet of definite length")
