"""The files that a setup.py leaves in the staged copy."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rocmbuild.files import write_if_changed
from rocmbuild.workspace import Workspace


def _names(stage: Path) -> Iterator[str]:
    start = len(str(stage)) + 1
    for folder, _, names in os.walk(stage):
        yield from (f"{folder}/{name}"[start:] for name in names)


def project_files(workspace: Workspace) -> frozenset[str]:
    """The project's own files, which is all that the staged copy then holds."""
    workspace.remove_leftovers()
    return frozenset(_names(workspace.stage))


@contextmanager
def regenerating(workspace: Workspace, own: Collection[str]) -> Iterator[None]:
    """Clear the generated files, as setup.py may glob for them. One that comes back the same keeps its time stamp."""
    record, earlier, times = workspace.dir / "setup" / "generated.json", {}, {}
    with suppress(OSError, ValueError):
        earlier = json.loads(record.read_bytes())
    workspace.remove_leftovers()
    yield
    for name in _names(workspace.stage):
        if name not in own and (path := workspace.stage / name).is_file() and not path.is_symlink():
            key = f"{name} {hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
            if key in earlier:
                os.utime(path, ns=(earlier[key], earlier[key]))
            times[key] = path.stat().st_mtime_ns
    write_if_changed(record, json.dumps(times))
