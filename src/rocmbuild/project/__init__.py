"""Reads a project: its `[tool.rocmbuild]` table, its `setup.py`, or both."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rocmbuild.errors import Findings
    from rocmbuild.machine import Machine
    from rocmbuild.project.model import Project
    from rocmbuild.settings import Settings
    from rocmbuild.workspace import Workspace


def load(workspace: Workspace, settings: Settings, machine: Machine, findings: Findings) -> Project:
    """The project's extensions, and a wheel of everything else in it."""
    from rocmbuild.project import needs, omissions, packager, table

    _check_source_date()
    if not _has_setup_py(workspace):
        workspace.remove_leftovers()  # first, or setuptools' `build` would pass for the project's own
    declared = tuple(needs.with_needs(each, workspace, machine) for each in table.read_extensions(workspace, findings))
    if _has_setup_py(workspace):
        from rocmbuild.project import setup_py

        project = setup_py.load(workspace, settings, machine, findings)
        return replace(project, extensions=(*declared, *project.extensions))
    project = packager.project_of(packager.run_hook(workspace, "build_wheel"), declared)
    if not findings.problems:
        omissions.check(project, workspace, findings)
    return project


def requires(workspace: Workspace, settings: Settings) -> list[str]:
    """What the project needs installed before it can be built, beyond its `[build-system]` table."""
    if not _has_setup_py(workspace):
        return []
    from rocmbuild.project import setup_py

    return setup_py.requires(workspace, settings)


def package(workspace: Workspace, settings: Settings, hook: str) -> Path:
    """Run one of setuptools' hooks that compiles nothing, and return what it made, inside the build folder."""
    from rocmbuild.project import packager

    _check_source_date()
    if not _has_setup_py(workspace):
        workspace.remove_leftovers()
        return packager.run_hook(workspace, hook)
    from rocmbuild.project import setup_py

    return setup_py.run_hook(workspace, settings, hook, packager.fresh_output(workspace, hook))


def _check_source_date() -> None:
    """setuptools reads SOURCE_DATE_EPOCH first, and would fail on a bad one without naming it."""
    from rocmbuild.wheel.archive import source_date

    source_date(os.environ)


def _has_setup_py(workspace: Workspace) -> bool:
    return (workspace.stage / "setup.py").is_file()
