"""Work out which interpreter an isolated build is for. No standard says, so these are each frontend's own traces."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from rocmbuild.probes.system import System, exists, matches, read

# What a frontend changes for its hooks, and what says where the user's packages are.
_USER_VARIABLES = ("PATH", "PYTHONPATH", "PYTHONNOUSERSITE", "VIRTUAL_ENV")


@dataclass(frozen=True)
class Hook:
    """The process that is running the backend."""

    executable: Path = Path(sys.executable)
    prefix: Path = Path(sys.prefix)
    base_executable: Path = Path(getattr(sys, "_base_executable", sys.executable)).resolve()  # a link, in Python 3.10
    parent: int = field(default_factory=os.getppid)


@dataclass(frozen=True)
class Isolation:
    frontend: str
    target: Path | None  # None where the frontend leaves no trace of it
    rule: str
    system: System  # with the variables as the user had them
    extra_site: Path | None = None  # the folder of `uv pip install --target`


def find_isolation(hook: Hook, system: System) -> Isolation | None:
    """None if the hook runs in the user's own environment."""
    parent = system.path(f"/proc/{hook.parent}")
    if "pip-build-env-" in system.environment.get("PYTHONPATH", ""):
        return Isolation("pip", hook.executable, "the interpreter running pip", _users_system(parent, hook, system))
    if hook.prefix.parent.name.startswith("builds-v"):
        return _under_uv(parent, hook, _users_system(parent, hook, system))
    for frontend, prefix in (("pip", "pip-build-env-"), ("build", "build-env-")):
        if hook.prefix.name.startswith(prefix) or hook.prefix.parent.name.startswith(prefix):
            users = _users_system(parent, hook, system)
            if target := _parents_interpreter(parent, users):
                return Isolation(frontend, target, f"the interpreter running {frontend}", users)
            return Isolation(frontend, None, f"the command line of {frontend} cannot be read from /proc", users)
    return None


def _users_system(parent: Path, hook: Hook, system: System) -> System:
    """Undo the isolation. The parent still has the user's values; failing that, take out what is not theirs."""
    environment = {name: value for name, value in system.environment.items() if name not in _USER_VARIABLES}
    environment.pop("PYTHONHOME", None)
    entries = (entry.partition("=") for entry in read(parent / "environ").split("\0"))
    original = {name: value for name, _, value in entries if name in _USER_VARIABLES}
    if "pip-build-env-" in original.get("PYTHONPATH", ""):  # pip building a build requirement
        original = {}
    folders = system.environment.get("PATH", os.defpath).split(os.pathsep)
    temporary = "" if "pip-build-env-" in system.environment.get("PYTHONPATH", "") else str(hook.prefix / "bin")
    path = os.pathsep.join(folder for folder in folders if folder != temporary and "pip-build-env-" not in folder)
    if entries_given := original.get("PYTHONPATH"):
        original["PYTHONPATH"] = os.pathsep.join(str(_cwd(parent) / entry) for entry in entries_given.split(os.pathsep))
    return replace(system, environment={**environment, "PATH": path, **original})


def _cwd(process: Path) -> Path:
    return _link(process / "cwd") or Path.cwd()


def _link(path: Path) -> Path | None:
    with suppress(OSError):
        return path.readlink()
    return None


def _parents_interpreter(parent: Path, users: System) -> Path | None:
    """Its `argv[0]`. /proc's `exe` would be the base interpreter, without the virtual environment."""
    program = read(parent / "cmdline").partition("\0")[0]
    if not re.match(r"python|pypy", Path(program).name):
        return None
    found = _cwd(parent) / program if os.sep in program else users.which(program)
    return Path(os.path.normpath(found)) if found and exists(found) else None


def _under_uv(parent: Path, hook: Hook, users: System) -> Isolation:
    """While uv installs, it holds a lock on the environment that it installs into."""
    cache = hook.prefix.parent.parent.resolve()
    opened = {target for target in map(_link, matches(parent, "fd/*")) if target}
    locked = {path.parent for path in opened if path.name == ".lock"}
    environments = [folder for folder in locked if exists(folder / "pyvenv.cfg")]
    # `uv run --with` and `uvx` keep their environments in the cache; a project's own is the better guess.
    environments = [folder for folder in environments if not folder.is_relative_to(cache)] or environments
    if len(environments) == 1:
        return Isolation("uv", environments[0] / "bin/python", "the environment that uv is installing into", users)
    arguments = read(parent / "cmdline").split("\0")
    if not environments and "pip" in arguments:
        folders = [folder for folder in locked if not folder.is_relative_to(cache)]
        if len(folders) == 1:
            return Isolation("uv", hook.base_executable, "the folder that uv is installing into", users, folders[0])
        if any(re.fullmatch(r"uv-[0-9a-f]+\.lock", path.name) for path in opened):
            return Isolation("uv", hook.base_executable, "the interpreter that uv is installing into", users)
    return Isolation("uv", None, "uv is not installing into an environment (as in `uv build` and `uv lock`)", users)
