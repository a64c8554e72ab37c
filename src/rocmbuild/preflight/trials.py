"""Compile and link tiny stand-ins with the build's own commands.

HIP's headers take a second to parse in every pass, so they are tried once for a toolchain, in one pass. Each
extension's flags, targets and libraries are tried on a kernel that includes nothing.
"""

from __future__ import annotations

import os
import re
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
from rocmbuild.preflight.causes import BAD_FLAG, explain
from rocmbuild.preflight.passes import Passes
from rocmbuild.project.model import HOST_SUFFIXES, Extension
from rocmbuild.targets import Target
from rocmbuild.user_flags.options import read_options

if TYPE_CHECKING:
    from rocmbuild.plan import Plan, PlannedExtension

_FOR_OWN_FILES = ("-D", "-U", "-I", "-iquote", "-include", "-imacros")
_LACKS_OWN_SYMBOLS = re.compile(r"version script assignment|undefined (symbol|reference)")  # as a stand-in must
_TIMEOUT = 300  # seconds
_NOTHING = Path(os.devnull)
# Filled in as a command is run, to stay out of the cache's key: each isolated build has rocmbuild somewhere new.
_HERE, _OUT = "{here}/", "{scratch}/"


@dataclass(frozen=True)
class Step:
    purpose: str  # completes "cannot ..."
    command: tuple[str, ...]
    links: bool = False


Trial = tuple[Step, ...]


def run_trials(plan: Plan, findings: Findings) -> None:
    passes = Passes(plan)
    trials = {passes.key([step.command for step in trial]): trial for trial in _trials(plan)}
    pending = {key: trial for key, trial in trials.items() if not passes.has(key)}
    with ThreadPoolExecutor(max(1, plan.jobs)) as pool:
        results = dict(zip(pending, pool.map(lambda trial: _run(trial, plan), pending.values()), strict=True))
    distinct: dict[str, Problem] = {}
    for key, problems in results.items():
        if not problems:
            passes.add(key)
        for problem in problems:  # one missing part fails many steps, but each bad flag is news
            complaint = problem.what.partition("\n")[2]
            distinct.setdefault(complaint if problem.cause == BAD_FLAG else problem.fix, problem)
    findings.add_problems(distinct.values())


def _trials(plan: Plan) -> Iterator[Trial]:
    if plan.platform == "rocm" and plan.machine.rocm and plan.targets:
        yield _toolchain_trial(plan.machine.rocm, plan.targets[0])
    for planned in plan.extensions:
        yield tuple(_extension_trial(plan, planned))


def _toolchain_trial(rocm: Rocm, target: Target) -> Trial:
    major, minor = rocm.hip_version[:2]
    headers = [] if rocm.include_dir == Path("/usr/include") else ["-isystem", str(rocm.include_dir)]
    command = [*flags.clang(rocm), "-x", "hip", "-std=c++17", "-O1", "-fPIC", f"--offload-arch={target.id}", *headers]
    command += ["--cuda-device-only", f"-DEXPECTED_HIP={major * 100 + minor}", *_compile("with_headers.hip")]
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
        yield Step(f"link a small library as {name} would be linked", (*command, "-o", f"{_OUT}trial.so"), links=True)


def _compile(source: str) -> list[str]:
    return ["-c", f"{_HERE}{source}", "-o", f"{_OUT}{source}.o"]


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


def _run(trial: Trial, plan: Plan) -> list[Problem]:
    problems: list[Problem] = []
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory(prefix="trial-", dir=plan.workspace.dir) as scratch:
        folder = os.path.relpath(scratch, plan.workspace.stage)  # as nvcc hands its paths to a shell
        for step in trial:
            if step.links and problems:
                break
            command = [word.replace(_OUT, f"{folder}/").replace(_HERE, f"{here}/") for word in step.command]
            output = _failure(command, plan)
            if output and not (step.links and _LACKS_OWN_SYMBOLS.search(output)):
                problems.append(explain(f"{command[0]} cannot {step.purpose}", output, plan.machine))
    return problems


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
