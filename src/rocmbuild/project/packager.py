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

from rocmbuild.errors import BuildError, Findings, refusal
from rocmbuild.project import table
from rocmbuild.project.model import DEVICE_SUFFIXES, HEADER_SUFFIXES, Extension, Project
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
    workspace.remove_leftovers()
    native = sdist_files(workspace) if hook == "build_sdist" else []
    result = subprocess.run(
        # -c, so that the child's own folder is not on its path; the child takes the current one off.
        [sys.executable, "-c", _CHILD.read_text()],
        input=json.dumps({"hook": hook, "output": str(output), "native": native}),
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
    return next(path for path in output.iterdir() if path.suffix in (".whl", ".gz", ".dist-info"))


def sdist_files(workspace: Workspace) -> list[str]:
    """What an sdist needs beyond setuptools' defaults for the table's extensions to build from it alone."""
    findings = Findings()
    extensions = table.read_extensions(workspace, findings)
    files = {source for extension in extensions for source in extension.sources}
    for source in sorted(files):
        if not source.is_relative_to(workspace.stage):
            findings.refuse(f"an sdist cannot hold {source}, which is outside the project", "link to it from inside")
    findings.raise_problems()
    # Which headers are used depends on the target and the platform, so all are taken.
    searched = [folder for extension in extensions for folder in extension.include_dirs if folder != workspace.stage]
    for path in workspace.stage.rglob("*") if extensions else ():
        bare_header = not path.suffix and any(folder in path.parents for folder in searched)
        if path.suffix in HEADER_SUFFIXES | DEVICE_SUFFIXES or (bare_header and path.is_file()):
            files.add(path)
    return sorted(str(path.relative_to(workspace.stage)) for path in _with_included(files, searched, workspace.stage))


def _with_included(files: set[Path], searched: list[Path], stage: Path) -> set[Path]:
    """Add what the files include under any other name, such as a table in a `.def` file."""
    pending = [path for path in files if path.is_file()]
    while pending:
        path = pending.pop()
        for name in re.findall(rb'^\s*#\s*include\s*["<]([^">\n]+)', path.read_bytes(), re.MULTILINE):
            for folder in (path.parent, *searched, stage):
                found = Path(os.path.normpath(folder / os.fsdecode(name)))
                if found not in files and found.is_relative_to(stage) and found.is_file():
                    files.add(found)
                    pending.append(found)
    return files


def _failure(output: str, log: Path) -> BuildError:
    lines = output.strip().splitlines()
    # The child prints its exception after this mark; a configuration error has its detail in an earlier line.
    start = max((index for index, line in enumerate(lines) if line == "rocmbuild: failed"), default=len(lines) - 8)
    detail = [line for line in lines[:start] if line.startswith("configuration error")][:1] + lines[start + 1 :][:20]
    return refusal(
        "setuptools could not package the project:\n" + "\n".join(filter(str.strip, detail)),
        f"correct [project] or [tool.setuptools] in pyproject.toml. Full log: {log}",
    )
