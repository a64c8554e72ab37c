"""The build record: `rocmbuild.json` in a wheel's `.dist-info`, which says what the wheel's tags cannot.

This is a stored format, and every record ever written must still open. So a key is never renamed, removed or given
a new meaning; a new key has a default; and a reader ignores keys that it does not know. `format` rises only if an
older reader would misjudge a newer record, and such a reader then goes by the binaries alone.

A record holds no path, time, host or job count, so that it is the same wherever the wheel is built.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from rocmbuild.binary import Malformed

FILE_NAME = "rocmbuild.json"
FORMAT = 1

T = TypeVar("T")


class NewerFormat(Exception):
    """The record was written by a later rocmbuild, in a form that this one would misread."""


@dataclass(frozen=True)
class BuiltTarget:
    id: str
    warp_size: int
    ptx: bool = False


@dataclass(frozen=True)
class BuiltTorch:
    version: str
    flavour: str
    cxx11_abi: bool
    hip_version: str | None = None
    cuda_version: str | None = None


@dataclass(frozen=True)
class BuiltExtension:
    name: str
    path: str  # in the wheel
    kind: str
    targets: tuple[str, ...] = ()
    platform: str | None = None  # whose runtime it links, if any
    torch_abi: str | None = None  # "release" ties it to one minor release of torch, "stable" does not


@dataclass(frozen=True)
class Record:
    name: str
    version: str
    rocmbuild_version: str
    backend: str = ""  # the project's own build-backend, which decides how it is rebuilt
    platform: str | None = None
    targets: tuple[BuiltTarget, ...] = ()
    hip_version: str | None = None
    rocm_version: str | None = None  # ROCm's own number, where the install states one
    cuda_version: str | None = None
    compiler: str | None = None
    torch: BuiltTorch | None = None
    settings: Mapping[str, str] = field(default_factory=dict)  # those given that shape the wheel, as they are typed
    extensions: tuple[BuiltExtension, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    def dump(self) -> bytes:
        return (json.dumps(self.to_json(), indent=2) + "\n").encode()


def parse(text: bytes | str) -> Record:
    """Read a record of any release. Raises Malformed or NewerFormat."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"its build record is not JSON ({error})") from None
    if (number := _required(data, "format", int)) > FORMAT:
        raise NewerFormat(f"its build record has format {number}, from a newer rocmbuild")
    torch, settings = _optional(data, "torch", dict), _optional(data, "settings", dict) or {}
    return Record(
        name=_required(data, "name", str),
        version=_required(data, "version", str),
        rocmbuild_version=_required(data, "rocmbuild_version", str),
        backend=_optional(data, "backend", str) or "",
        platform=_optional(data, "platform", str),
        targets=tuple(map(_target, _optional(data, "targets", list) or ())),
        hip_version=_optional(data, "hip_version", str),
        rocm_version=_optional(data, "rocm_version", str),
        cuda_version=_optional(data, "cuda_version", str),
        compiler=_optional(data, "compiler", str),
        torch=_torch(torch) if torch else None,
        settings={key: _required(settings, key, str) for key in settings},
        extensions=tuple(map(_extension, _optional(data, "extensions", list) or ())),
    )


def _target(data: object) -> BuiltTarget:
    ptx = bool(_optional(data, "ptx", bool))
    return BuiltTarget(_required(data, "id", str), _required(data, "warp_size", int), ptx)


def _torch(data: object) -> BuiltTorch:
    return BuiltTorch(
        version=_required(data, "version", str),
        flavour=_required(data, "flavour", str),
        cxx11_abi=_required(data, "cxx11_abi", bool),
        hip_version=_optional(data, "hip_version", str),
        cuda_version=_optional(data, "cuda_version", str),
    )


def _extension(data: object) -> BuiltExtension:
    return BuiltExtension(
        name=_required(data, "name", str),
        path=_required(data, "path", str),
        kind=_required(data, "kind", str),
        targets=tuple(map(str, _optional(data, "targets", list) or ())),
        platform=_optional(data, "platform", str),
        torch_abi=_optional(data, "torch_abi", str),
    )


def _optional(data: object, key: str, kind: type[T]) -> T | None:
    if not isinstance(data, dict):
        raise Malformed(f"its build record has no table where `{key}` should be")
    value = data.get(key)
    if value is not None and not isinstance(value, kind):
        raise Malformed(f"`{key}` in its build record is not of type {kind.__name__}")
    return value


def _required(data: object, key: str, kind: type[T]) -> T:
    if (value := _optional(data, key, kind)) is None:
        raise Malformed(f"its build record has no `{key}`")
    return value
