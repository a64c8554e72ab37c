"""Anyone's wheel or library, judged twice: is it sound, and does it fit this machine."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from packaging.tags import sys_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion

from rocmbuild.binary.elf import EM_AMDGPU
from rocmbuild.errors import Findings
from rocmbuild.machine import Machine
from rocmbuild.wheel import suitability
from rocmbuild.wheel.audit import audit
from rocmbuild.wheel.contents import Contents
from rocmbuild.wheel.loader import Loader
from rocmbuild.wheel.runtimes import platform_of


@dataclass(frozen=True)
class Inspection:
    path: Path
    contents: Contents
    verdict: Findings
    misfits: list[str]
    unchecked: list[str]  # what could not be compared with this machine

    @property
    def fits(self) -> bool | None:
        """None where nothing speaks against it, but something could not be checked."""
        return False if self.misfits else None if self.unchecked else True

    def to_json(self) -> dict[str, Any]:
        contents = self.contents
        located = [(path, kernel) for path, library in contents.libraries.items() for kernel in library.kernels]
        located += [(self.path.name, k) for unit in contents.loose_units for code in unit for k in code.kernels]
        return {
            "file": str(self.path),
            "targets": contents.targets,
            "kernels": [{**vars(kernel), "library": path} for path, kernel in located],
            "libraries": [
                {"path": path, "targets": library.targets, **asdict(library.dynamic)}
                for path, library in contents.libraries.items()
            ],
            "record": contents.record.to_json() if contents.record else None,
            "sound": not self.verdict.problems,
            "problems": [asdict(problem) for problem in self.verdict.problems],
            "warnings": [asdict(warning) for warning in self.verdict.warnings],
            "notes": self.verdict.notes,
            "fits": self.fits,
            "misfits": self.misfits,
            "unchecked": self.unchecked,
        }


def inspect(path: Path, contents: Contents, machine: Machine) -> Inspection:
    loader = Loader(machine, contents.libraries, machine.environment)
    # With the wrong torch, its missing libraries would only say the same again, so the loader is asked last.
    if (record := contents.record) and record.extensions:
        paths = {extension.path for extension in record.extensions}
        built = {name: library for name, library in contents.libraries.items() if name in paths}
        misfits = suitability.misfits_of_record(record, machine) or suitability.loader_misfits(built, loader)
    else:
        misfits = _foreign_misfits(contents, machine, loader)
    misfits = _tag_misfits(path) + misfits
    no_gpu = contents.targets and not suitability.visible_gpus(machine)
    unchecked = ["no GPU is visible to compare its targets with"] if no_gpu else []
    return Inspection(path, contents, audit(contents, machine, machine.environment), misfits, unchecked)


def _foreign_misfits(contents: Contents, machine: Machine, loader: Loader) -> list[str]:
    """A wheel may hold a library for each vendor and each release of its toolkit, and choose among them at import."""
    hosts = {name: library for name, library in contents.libraries.items() if library.elf.machine != EM_AMDGPU}
    vendors: set[str] = {gpu.platform for gpu in suitability.visible_gpus(machine)}
    if not vendors and machine.torch:
        vendors = {machine.torch.flavour}
    with_code = {name: library for name, library in hosts.items() if library.targets}
    ours = {name: library for name, library in with_code.items() if platform_of(library.targets[0]) in vendors}
    judged = {name: library for name, library in hosts.items() if not ours or name in ours or name not in with_code}
    misfits = suitability.misfits_of_libraries(judged, machine, loader)
    if not with_code:
        misfits += suitability.lacks_code(contents.targets, machine)
    return misfits or suitability.loader_misfits(ours or with_code or hosts, loader, alternatives=bool(with_code))


def _tag_misfits(path: Path) -> list[str]:
    with suppress(InvalidWheelFilename, InvalidVersion):
        if (tags := parse_wheel_filename(path.name)[3]).isdisjoint(sys_tags()):
            return [f"its tag is {min(map(str, tags))}, which this Python does not take"]
    return []
