"""Check every ROCm install that is found, and choose the one to build with."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rocmbuild.errors import Findings, Problem
from rocmbuild.machine import Python, Rocm, RocmSighting, Torch, dotted
from rocmbuild.probes.clang import Clang, question_clang
from rocmbuild.probes.packages import INSTALL_GUIDE, find_distribution, rocm_fix
from rocmbuild.probes.rocm_layout import VERSION_SOURCES, Layout, holds_rocm, survey
from rocmbuild.probes.rocm_search import awaits_init, none_found, places, root_meant
from rocmbuild.probes.system import System, exists, matches
from rocmbuild.settings import Given

OLDEST_HIP = (5, 7)


@dataclass(frozen=True)
class _Candidate:
    layout: Layout
    origin: str
    problems: tuple[Problem, ...]

    def sighting(self) -> RocmSighting:
        return RocmSighting(self.layout.root, self.origin, self.layout.kind, self.layout.hip_version, self.problems)


def find_rocm(
    given: Given[Path] | None, python: Python, torch: Torch | None, system: System, findings: Findings
) -> tuple[Rocm | None, tuple[RocmSighting, ...]]:
    """The install to use, and all that were seen, that one first. With none to use, `findings` says why."""
    candidates = _ranked(_candidates(given, python, system), torch)
    if given and not any(candidate.origin == given.origin for candidate in candidates):
        _refuse_given(given, candidates, findings)
        return None, ()
    # The user's choice is not second-guessed, and neither is a pip SDK that they installed in order to compile.
    binding = [each for each in candidates if (each.origin == given.origin if given else awaits_init(each.layout.root))]
    checked, rocm = [], None
    for candidate in binding or candidates:
        if not candidate.problems and candidate.layout.clang:
            clang = question_clang(candidate.layout.clang, system)
            rocm = _assemble(candidate.layout, clang, findings)
            candidate = candidate if rocm else replace(candidate, problems=(_broken(candidate.layout, clang),))
        checked.append(candidate)
        if rocm:
            break
    if not checked:
        findings.add_problems([none_found(python, system)])
        return None, ()
    best = checked[-1] if rocm else checked[0]
    others = [next((seen for seen in checked if seen.layout == each.layout), each) for each in candidates]
    others.remove(best)
    _report(best, others, findings)
    return rocm, tuple(candidate.sighting() for candidate in (best, *others))


def _candidates(given: Given[Path] | None, python: Python, system: System) -> list[_Candidate]:
    meant = root_meant(given.value) if given and exists(given.value) else None
    named = [(meant, given.origin)] if given and meant else []
    # A distribution's hipcc is on everybody's PATH, which says nothing of what the user prefers.
    found = sorted(places(python, system), key=lambda place: place[0] == system.path("/usr"))
    distribution, seen, candidates = find_distribution(system), set(), []
    for root, origin in (*named, *found):
        identity = (root / "include/hip").resolve() if holds_rocm(root) else None
        if identity and identity not in seen:
            seen.add(identity)
            # From ROCm 7.9, /opt/rocm holds links into one of its `core-X.Y` folders, but not to all of it.
            inner = identity.parent.parent
            layout = survey(inner if inner.parent == root.resolve() else root, system)
            candidates.append(_Candidate(layout, origin, tuple(_problems(layout, distribution))))
    return candidates


def _ranked(candidates: list[_Candidate], torch: Torch | None) -> list[_Candidate]:
    """Usable installs first, and among them the closest to torch's HIP. Ties keep the order of the search."""
    wanted = (torch and torch.hip_version) or ()

    def distance(candidate: _Candidate) -> tuple[bool, ...]:
        version = candidate.layout.hip_version or (0,)
        return bool(candidate.problems), version[:1] != wanted[:1], version[:2] != wanted[:2]

    return sorted(candidates, key=distance)


