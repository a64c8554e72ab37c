"""The whole path from a project's folder to a wheel or an sdist. The hooks and the commands both come here."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rocmbuild import project
from rocmbuild.errors import Findings
from rocmbuild.project.table import read_table
from rocmbuild.settings import Request, Settings
from rocmbuild.workspace import Workspace, open_workspace

if TYPE_CHECKING:
    from rocmbuild.machine import Machine
    from rocmbuild.plan import Plan


@contextmanager
def _opened(root: Path, request: Request, *, compiling: bool = False) -> Iterator[tuple[Workspace, Settings]]:
    settings = request.settings(read_table(root), root, compiling=compiling)
    with open_workspace(root, settings) as workspace:
        yield workspace, settings


@contextmanager
def planned(root: Path, request: Request, machine: Machine | None = None) -> Iterator[Plan]:
    """The checked Plan for a project, whose build folder stays locked for as long as the Plan is in use.

    `machine` is for a caller that has already detected it with these settings.
    """
    from rocmbuild.detect import detect
    from rocmbuild.plan import make_plan

    with _opened(root, request, compiling=True) as (workspace, settings):
        findings = Findings()
        machine = machine or detect(settings, findings)
        with findings.collecting():
            loaded = project.load(workspace, settings, machine, findings)
            plan = make_plan(workspace, loaded, settings, machine, request.environment, findings)
        findings.raise_problems()
        yield plan


def build_wheel(
    root: Path, out_dir: Path, request: Request, machine: Machine | None = None, *, editable: bool = False
) -> Path:
    from rocmbuild import wheel
    from rocmbuild.compile import build_libraries
    from rocmbuild.summary import announce

    with planned(root, request, machine) as plan:
        announce(plan)
        libraries = build_libraries(plan)
        return (wheel.assemble_editable if editable else wheel.assemble)(plan, libraries, out_dir)


def build_sdist(root: Path, out_dir: Path, request: Request) -> Path:
    from rocmbuild.wheel import finish_sdist

    with _opened(root, request) as (workspace, settings):
        return finish_sdist(project.package(workspace, settings, "build_sdist"), out_dir)


def prepare_metadata(root: Path, out_dir: Path, request: Request) -> Path:
    with _opened(root, request) as (workspace, settings):
        made = project.package(workspace, settings, "prepare_metadata_for_build_wheel")
        return Path(shutil.copytree(made, out_dir / made.name, dirs_exist_ok=True))


def build_requirements(root: Path, request: Request) -> list[str]:
    with _opened(root, request) as (workspace, settings):
        return project.requires(workspace, settings)
