"""The audit of device code: each target is there, whole, at its wave size. A lack shows only at the first launch."""

from __future__ import annotations

from collections.abc import Sequence

from rocmbuild.binary import Library
from rocmbuild.binary.library import Unit
from rocmbuild.errors import Findings
from rocmbuild.wheel.coverage import serves
from rocmbuild.wheel.record import BuiltTarget
from rocmbuild.wheel.runtimes import platform_of

_FOREIGN_CODE = "objects or static libraries that were compiled elsewhere must be compiled for the same targets"


def check_soundness(path: str, units: Sequence[Unit], findings: Findings) -> None:
    """What is wrong whatever was asked for."""
    for code in (code for unit in units for code in unit):
        for fault in code.faults:
            fix = "build it again; with rocmbuild, if `split = off` helps, please report it"
            findings.refuse(f"{path} has code for {code.target} that cannot load as it is: {fault}", fix)


def check_targets(path: str, units: Sequence[Unit], targets: Sequence[BuiltTarget], findings: Findings) -> None:
    """Each target must be served. The HIP runtime chooses within each source file's bundle, so each is checked."""
    present = sorted({code.target for unit in units for code in unit})
    with_kernels = [unit for unit in units if any(code.kernels for code in unit)]
    for target in targets:
        wanted = [target.id, *[target.id.replace("sm_", "compute_")] * target.ptx]
        lacking = [unit for unit in with_kernels if not any(serves(code.target, target.id) for code in unit)]
        if absent := [name for name in wanted if not any(serves(have, name) for have in present)]:
            what = f"{path} has no code for {' or '.join(absent)}; it has {', '.join(present) or 'no device code'}"
            findings.refuse(what, f"look for a flag or a setting of the project's that names targets; {_FOREIGN_CODE}")
        elif lacking and platform_of(target.id) == "rocm":
            kernel = next(kernel.name for code in lacking[0] for kernel in code.kernels)
            what = f"{path} has no code for {target.id} in {len(lacking)} of its {len(with_kernels)} device files"
            findings.refuse(f"{what}, such as the one with kernel {kernel}", _FOREIGN_CODE)
        _check_wave_size(path, units, target, findings)


def _check_wave_size(path: str, units: Sequence[Unit], target: BuiltTarget, findings: Findings) -> None:
    kernels = (kernel for unit in units for code in unit if serves(code.target, target.id) for kernel in code.kernels)
    if wrong := next((kernel for kernel in kernels if kernel.warp_size != target.warp_size), None):
        findings.refuse(
            f"{path} has code for {target.id} at {wrong.warp_size} lanes, not {target.warp_size}: kernel {wrong.name}",
            f"remove -mwavefrontsize64 and its like from the flags; {_FOREIGN_CODE}",
        )


def check_not_hollow(path: str, library: Library, findings: Findings) -> None:
    """Code objects with no kernel in them would pass for every target."""
    codes = [code for unit in library.units for code in unit]
    hollow = codes and not any(code.kernels or code.opaque for code in codes)
    if hollow and any(symbol.name == "__hipRegisterFunction" for symbol in library.imports):
        findings.refuse(
            f"{path} registers kernels, but its device code has none",
            "look for an #if that hides them from the device pass, such as one on __HIP_DEVICE_COMPILE__",
        )


def check_evenness(path: str, library: Library, findings: Findings) -> None:
    """Warn of a kernel that the host can launch and some target lacks. The host may know better than to launch it."""
    lacking: dict[str, set[str]] = {}
    for unit in library.units:
        names = {code.target: {kernel.name for kernel in code.kernels} for code in unit if not code.opaque}
        for target, found in names.items():
            lacking.setdefault(target, set()).update(set().union(*names.values()) - found)
    if not (any(lacking.values()) and (section := library.elf.section(".rodata"))):
        return
    # The host registers each kernel by its name, which is then among its strings.
    registered = set(str(library.elf.section_data(section), "latin-1").split("\0"))
    for target, names_lacking in lacking.items():
        if absent := names_lacking & registered:
            findings.warn(
                f"{path} lacks {len(absent)} of its kernels for {target}, such as {min(absent)}",
                "put #if tests of the target inside a kernel's body, not around the kernel or its launch",
                'launching one of them on that GPU fails with "invalid device function"',
            )
