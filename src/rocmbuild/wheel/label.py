"""A wheel's name, and the local version that tells apart wheels whose tags are the same."""

from __future__ import annotations

import re
from collections.abc import Iterable

from packaging.tags import Tag, parse_tag
from packaging.version import Version

from rocmbuild import __version__
from rocmbuild.errors import refusal
from rocmbuild.files import digest
from rocmbuild.settings import Settings
from rocmbuild.wheel.archive import File, Files, dist_info
from rocmbuild.wheel.coverage import in_order
from rocmbuild.wheel.record import Record
from rocmbuild.wheel.tags import format_tags

_LONGEST_TARGET_LIST = 80  # a file name has room for 255 bytes


def label_parts(settings: Settings) -> list[str]:
    """The segments of the `local-version` setting, of which any may be `auto`."""
    if (given := settings.local_version) is None or given.value.lower() in ("off", "false", "no"):
        return []
    text = given.value.lower().removeprefix("+")
    if text in ("on", "true", "yes"):
        return ["auto"]
    if not re.fullmatch(r"[a-z0-9]+(?:[-_.][a-z0-9]+)*", text) or len(text) > _LONGEST_TARGET_LIST:
        raise refusal(
            f"{given.origin} is {given.value!r}, but a local version is a few letters and digits, with dots between",
            "write a label such as rocm7.mi300, or auto",
        )
    return re.split(r"[-_.]", text)


def labelled(record: Record, settings: Settings) -> str:
    """The record's version with the label that the settings ask for, after any that the project gave itself."""
    parts = [word for part in label_parts(settings) for word in (_describe(record) if part == "auto" else [part])]
    if not parts:
        return record.version
    return str(Version(record.version + ("." if "+" in record.version else "+") + ".".join(parts)))


def _describe(record: Record) -> Iterable[str]:
    # HIP's version, because ROCm's own cannot be told on every install, and is not what a library binds to.
    for name, version in (("hip", record.hip_version), ("cu", record.cuda_version)):
        if version:
            yield name + ".".join(version.split(".")[:2])
    if record.torch:
        yield "torch" + ".".join(record.torch.version.partition("+")[0].split(".")[:2])
        if not record.torch.cxx11_abi:
            yield "oldabi"
    ids = in_order(target.id + "ptx" * target.ptx for target in record.targets)
    words = [re.sub(r"[^a-z0-9]", "", re.sub(r"-(?=:|$)", "off", name).replace("+", "on")) for name in ids]
    yield from words if len(".".join(words)) <= _LONGEST_TARGET_LIST else [f"{len(ids)}targets{digest(*ids)[:6]}"]


def header(files: Files, name: str, key: str) -> list[str]:
    """The values of a key in the wheel's METADATA or WHEEL file."""
    head = str(files[f"{dist_info(files)}/{name}"].data, "utf-8", "replace").replace("\r\n", "\n").partition("\n\n")[0]
    return re.findall(rf"^{key}: *(.*?)\s*$", head, re.MULTILINE | re.IGNORECASE)


def tags_of(files: Files) -> frozenset[Tag]:
    return frozenset(tag for text in header(files, "WHEEL", "Tag") for tag in parse_tag(text))


def relabel(files: Files, version: str, tags: frozenset[Tag]) -> tuple[str, Files]:
    """The file name and the files of the same wheel under this version and these tags."""
    old = dist_info(files).removesuffix(".dist-info")
    new = f"{old.partition('-')[0]}-{version}"
    build = header(files, "WHEEL", "Build")
    lines = [
        "Wheel-Version: 1.0",
        f"Generator: rocmbuild ({__version__})",
        f"Root-Is-Purelib: {str(all(tag.platform == 'any' for tag in tags)).lower()}",
        *(f"Build: {number}" for number in build),
        *sorted(f"Tag: {tag}" for tag in tags),
    ]
    folders = {old + suffix: new + suffix for suffix in (".dist-info", ".data")}
    moved = {}
    for name, file in files.items():
        top, slash, rest = name.partition("/")
        moved[folders.get(top, top) + slash + rest] = file
    metadata = bytes(files[f"{old}.dist-info/METADATA"].data)
    metadata = re.sub(rb"(?m)^Version:[^\r\n]*", f"Version: {version}".encode(), metadata, count=1)
    moved[f"{new}.dist-info/METADATA"] = File(metadata)
    moved[f"{new}.dist-info/WHEEL"] = File("\n".join([*lines, "", ""]).encode())
    return "-".join([new, *build, format_tags(tags)]) + ".whl", moved
