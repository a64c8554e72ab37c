"""Has setuptools package a TOML project's metadata, Python files and data, in a child process."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from packaging.utils import parse_wheel_filename

from rocmbuild.errors import BuildError, refusal, say
from rocmbuild.files import read_toml
from rocmbuild.project import sdist, table
from rocmbuild.project.model import Extension, Project
from rocmbuild.workspace import Workspace

_CHILD = Path(__file__).with_name("packager_child.py")


def project_of(base_wheel: Path, extensions: tuple[Extension, ...]) -> Project:
    name, version, _, _ = parse_wheel_filename(base_wheel.name)
    return Project(name, str(version), extensions, base_wheel)


def fresh_output(workspace: Workspace, hook: str) -> Path:
    folder = workspace.dir / "packaged" / hook
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def run_hook(workspace: Workspace, hook: str) -> Path:
    """Run the hook of setuptools' own backend in the staged copy, and return the file or folder that it made."""
    output = fresh_output(workspace, hook)
    native = sdist.native_files(workspace) if hook == "build_sdist" else []
    result = subprocess.run(
        # -c, so that the child's own folder is not on its path; the child takes the current one off.
        [sys.executable, "-c", _CHILD.read_text()],
        input=json.dumps({"hook": hook, "output": str(output), "native": native, **_names(workspace)}),
        cwd=workspace.stage,
        env={**os.environ, "GIT_OPTIONAL_LOCKS": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    log = workspace.dir / "setuptools.log"
    log.write_text(result.stdout)
    if result.returncode:
        raise _failure(result.stdout.replace(str(workspace.stage), str(workspace.root)), log)
    for names in dict.fromkeys(re.findall(r"^rocmbuild: left out (.*)", result.stdout, re.MULTILINE)):
        say(f"not packaged, as no extension belongs there: {names}. To choose, use [tool.setuptools.packages.find]")
    return next(path for path in output.iterdir() if path.suffix in (".whl", ".gz", ".dist-info"))


def _names(workspace: Workspace) -> dict[str, object]:
    """What tells the child which of the folders at the top is the project's package."""
    path = workspace.root / "pyproject.toml"
    metadata = read_toml(path).get("project") if path.is_file() else None
    name = str(metadata.get("name", "")) if isinstance(metadata, dict) else ""
    tops = [str(each.get("name")).partition(".")[0] for each in table.extension_tables(workspace.root)]
    return {"project": re.sub(r"[-_.]+", "_", name).lower(), "tops": [top for top in tops if top.isidentifier()]}


def _failure(output: str, log: Path) -> BuildError:
    lines = output.strip().splitlines()
    # The child prints its exception after this mark; a configuration error has its detail in an earlier line.
    start = max((index for index, line in enumerate(lines) if line == "rocmbuild: failed"), default=len(lines) - 8)
    earlier = [line for line in lines[:start] if line.startswith("configuration error")][:1]
    detail = dict.fromkeys([*lines[start + 1 :][:20], *earlier])
    return refusal(
        "setuptools could not package the project:\n" + "\n".join(filter(str.strip, detail)),
        f"correct [project] or [tool.setuptools] in pyproject.toml. Full log: {log}",
    )
