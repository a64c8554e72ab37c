"""Find the C and C++ compilers for the sources that have no device code."""

from __future__ import annotations

import re
import shlex

from rocmbuild.errors import Findings
from rocmbuild.probes.packages import find_distribution, host_fix
from rocmbuild.probes.system import System

Command = tuple[str, ...]


def find_host_compilers(system: System, findings: Findings) -> tuple[Command, Command]:
    """The commands for C++ and for C. One that cannot be found is empty."""
    cxx = _named("CXX", system, findings) if system.variable("CXX") else _on_path(system, "c++", "g++", "clang++")
    cc = _named("CC", system, findings) if system.variable("CC") else _on_path(system, "cc", "gcc", "clang")
    if not cxx and not system.variable("CXX"):
        findings.refuse("no C++ compiler was found (c++, g++, clang++)", host_fix("cxx", find_distribution(system)))
    return cxx, cc


def _on_path(system: System, *names: str) -> Command:
    return next(((str(path),) for path in map(system.which, names) if path), ())


def _named(variable: str, system: System, findings: Findings) -> Command:
    text = system.environment[variable]
    try:
        words = [text] if system.which(text) else shlex.split(text)
    except ValueError:
        words = [text]
    if len(words) > 1 and re.fullmatch(r"(.*/)?s?ccache", words[0]):
        words = words[1:]  # rocmbuild runs the cache itself
    if program := system.which(words[0]):
        return (str(program), *words[1:])
    findings.refuse(f"{variable} is {text!r}, which is not a program on PATH", f"correct {variable}, or unset it")
    return ()
