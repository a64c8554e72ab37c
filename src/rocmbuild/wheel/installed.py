"""Installed distributions whose libraries no longer fit: after a new GPU, or an upgrade of torch or ROCm."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from rocmbuild.binary import Elf, Library, Malformed, map_file
from rocmbuild.binary.dynamic import read_dynamic
from rocmbuild.binary.library import skim_library
from rocmbuild.errors import Problem
from rocmbuild.files import write_if_changed
from rocmbuild.machine import Machine
from rocmbuild.wheel import record as records
from rocmbuild.wheel import runtimes
from rocmbuild.wheel.archive import record_line
from rocmbuild.wheel.guard_runtime.message import SOURCE_FILE, installed_from
from rocmbuild.wheel.loader import Loader
from rocmbuild.wheel.record import Record
from rocmbuild.wheel.suitability import misfits_of_libraries, misfits_of_record

_LIBRARY_LINE = re.compile(r"^([^,\n]+\.so(?:\.[0-9]+)*),", re.MULTILINE)


@dataclass(frozen=True)
class Distribution:
    folder: Path  # its .dist-info

    @property
    def name(self) -> str:
        return canonicalize_name(self.folder.stem.partition("-")[0])

    @property
    def version(self) -> str:
        return self.folder.stem.partition("-")[2]

    @property
    def made_by_rocmbuild(self) -> bool:
        return any((self.folder / name).exists() for name in (records.FILE_NAME, SOURCE_FILE))

    @cached_property
    def record(self) -> Record | None:
        with suppress(Malformed, records.NewerFormat):
            return records.parse(text) if (text := self.read_text(records.FILE_NAME)) else None
        return None

    def source(self) -> tuple[str | None, bool]:
        """What to build it from again, if that is known, and whether it is an editable install."""
        return installed_from(self.read_text, self.name, self.version)

    def read_text(self, name: str) -> str | None:
        with suppress(OSError):
            return (self.folder / name).read_text("utf-8", "surrogateescape")
        return None

    def misfits(self, machine: Machine) -> list[str]:
        if self.record and self.record.extensions:
            return misfits_of_record(self.record, machine)
        if runtimes.PLATFORM_DISTRIBUTION.fullmatch(self.name) or not (libraries := dict(self._gpu_libraries())):
            return []
        return misfits_of_libraries(libraries, machine, Loader(machine, libraries, machine.environment))

    def _gpu_libraries(self) -> Iterator[tuple[str, Library]]:
        listing = self.read_text("RECORD") or ""
        for name in _LIBRARY_LINE.findall(listing) if ".so" in listing else ():
            with suppress(OSError, Malformed):
                elf = Elf(map_file(self.folder.parent / name))
                needed = read_dynamic(elf).needed
                if runtimes.links_torch(needed) or runtimes.linked_platform(needed) == "rocm":
                    yield str(self.folder.parent / name), skim_library(elf)


def distributions(site_packages: Iterable[Path]) -> dict[str, Distribution]:
    """Each distribution by its name. Where two folders have one, the first is the one that Python imports."""
    found: dict[str, Distribution] = {}
    for site in site_packages:
        with suppress(OSError):
            for name in sorted(os.listdir(site)):  # noqa: PTH208 (a Path for each of thousands of entries is slow)
                if name.endswith(".dist-info") and not name.startswith("~"):
                    distribution = Distribution(site / name)
                    found.setdefault(distribution.name, distribution)
    return found


def stale(machine: Machine) -> Iterator[tuple[Distribution, list[str]]]:
    for distribution in distributions(machine.python.site_packages).values():
        if reasons := distribution.misfits(machine):
            yield distribution, reasons


def stale_problems(machine: Machine) -> list[Problem]:
    return [
        Problem(f"{found.name} {found.version} does not fit here: {'; '.join(reasons)}", advice(found))
        for found, reasons in stale(machine)
    ]


def advice(distribution: Distribution) -> str:
    if distribution.made_by_rocmbuild and distribution.source()[0]:
        return f"rocmbuild rebuild {distribution.name}   (with no name, it rebuilds all that do not fit)"
    source = "SOURCE" if distribution.made_by_rocmbuild else distribution.name
    return f"install a wheel of it made for this torch and GPU, or build one: rocmbuild install {source}"


def remember_source(site_packages: Iterable[Path], name: str, source: str) -> None:
    """Note where an installed distribution came from. This stays out of the wheel, which must not hold a path."""
    if (distribution := distributions(site_packages).get(canonicalize_name(name))) is None:
        return
    source = re.sub(r"(https?://)[^/@]*@", r"\1", source)  # a password must not be stored, or shown by the guard
    data, entry = os.fsencode(source) + b"\n", f"{distribution.folder.name}/{SOURCE_FILE}"
    write_if_changed(distribution.folder / SOURCE_FILE, data)
    if (listing := distribution.read_text("RECORD")) is not None:  # so that uninstalling removes it
        kept = "".join(f"{line}\n" for line in listing.splitlines() if line and not line.startswith(f"{entry},"))
        write_if_changed(distribution.folder / "RECORD", kept + record_line(entry, data))
