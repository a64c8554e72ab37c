"""From compiled libraries to a finished wheel: add the guards and the record, audit, tag and write."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from packaging.tags import Tag

from rocmbuild.binary import Library, Malformed, map_file, read_library
from rocmbuild.errors import Findings, refusal, say
from rocmbuild.machine import Machine, Version
from rocmbuild.settings import Settings, value_or
from rocmbuild.targets import Target
from rocmbuild.wheel import archive, editable, guard, label, runtimes, tags
from rocmbuild.wheel import record as records
from rocmbuild.wheel.archive import File, Files
from rocmbuild.wheel.audit import Build, audit, enforce
from rocmbuild.wheel.contents import Contents, open_contents, read_libraries
from rocmbuild.wheel.describe import record_of, record_of_plan
from rocmbuild.wheel.names import check_name
from rocmbuild.wheel.record import Record

if TYPE_CHECKING:
    from rocmbuild.plan import Plan


def check(plan: Plan, findings: Findings) -> None:
    """Refuse now what would otherwise stop the wheel after everything is compiled."""
    with findings.collecting():
        label.label_parts(plan.settings)
    with findings.collecting():
        tags.abi3_version(plan.settings)
    packed = set(archive.names_in(plan.project.base_wheel))
    modules = {planned.extension.name for planned in plan.extensions}
    for planned in plan.extensions:
        check_name(planned.extension, packed, modules, findings)


def assemble(plan: Plan, libraries: Mapping[str, Path], out_dir: Path) -> Path:
    """Make the wheel in `out_dir`. `libraries` has each extension's file, by the extension's name."""
    return _assemble(plan, libraries, out_dir, in_place=False)


def assemble_editable(plan: Plan, libraries: Mapping[str, Path], out_dir: Path) -> Path:
    """Make a wheel that holds what was built, and takes the Python files from the project as they are at import."""
    return _assemble(plan, libraries, out_dir, in_place=True)


def finish_sdist(made_by_setuptools: Path, out_dir: Path) -> Path:
    path = out_dir / made_by_setuptools.name
    archive.write_sdist(made_by_setuptools, path, archive.source_date(os.environ))
    return path


def finish_foreign(
    wheel: Path, out_dir: Path, settings: Settings, platform: str | None, targets: Sequence[Target], machine: Machine
) -> Path:
    """Audit another backend's wheel, and copy it to `out_dir` with a build record and the labels asked for."""
    contents, files = open_contents(wheel), archive.read_wheel(wheel)
    uses_torch = any(runtimes.links_torch(library.dynamic.needed) for library in contents.libraries.values())
    record = record_of(files, settings, machine, platform, targets, uses_torch)
    enforce(audit(replace(contents, record=record), machine, machine.environment, Build()), settings)
    findings = Findings()
    wheel_tags = label.tags_of(files)
    if value_or(settings.manylinux, False) and contents.libraries:
        linux = tags.manylinux_platform(contents.libraries, findings)
        wheel_tags = frozenset(Tag(tag.interpreter, tag.abi, linux) for tag in wheel_tags)
    findings.raise_problems()
    return _write(files, record, wheel_tags, out_dir, machine.environment)


def _assemble(plan: Plan, libraries: Mapping[str, Path], out_dir: Path, in_place: bool) -> Path:
    own = _without_stale_builds(archive.read_wheel(plan.project.base_wheel), plan)
    built = {str(p.wheel_path): File(map_file(libraries[p.extension.name]), True) for p in plan.extensions}
    compiled = _read_built(built)
    record = record_of_plan(plan, own, compiled)
    name = archive.dist_info(own).partition("-")[0]
    contents = Contents(name, read_libraries(own) | compiled, record)

    findings = Findings()
    if compiled:
        findings = audit(contents, plan.machine, plan.environment, _build_of(plan))
    generated: Files = {}
    for planned, extension in zip(plan.extensions, record.extensions, strict=True):
        guard.check_init(extension, compiled[extension.path], planned.extension.from_table, findings)
        guarded = guard.is_guarded(plan, planned)
        generated |= guard.python_files(record, extension, compiled[extension.path], guarded, own)
    enforce(findings, plan.settings)

    wheel_tags = _tags(plan, own, contents.libraries) if compiled else label.tags_of(own)
    files = editable.redirect(own, built | generated, plan.workspace) if in_place else own | built | generated
    return _write(files, record, wheel_tags, out_dir, plan.environment, plan.workspace.dir / "finished-wheel")


