"""When a HIP file may be compiled in stages and parts, and with which options a part is compiled."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from rocmbuild import flags
from rocmbuild.machine import Rocm
from rocmbuild.plan import Plan
from rocmbuild.project.model import Extension
from rocmbuild.settings import value_or
from rocmbuild.targets import Target

# Before 19, host passes share one name for their device code. From 23, the driver has other steps.
_KNOWN_CLANGS = range(19, 23)

NO_OPTIMISER = ("-Xclang", "-disable-llvm-passes")

# These change the driver's own steps, or the form of what it makes.
_DRIVER_OPTIONS = (
    *("--offload-", "-foffload-", "-flto", "-fsanitize", "-fprofile", "-fcoverage", "-fembed", "-fpass-plugin"),
    *("-Xoffload-", "-Xarch_gfx", "-save-temps", "--save-temps", "-cuid", "-fuse-cuid", "-Rpass", "-gsplit-dwarf", "@"),
)
_WITH_A_VALUE_FOR_CODE_GENERATION = ("-mllvm", "-Xclang")
_WITH_A_VALUE_FOR_THE_FRONT_END = ("-include", "-imacros", "-isystem", "-iquote", "-I", "-D", "-U")


@dataclass(frozen=True)
class Cut:
    """How each file of an extension is cut.

    A cut after the optimiser leaves every kernel as in the whole file, but about a third of the work in one job.
    A cut before it shares out nearly all the work, which is worth more where there are few files.
    """

    most_parts: int
    after_optimiser: bool = True


# The steps are wide, so that adding a file seldom compiles the others again.
_CUT_BY_FILES = {4: Cut(24, after_optimiser=False), 8: Cut(12, after_optimiser=False), 32: Cut(6), 128: Cut(2)}


def is_off(plan: Plan) -> bool:
    return value_or(plan.settings.split, "auto") == "off"


def obstacle(plan: Plan, rocm: Rocm, extension: Extension) -> str | None:
    """Why this extension's files are left to clang's driver, if they are."""
    if is_off(plan):
        return "`split` is off"
    if flags.is_relocatable(extension):
        return "its device code is relocatable"
    if rocm.clang_version[0] not in _KNOWN_CLANGS:
        return f"splitting is not known to be right with clang {rocm.clang_version[0]}"
    for tool in ("clang-offload-bundler", "ld.lld"):
        if not (rocm.llvm_bin / tool).exists():
            return f"{rocm.llvm_bin} has no {tool}"
    return next((f"it uses {flag}" for flag in extension.device_flags if flag.startswith(_DRIVER_OPTIONS)), None)


def cut_for(rocm: Rocm, extension: Extension, files: int) -> Cut | None:
    """With many files there are jobs enough already, and parts would only cost."""
    if not all((rocm.llvm_bin / tool).exists() for tool in ("llvm-dis", "llvm-link")):
        return None
    # Only the optimiser makes a function private to its part. The linker would refuse two copies, or keep one,
    # whose addresses in LDS are right for the kernels of one part alone.
    if _optimisation_level(flags.for_pass(extension.device_flags, "device")) == "-O0":
        return None
    return next((cut for most_files, cut in _CUT_BY_FILES.items() if files <= most_files), None)


def _optimisation_level(arguments: list[str]) -> str:
    """The last one given, but one after `-Xclang` wins wherever it stands."""
    levels = [(before == "-Xclang", flag) for before, flag in pairwise(["", "-O3", *arguments]) if flag[:2] == "-O"]
    return sorted(levels, key=lambda level: level[0])[-1][1]


def part_arguments(plan: Plan, extension: Extension, target: Target, cut: Cut) -> list[str]:
    """Have clang compile device bitcode as the rest of a device pass would."""
    arguments = ["-x", "ir", "--target=amdgcn-amd-amdhsa", f"-mcpu={target.id}", "-nogpulib", "-fPIC", "-O3"]
    arguments += ["-mllvm", "-amdgpu-internalize-symbols", "-Wno-unused-command-line-argument"]
    arguments += NO_OPTIMISER if cut.after_optimiser else ()
    given = iter([*flags.code_object_arguments(plan.machine), *flags.for_pass(extension.device_flags, "device")])
    for flag in given:
        if flag in _WITH_A_VALUE_FOR_CODE_GENERATION:
            arguments += [flag, next(given, "")]
        elif flag in _WITH_A_VALUE_FOR_THE_FRONT_END:
            next(given, "")
        elif flag.startswith(("-O", "-f", "-g", "-m", "-W", "-w")) and not flag.startswith(("-march", "-mcpu", "-Wp,")):
            arguments.append(flag)
    return arguments
