"""Lists what an sdist needs beyond setuptools' defaults, for the table's extensions to build from it alone."""

from __future__ import annotations

import os
from pathlib import Path

from rocmbuild.errors import Findings, say_warnings
from rocmbuild.linking import linked_files
from rocmbuild.project import table
from rocmbuild.project.includes import follow, named_by, search_path
from rocmbuild.project.model import DEVICE_SUFFIXES, HEADER_SUFFIXES
from rocmbuild.workspace import Workspace


def native_files(workspace: Workspace) -> list[str]:
    findings, stage = Findings(), workspace.stage
    extensions = table.read_extensions(workspace, findings)
    files = {source for extension in extensions for source in extension.sources}
    for source in sorted(files):
        if not source.is_relative_to(stage):
            what = f"an sdist cannot hold {source}, which is outside the project or in a tool's folder"
            findings.refuse(what, "link to it from inside")
    findings.raise_problems()
    _warn_of_folders_left_behind(workspace)
    # Which headers are used depends on the target and the platform, so all are taken.
    searched = [folder for each in extensions for folder in search_path(each, stage) if stage in folder.parents]
    for path in stage.rglob("*") if extensions else ():
        bare_header = not path.suffix and any(folder in path.parents for folder in searched)
        if path.suffix in HEADER_SUFFIXES | DEVICE_SUFFIXES or (bare_header and path.is_file()):
            files.add(path)
    files.update(path for each in extensions for path in named_by(each, ("-include", "-imacros"), stage))
    files.update(follow(files, [*searched, stage]).files)  # under any other name, such as a table in a `.def` file
    files.update(path for extension in extensions for path in linked_files(extension, stage))
    return sorted(str(path.relative_to(stage)) for path in files if path.is_relative_to(stage) and path.is_file())


def _warn_of_folders_left_behind(workspace: Workspace) -> None:
    """An absolute path names something of the machine's, but a relative one will not be beside the unpacked sdist."""
    findings = Findings()
    for extension in table.extension_tables(workspace.root):
        for key in ("include-dirs", "library-dirs"):
            given = extension.get(key, [])
            for text in [given] if isinstance(given, str) else given:
                staged = Path(os.path.normpath(workspace.stage / text))
                packed = staged.is_relative_to(workspace.stage) and staged.exists()
                if not packed and not Path(text).is_absolute() and (workspace.root / text).exists():
                    findings.warn(
                        f"the sdist will lack {text!r}, which `{key}` of `{extension['name']}` names",
                        "link to that folder from inside the project, and name the link",
                        "it is outside the project, or in a tool's folder",
                    )
    say_warnings(findings.warnings)