def _problems(layout: Layout, distribution: str) -> Iterator[Problem]:
    root, version = layout.root, layout.hip_version
    if awaits_init(root):
        yield Problem(f"the ROCm SDK in {root.parent} has not unpacked its development files", "run: rocm-sdk init")
        return
    if version and version < OLDEST_HIP:
        yield Problem(
            f"HIP {dotted(version)} in {root} is too old: rocmbuild needs HIP {dotted(OLDEST_HIP)} or newer",
            f"install a newer ROCm ({INSTALL_GUIDE}), and set ROCM_PATH to it if it is not in /opt/rocm",
        )
        return
    parts = [
        ("clang", layout.clang, "the compiler (clang++)"),
        ("hip", layout.include_dir, "the HIP headers (include/hip/hip_runtime.h)"),
        ("hip", layout.runtime, "the HIP runtime (libamdhip64.so)"),
        ("bitcode", layout.bitcode_dir, "the device libraries (amdgcn/bitcode/ocml.bc)"),
    ]
    if missing := {what: part for part, path, what in parts if not path}:
        llvm = re.search(r"llvm-([0-9]+)", str(layout.clang))
        fix = rocm_fix(missing.values(), layout.kind, distribution, int(llvm[1]) if llvm else None)
        yield Problem(f"the ROCm in {root} lacks {', '.join(missing)}", fix)
    if not version and layout.include_dir:
        yield Problem(
            f"cannot read the HIP version of the ROCm in {root}",
            f"reinstall its HIP headers: {rocm_fix(['hip'], layout.kind, distribution)}",
            f"tried {', '.join(VERSION_SOURCES)}, `bin/hipcc --version` and the name of libamdhip64",
        )


def _assemble(layout: Layout, clang: Clang, findings: Findings) -> Rocm | None:
    if not (clang.version and layout.clang and layout.hip_version):
        return None
    assert layout.include_dir and layout.runtime and layout.bitcode_dir
    if clang.better_gcc:
        findings.note(f"using the GCC in {clang.better_gcc}, because the one in {clang.gcc} has no C++ library")
    bitcode = matches(layout.bitcode_dir, "oclc_isa_version_*.bc")
    with_bitcode = frozenset(path.stem.replace("oclc_isa_version_", "gfx") for path in bitcode)
    # A `-strict` processor shares the bitcode of its namesake.
    in_both = frozenset(name for name in clang.processors if name.removesuffix("-strict") in with_bitcode)
    return Rocm(
        root=layout.root,
        hip_version=layout.hip_version,
        clang=layout.clang,
        clang_version=clang.version,
        llvm_bin=clang.folder,
        include_dir=layout.include_dir,
        runtime=layout.runtime,
        bitcode_dir=layout.bitcode_dir,
        gcc_dir=clang.better_gcc,
        release=layout.release,
        kind=layout.kind,
        processors=in_both or clang.processors or with_bitcode,
        default_gcc=clang.gcc,
    )


def _broken(layout: Layout, clang: Clang) -> Problem:
    what = f"cannot read the version of {layout.clang}: `clang++ -v` {clang.failure or 'did not print one'}"
    return Problem(what, f"reinstall the ROCm in {layout.root}, or set ROCM_PATH to another")


def _named(candidate: _Candidate) -> str:
    return f"{candidate.layout.root} (HIP {dotted(candidate.layout.hip_version)})"


def _alternative(candidates: list[_Candidate], origin: str) -> str:
    usable = next((candidate for candidate in candidates if not candidate.problems), None)
    if not usable:
        return ""
    variable = origin if origin.isupper() and origin != "CONDA_PREFIX" else "ROCM_PATH"
    spelling = f"{origin}=" if origin.startswith("-") else f"{variable}="
    return f"use {_named(usable)}: {spelling}{shlex.quote(str(usable.layout.root))}"


def _report(best: _Candidate, others: list[_Candidate], findings: Findings) -> None:
    alternative = _alternative(others, best.origin)
    for problem in best.problems:
        fix = f"{problem.fix}\nor {alternative}" if alternative else problem.fix
        findings.refuse(f"{problem.what} (found through {best.origin})", fix, problem.cause)
    if best.problems:
        return
    if others:
        findings.note(f"using the ROCm in {_named(best)}, found through {best.origin}")
    for other in others:
        if "distribution" in (best.layout.kind, other.layout.kind) and other.layout.include_dir:
            findings.warn(
                f"there are other HIP headers in {_named(other)}; this build takes everything from {_named(best)}",
                "remove the one that you do not use, or choose with ROCM_PATH",
            )
        else:
            findings.note(f"not using the ROCm in {_named(other)}; ROCM_PATH chooses the install")


def _refuse_given(given: Given[Path], candidates: list[_Candidate], findings: Findings) -> None:
    reason = "holds no ROCm (no include/hip, no libamdhip64)" if exists(given.value) else "does not exist"
    fix = _alternative(candidates, given.origin) or f"install ROCm ({INSTALL_GUIDE}) and name its root, as /opt/rocm is"
    findings.refuse(f"{given.origin} is {str(given.value)!r}, which {reason}", fix)
