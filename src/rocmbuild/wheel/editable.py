"""Editable wheels (PEP 660). Nothing is written to the project: built files are installed, and a hook joins the two.

setuptools has already decided what the package holds, through any of its many ways of laying one out. So each file
that it packed is traced back to the project by its name and content, and a file with no original was generated.
"""

from __future__ import annotations

import os
import pprint
from collections import defaultdict
from importlib import resources
from itertools import takewhile
from pathlib import Path, PurePosixPath

from rocmbuild.wheel.archive import File, Files, dist_info
from rocmbuild.workspace import Workspace

_TOP = PurePosixPath()


def redirect(own: Files, built: Files, workspace: Workspace) -> Files:
    """The files of the editable wheel, from the package's `own` and those that were `built`."""
    origins = _trace(own, workspace)
    files = {name: file for name, file in own.items() if PurePosixPath(name) not in origins} | built
    modules = {path: origin for path, origin in origins.items() if path.suffix == ".py"}
    layout = {
        "installed": sorted({_module(path) for path in map(PurePosixPath, files) if _is_module(path)}),
        "sources": {_module(path): str(origin) for path, origin in modules.items() if not _is_implied(path, modules)},
        "namespaces": _namespaces(origins, own),
    }
    hook = "_rocmbuild_editable_" + dist_info(own).partition("-")[0].replace(".", "_").lower()
    template = resources.files(__package__).joinpath("editable_finder.py").read_text("utf-8")
    text = f"{template}\n\nfinder = Finder(**{pprint.pformat(layout, sort_dicts=False, width=100)})\n"
    # First, or running Python in the project's folder would find the package without its extensions.
    lines = [f"import sys, {hook}; sys.meta_path.insert(0, {hook}.finder)", *_source_roots(origins, workspace.root)]
    return files | {f"{hook}.py": File(text.encode()), f"{hook}.pth": File("\n".join([*lines, ""]).encode())}


def _trace(own: Files, workspace: Workspace) -> dict[PurePosixPath, Path]:
    """Each packed file's original. A folder is traced as a whole, since many an `__init__.py` is like another."""
    holders = defaultdict(list)
    for folder, _, names in os.walk(workspace.stage):
        for name in names:
            holders[name].append(workspace.root / Path(folder).relative_to(workspace.stage))
    matches: dict[PurePosixPath, dict[Path, list[PurePosixPath]]] = defaultdict(lambda: defaultdict(list))
    for path in filter(_may_stay_in_project, map(PurePosixPath, own)):
        for holder in holders[path.name]:
            if _holds(holder / path.name, own[str(path)].data):
                matches[path.parent][holder].append(path)
    origins: dict[PurePosixPath, Path] = {}
    for packed, found in matches.items():
        best = max(found, key=lambda at: (len(found[at]), _shared_tail(packed, at), -len(at.parts), str(at)))
        origins |= {path: best / path.name for path in found[best]}
    return origins


def _may_stay_in_project(path: PurePosixPath) -> bool:
    if len(path.parts) == 1:
        return path.suffix == ".py"
    return not path.parts[0].endswith((".dist-info", ".data"))


def _holds(file: Path, data: bytes | memoryview) -> bool:
    return file.is_file() and file.stat().st_size == len(data) and file.read_bytes() == data


def _shared_tail(packed: PurePosixPath, folder: Path) -> int:
    pairs = zip(reversed(packed.parts), reversed(folder.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _is_module(path: PurePosixPath) -> bool:
    return path.suffix in (".py", ".so") and not path.parts[0].endswith((".dist-info", ".data"))


def _module(path: PurePosixPath) -> str:
    stem = path.name.partition(".")[0]
    return ".".join(path.parent.parts if stem == "__init__" else (*path.parent.parts, stem))


def _is_implied(path: PurePosixPath, modules: dict[PurePosixPath, Path]) -> bool:
    """Whether Python finds this module from its package, as it then does any file that is added there later."""
    package = path.parent.parent if path.name == "__init__.py" else path.parent
    init = modules.get(package / "__init__.py")
    return init is not None and modules[path] == init.parent / path.relative_to(package)


def _namespaces(origins: dict[PurePosixPath, Path], own: Files) -> dict[str, list[str]]:
    """The project's folders for each package that has no `__init__.py`."""
    found: dict[str, set[str]] = defaultdict(set)
    for path, origin in origins.items():
        for depth, package in enumerate(path.parents):
            if package != _TOP and str(package / "__init__.py") not in own:
                # A folder further up belongs to the package only as far as the two paths run alike.
                alike = depth <= _shared_tail(path.parent, origin.parent)
                found[".".join(package.parts)].update([str(origin.parents[depth])] if alike else [])
    return {name: sorted(folders) for name, folders in sorted(found.items())}


def _source_roots(origins: dict[PurePosixPath, Path], root: Path) -> list[str]:
    """Folders such as `src`, for type checkers and editors, which read a .pth file and do not run its hook."""
    roots = {
        origin.parents[len(path.parts) - 1]
        for path, origin in origins.items()
        if path.suffix == ".py" and _shared_tail(path, origin) == len(path.parts)
    }
    # The project's own folder would make its tests and its setup.py importable. A .pth file has no set encoding.
    inside = (str(folder) for folder in roots if root in folder.parents)
    return sorted(folder for folder in inside if folder.isascii() and folder.isprintable())
