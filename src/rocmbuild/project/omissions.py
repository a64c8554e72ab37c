"""Warns where a TOML project's wheel would lack its kernels or its Python package."""

from __future__ import annotations

from rocmbuild.errors import Findings
from rocmbuild.files import read_toml
from rocmbuild.project.model import DEVICE_SUFFIXES, Project
from rocmbuild.wheel.archive import names_in
from rocmbuild.workspace import Workspace


def check(project: Project, workspace: Workspace, findings: Findings) -> None:
    stage = workspace.stage
    kernels = [] if project.extensions else sorted(path for path in stage.rglob("*") if path.suffix in DEVICE_SUFFIXES)
    if kernels:
        findings.warn(
            f"the project has {kernels[0].relative_to(stage)} but declares no extension, so nothing is compiled",
            "add a [[tool.rocmbuild.extension]] table with `name` and `sources` to pyproject.toml",
        )
    _check_backend(project, workspace, findings)
    packed = {name.partition("/")[0] for name in names_in(project.base_wheel) if name.endswith(".py")}
    packages = {extension.name.partition(".")[0] for extension in project.extensions if "." in extension.name}
    for package in sorted(packages - packed):
        if init := min(stage.glob(f"**/{package}/__init__.py"), default=None):
            folder = init.parent.relative_to(stage)
            findings.warn(
                f"the wheel will have the extensions of `{package}`, but not its Python files in {folder}",
                f'add [tool.setuptools.packages.find] with where = ["{folder.parent}"] and include = ["{package}*"]',
            )


def _check_backend(project: Project, workspace: Workspace, findings: Findings) -> None:
    """`rocmbuild wheel` builds the table's extensions whatever [build-system] says, and an installer does not."""
    table = read_toml(workspace.root / "pyproject.toml").get("build-system") if project.extensions else None
    if isinstance(table, dict) and table.get("build-backend") != "rocmbuild.backend" and "backend-path" not in table:
        findings.warn(
            "pip and uv will not build the extensions, as [build-system] does not name rocmbuild's backend",
            'set build-backend = "rocmbuild.backend" in pyproject.toml',
        )
