"""Compile and link tiny stand-ins with the build's own commands.

HIP's headers take a second to parse in every pass, so they are tried once for a toolchain, on one target. Each
extension's flags, targets and libraries are tried on a kernel that includes nothing.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rocmbuild import flags
from rocmbuild.errors import Findings, Problem
from rocmbuild.machine import Rocm
from rocmbuild.preflight.causes import explain
from rocmbuild.preflight.passes import Passes
from rocmbuild.project.model import HOST_SUFFIXES, Extension
from rocmbuild.targets import Target
from rocmbuild.user_flags.options import read_options

if TYPE_CHECKING:
    from rocmbuild.plan import Plan, PlannedExtension

_HERE = Path(__file__).parent
_FOR_OWN_FILES = ("-D", "-U", "-I", "-iquote", "-include", "-imacros")
_TIMEOUT = 300  # seconds
_NOTHING = Path(os.devnull)
_OUT = "{scratch}/"  # filled in as a command is run, so that it stays out of the cache's key


@dataclass(frozen=True)
class Step:
    purpose: str  # completes "cannot ..."
    command: tuple[str, ...]


Trial = tuple[Step, ...]


def run_trials(plan: Plan, findings: Findings) -> None:
    passes = Passes(plan)
    trials = {passes.key([step.command for step in trial]): trial for trial in _trials(plan)}
    pending = {key: trial for key, trial in trials.items() if not passes.has(key)}
    fixes = set()
    with ThreadPoolExecutor(max(1, plan.jobs)) as pool:
        for key, problem in zip(pending, pool.map(lambda trial: _run(trial, plan), pending.values()), strict=True):
            if not problem:
                passes.add(key)
            elif problem.fix not in fixes:  # one broken part fails several trials
                fixes.add(problem.fix)
                findings.add_problems([problem])


def _trials(plan: Plan) -> Iterator[Trial]:
    if plan.platform == "rocm" and plan.machine.rocm and plan.targets:
        yield _toolchain_trial(plan.machine.rocm, plan.targets[0])
    for planned in plan.extensions:
        yield tuple(_extension_trial(plan, planned))


def _toolchain_trial(rocm: Rocm, target: Target) -> Trial:
    major, minor = rocm.hip_version[:2]
    headers = [] if rocm.include_dir == Path("/usr/include") else ["-isystem", str(rocm.include_dir)]
    command = [*flags.clang(rocm), "-x", "hip", "-std=c++17", "-O1", "-fPIC", f"--offload-arch={target.id}", *headers]
    command += [f"-DEXPECTED_HIP={major * 100 + minor}", *_compile("with_headers.hip")]
    return (Step("compile a small HIP kernel", tuple(command)),)


def _extension_trial(plan: Plan, planned: PlannedExtension) -> Iterator[Step]:
    machine, name, targets = plan.machine, planned.extension.name, planned.targets
    extension, objects = _stand_in(planned.extension, plan), []
    purpose = f"compile a small kernel for {', '.join(target.id for target in targets)} with the flags of {name}"
    if targets and plan.platform == "rocm" and machine.rocm:
        command = [*flags.clang(machine.rocm), *flags.hip_arguments(plan, extension, prelude=_NOTHING)]
        command += [*(f"--offload-arch={target.id}" for target in targets), "-nogpuinc", "-w", *_compile("bare.hip")]
        objects.append(command[-1])
        yield Step(purpose, tuple(command))
    elif targets and machine.cuda:
        command = [
            *flags.nvcc(machine.cuda),
            *flags.nvcc_arguments(plan, extension, targets[:1]),
            *_compile("bare.hip"),
        ]
        objects.append(command[-1])
        yield Step(purpose, tuple(command))
    suffixes = {source.suffix for source in extension.sources} & HOST_SUFFIXES
    for c in sorted({suffix == ".c" for suffix in suffixes}):
        command = [
            *flags.host_compiler(machine, c=c),
            *flags.host_arguments(plan, extension, None, c=c, prelude=_NOTHING),
        ]
        command += ["-w", *_compile("host.c" if c else "host.cpp")]
        objects.append(command[-1])
        yield Step(f"compile a small {'C' if c else 'C++'} file with the flags of {name}", tuple(command))
    if objects:
        command = [*flags.link_command(plan, extension, targets), *objects, *flags.link_arguments(plan, extension)]
        yield Step(f"link a small library as {name} would be linked", (*command, "-o", f"{_OUT}trial.so"))


def _compile(source: str) -> list[str]:
    return ["-c", str(_HERE / source), "-o", f"{_OUT}{source}.o"]


def _stand_in(extension: Extension, plan: Plan) -> Extension:
    """The extension without the parts that need its own files. Extensions that then look alike share one trial."""
    built_here = {planned.wheel_path.name.removeprefix("lib").removesuffix(".so") for planned in plan.extensions}
    return replace(
        extension,
        name="trial",
        include_dirs=(),
        defines=(),
        device_flags=_without_own_files(extension.device_flags),
        host_flags=_without_own_files(extension.host_flags),
        libraries=tuple(name for name in extension.libraries if name not in built_here),
        link_flags=tuple(flag for flag in extension.link_flags if not _is_own_input(flag, built_here)),
    )


def _without_own_files(words: Sequence[str]) -> tuple[str, ...]:
    options = read_options(words, "the flags", Findings())
    return tuple(word for option in options if option.name not in _FOR_OWN_FILES for word in option.words)


def _is_own_input(flag: str, built_here: set[str]) -> bool:
    return flag.removeprefix("-l") in built_here if flag.startswith("-") else flag.endswith(".o")


def _run(trial: Trial, plan: Plan) -> Problem | None:
    with tempfile.TemporaryDirectory(prefix="trial-", dir=plan.workspace.dir) as scratch:
        # Relative, as nvcc hands its paths to a shell.
        folder = os.path.relpath(scratch, plan.workspace.stage)
        for step in trial:
            command = [word.replace(_OUT, f"{folder}/") for word in step.command]
            if (output := _failure(command, plan)) and (
                problem := explain(step.purpose, command, output, plan.machine)
            ):
                return problem
    return None


def _failure(command: list[str], plan: Plan) -> str:
    """What the command printed, if it failed."""
    try:
        result = subprocess.run(
            command,
            cwd=plan.workspace.stage,
            env={**plan.environment, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        return f"error: it did not finish in {_TIMEOUT} s"
    except OSError as error:
        return f"error: it cannot be run ({error.strerror})"
    return (result.stdout.decode(errors="replace") or f"exit status {result.returncode}") if result.returncode else ""
