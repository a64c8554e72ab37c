"""Writing the build record: from a Plan, or from what is known of another backend's build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rocmbuild import __version__
from rocmbuild.binary import Library
from rocmbuild.files import read_toml
from rocmbuild.machine import Machine, Torch, dotted, dotted_or_none
from rocmbuild.settings import DECLARATIONS, Settings
from rocmbuild.targets import Target
from rocmbuild.wheel import runtimes
from rocmbuild.wheel.archive import Files
from rocmbuild.wheel.label import header, labelled
from rocmbuild.wheel.record import BuiltExtension, BuiltTarget, BuiltTorch, Record

if TYPE_CHECKING:
    from rocmbuild.plan import Plan, PlannedExtension

# The settings that shape a wheel, besides the targets. The rest say where and how fast it is built.
_RECORDED = ("platform", "split", "local-version", "abi3", "manylinux", "audit", "guard")


def record_of_plan(plan: Plan, files: Files, libraries: Mapping[str, Library]) -> Record:
    extensions = tuple(_extension(planned, libraries[str(planned.wheel_path)]) for planned in plan.extensions)
    platform = next(filter(None, [plan.platform, *(extension.platform for extension in extensions)]), None)
    uses_torch = any(extension.torch_abi for extension in extensions)
    targets = dict.fromkeys([*plan.targets, *(target for planned in plan.extensions for target in planned.targets)])
    record = record_of(files, plan.settings, plan.machine, platform, list(targets), uses_torch)
    return replace(record, backend=_backend(plan.workspace.root), extensions=extensions)


def record_of(
    files: Files,
    settings: Settings,
    machine: Machine,
    platform: str | None,
    targets: Sequence[Target],
    uses_torch: bool,
) -> Record:
    rocm, cuda = machine.rocm if platform == "rocm" else None, machine.cuda if platform == "cuda" else None
    torch = built_torch(machine.torch) if machine.torch and uses_torch else None
    given = {key: getattr(settings, DECLARATIONS[key].attribute) for key in _RECORDED}
    record = Record(
        name=header(files, "METADATA", "Name")[0],
        version=header(files, "METADATA", "Version")[0],
        rocmbuild_version=__version__,
        platform=platform,
        targets=tuple(BuiltTarget(target.id, target.warp_size, target.ptx) for target in targets),
        hip_version=dotted_or_none(rocm.hip_version) if rocm else None,
        rocm_version=dotted_or_none(rocm.release) if rocm else None,
        cuda_version=dotted_or_none(cuda.version) if cuda else None,
        compiler=f"clang {dotted(rocm.clang_version)}" if rocm else f"nvcc {dotted(cuda.version)}" if cuda else None,
        torch=torch,
        settings={key: _as_typed(setting.value) for key, setting in given.items() if setting},
    )
    return replace(record, version=labelled(record, settings))


def built_torch(torch: Torch) -> BuiltTorch:
    hip, cuda = dotted_or_none(torch.hip_version), dotted_or_none(torch.cuda_version)
    return BuiltTorch(torch.version, torch.flavour, torch.cxx11_abi, hip, cuda)


def _extension(planned: PlannedExtension, library: Library) -> BuiltExtension:
    extension, needed = planned.extension, library.dynamic.needed
    return BuiltExtension(
        name=".".join((*planned.wheel_path.parent.parts, extension.name.rpartition(".")[2])),
        path=str(planned.wheel_path),
        kind=extension.kind,
        targets=tuple(target.id for target in planned.targets) if _registers_kernels(library) else (),
        platform=runtimes.linked_platform(needed) or next(map(runtimes.platform_of, library.targets), None),
        torch_abi=runtimes.torch_abi(library.imports) if extension.torch or runtimes.links_torch(needed) else None,
    )


def _registers_kernels(library: Library) -> bool:
    # A device source need not hold a kernel: it may only call a library, and then it runs on any GPU.
    return bool(library.units) or any(symbol.name == "__hipRegisterFatBinary" for symbol in library.imports)


def _backend(root: Path) -> str:
    with suppress(OSError, AttributeError):
        return str(read_toml(root / "pyproject.toml").get("build-system", {}).get("build-backend", ""))
    return ""


def _as_typed(value: object) -> str:
    return {True: "on", False: "off"}[value] if isinstance(value, bool) else str(value)