def _without_stale_builds(files: Files, plan: Plan) -> Files:
    """Package data can sweep up an old in-place build of an extension, which Python might prefer to the new one."""
    stems = {planned.wheel_path.with_name(planned.wheel_path.name.partition(".")[0]) for planned in plan.extensions}
    stale = re.compile(r"(.*?)(?:\.abi3|\.cpython-[^./]+)?\.so")
    return {
        name: file
        for name, file in files.items()
        if not ((match := stale.fullmatch(name)) and PurePosixPath(match[1]) in stems)
    }


def _read_built(built: Files) -> dict[str, Library]:
    libraries = {}
    for name, file in built.items():
        try:
            libraries[name] = read_library(file.data)
        except Malformed as error:
            raise refusal(f"cannot read what was built as {name}: {error}", "delete the build folder") from None
    return libraries


def _build_of(plan: Plan) -> Build:
    extensions = [planned.extension for planned in plan.extensions]
    flags = (flag for extension in extensions for flag in extension.link_flags)
    folders = [folder for extension in extensions for folder in extension.library_dirs]
    folders += [plan.workspace.stage / flag[2:] for flag in flags if flag.startswith("-L")]
    return Build((plan.workspace.dir, plan.workspace.root), folders)


def _tags(plan: Plan, own: Files, libraries: Mapping[str, Library]) -> frozenset[Tag]:
    """A false tag would send the wheel to machines where it cannot work, so `audit = warn` does not excuse one."""
    findings = Findings()
    oldest = _oldest_python(plan, own)
    interpreter, abi = tags.python_tags(libraries, oldest)
    if (asked := tags.abi3_version(plan.settings)) or abi == "abi3":
        tags.check_abi3(libraries, oldest, plan.machine, findings)
    if asked and abi != "none":
        interpreter, abi = f"cp3{asked[1]}", "abi3"
    elif findings.problems:  # the project's own claim does not hold, but its wheel works with this Python
        say(f"{findings.problems[0].what}\n  so the wheel is tagged for this version of Python alone")
        findings, (interpreter, abi) = Findings(), tags.running_python()
    manylinux = value_or(plan.settings.manylinux, False)
    platform = tags.manylinux_platform(libraries, findings) if manylinux else tags.local_platform()
    findings.raise_problems()
    return frozenset({Tag(interpreter, abi, platform)})


def _oldest_python(plan: Plan, own: Files) -> Version:
    """The Python that abi3 extensions are for: by the setting, by the project's `py_limited_api`, or this one."""
    stated = (tag.interpreter for tag in label.tags_of(own) if tag.abi == "abi3")
    minor = next((int(name[3:]) for name in stated if re.fullmatch(r"cp3[0-9]+", name)), sys.version_info.minor)
    return tags.abi3_version(plan.settings) or (3, minor)


def _write(
    files: Files,
    record: Record,
    wheel_tags: frozenset[Tag],
    out_dir: Path,
    environment: Mapping[str, str],
    keep_in: Path | None = None,
) -> Path:
    files = files | {f"{archive.dist_info(files)}/{records.FILE_NAME}": File(record.dump())}
    name, files = label.relabel(files, record.version, wheel_tags)
    archive.write_wheel(files, out_dir / name, archive.source_date(environment), keep_in)
    return out_dir / name
