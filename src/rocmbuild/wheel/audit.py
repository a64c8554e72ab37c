"""The audit that every wheel passes before it is handed over, and that `inspect` repeats on anyone's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmbuild.binary import Library
from rocmbuild.binary.elf import EM_AMDGPU, ET_DYN
from rocmbuild.errors import BuildError, Findings, Problem, say_warnings
from rocmbuild.machine import Machine
from rocmbuild.settings import Settings, value_or
from rocmbuild.wheel import audit_code, audit_links, runtimes
from rocmbuild.wheel.contents import Contents
from rocmbuild.wheel.loader import Loader
from rocmbuild.wheel.record import BuiltTarget


@dataclass(frozen=True)
class Build:
    """What is known of a wheel only while it is being built, for the machine at hand."""

    folders: Sequence[Path] = ()  # the project's and the build's
    link_folders: Sequence[Path] = ()


def audit(contents: Contents, machine: Machine, environment: Mapping[str, str], build: Build | None = None) -> Findings:
    """Judge a wheel. Without `build` it may be meant for another machine, so what this one lacks is no fault."""
    findings = Findings(notes=list(contents.notes))
    loader = Loader(machine, contents.libraries, environment, build.link_folders if build else ())
    extensions = {extension.path: extension for extension in contents.record.extensions} if contents.record else {}
    for path in extensions.keys() - contents.libraries.keys():
        findings.refuse(
            f"{path} is in the build record, but it is missing or is not a library", "build the wheel again"
        )
    audit_code.check_soundness("the bundle", contents.loose_units, findings)
    for path, library in contents.libraries.items():
        if contents.name and path not in extensions and not runtimes.PLATFORM_DISTRIBUTION.fullmatch(contents.name):
            audit_links.check_not_copied(path, library, findings)
        if extensions and path not in extensions:
            continue  # package data, which may be for any platform and may never be loaded
        audit_code.check_soundness(path, library.units, findings)
        audit_code.check_not_hollow(path, library, findings)
        audit_code.check_evenness(path, library, findings)
        if library.elf.type == ET_DYN and library.elf.machine != EM_AMDGPU:
            uses_torch = runtimes.links_torch(library.dynamic.needed)
            uses_torch |= path in extensions and extensions[path].torch_abi is not None
            _check_links(path, library, machine, loader, build, uses_torch, findings)
    _check_targets(contents, findings)
    return findings


def enforce(findings: Findings, settings: Settings) -> None:
    """Print the warnings, and stop if there is a problem."""
    strict = value_or(settings.audit, "strict") == "strict"
    say_warnings(findings.warnings + ([] if strict else findings.problems))
    if strict and findings.problems:
        verdict = Problem("the wheel failed its audit and was not written (ROCMBUILD_AUDIT=warn writes it even so)")
        raise BuildError(verdict, *findings.problems)


def _check_targets(contents: Contents, findings: Findings) -> None:
    if not (record := contents.record):
        return
    if not record.extensions:  # another backend's, which may keep each target in a library of its own
        units = [tuple(code for unit in contents.units for code in unit)]
        audit_code.check_targets("the wheel", units, record.targets, findings)
    known: dict[str, BuiltTarget] = {target.id: target for target in record.targets}
    for extension in record.extensions:
        if library := contents.libraries.get(extension.path):
            targets = [known[name] for name in extension.targets if name in known]
            audit_code.check_targets(extension.path, library.units, targets, findings)


def _check_links(
    path: str,
    library: Library,
    machine: Machine,
    loader: Loader,
    build: Build | None,
    uses_torch: bool,
    findings: Findings,
) -> None:
    binding = loader.bind(path, library)
    audit_links.check_run_paths(path, library, machine, build.folders if build else (), findings)
    if build:
        audit_links.check_runtime(path, library, loader, uses_torch, findings)
        audit_links.check_needed_files(path, binding, machine, build.folders, findings)
        undefined = [symbol.name for symbol in binding.undefined]
    else:
        # A symbol of torch's, or one with a version, was found at link time, and is in some other machine's copy.
        # One of Python's may be in another version of it.
        names = (symbol.name for symbol in binding.undefined if not symbol.version)
        undefined = [name for name in names if not (uses_torch and runtimes.is_torch_symbol(name))]
        undefined = [name for name in undefined if not runtimes.is_python_symbol(name)]
        if binding.missing:
            findings.note(f"the symbols of {path} went unchecked, as this machine has no {', '.join(binding.missing)}")
    if not binding.missing:
        audit_links.check_symbols(path, undefined, findings)
