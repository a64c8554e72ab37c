"""Find the interpreter that the build is for, and its torch."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rocmbuild.errors import Findings, refusal
from rocmbuild.machine import Python, Torch
from rocmbuild.probes import describe_python
from rocmbuild.probes.frontend import Hook, Isolation, find_isolation
from rocmbuild.probes.system import System, exists
from rocmbuild.probes.torch_files import read_torch
from rocmbuild.settings import Given

Description = dict[str, Any]


@dataclass(frozen=True)
class Environment:
    python: Python
    torch: Torch | None
    has_hip_python: bool
    system: System  # what to run `python` with


def find_python(given: Given[Path] | None, hook: Hook, system: System, findings: Findings) -> Environment:
    """Raises BuildError if the user named an interpreter that cannot serve. Trouble with torch goes to `findings`."""
    own, isolation = describe_python.describe(), find_isolation(hook, system)
    users = isolation.system if isolation else system
    if given:
        executable, rule, description = given.value, f"named by {given.origin}", _named(given, own, users)
    elif isolation and isolation.target and (theirs := _installed_into(isolation, own)):
        executable, rule, description = isolation.target, isolation.rule, theirs
    else:
        executable, description = hook.executable, own
        rule = isolation.rule if isolation else "the interpreter running rocmbuild"
    python = Python(
        executable=executable,
        rule=rule,
        site_packages=_site_packages(description),
        include_dirs=tuple(map(Path, dict.fromkeys(description["include"]))),
        frontend=isolation.frontend if isolation else "",
        known=not isolation or description is not own,
        suggestions=_suggestions(executable, hook, users),
    )
    torch = read_torch(Path(description["torch"]), findings) if description["torch"] else None
    if isolation and not given and own["torch"] and own["torch"] != description["torch"]:
        torch = _users_or_builds(torch, read_torch(Path(own["torch"]), Findings()), isolation, findings)
    return Environment(python, torch, description["hip"], users)


def _describe(executable: Path, system: System) -> Description | str:
    """What another interpreter says of itself, or why it did not."""
    answer = system.ask([executable, "-c", Path(describe_python.__file__).read_text()])
    if line := re.search(rf"^{describe_python.MARK}(.*)", answer.text, re.MULTILINE):
        return dict(json.loads(line[1]))
    return answer.failure or "is not a Python interpreter"


def _named(given: Given[Path], own: Description, system: System) -> Description:
    description = _describe(given.value, system)
    if isinstance(description, str):
        raise refusal(f"{given.origin} is {given.value}, which {description}", f"correct {given.origin}")
    if description["abi"] != own["abi"]:
        raise refusal(
            f"{given.origin} is {given.value} ({description['abi']}), but the build is running on {own['abi']}",
            f"build with that interpreter: {given.value} -m pip wheel . (with uv, add --python {given.value})",
            "a wheel made by one Python does not load in another",
        )
    return description


def _installed_into(isolation: Isolation, own: Description) -> Description | None:
    assert isolation.target
    system = isolation.system
    if isolation.extra_site:
        system = replace(system, environment={**system.environment, "PYTHONPATH": str(isolation.extra_site)})
    description = _describe(isolation.target, system)
    return description if isinstance(description, dict) and description["abi"] == own["abi"] else None


def _users_or_builds(
    users: Torch | None, builds: Torch | None, isolation: Isolation, findings: Findings
) -> Torch | None:
    """Choose where the build environment has a torch too, because the project lists it as a build requirement."""
    if not (users and builds):
        return users or builds
    # uv can be told to put the locked torch there, which is then the one about to replace the user's.
    if isolation.frontend == "uv" and builds.flavour in (users.flavour, "rocm"):
        return builds
    findings.note(f"ignoring torch {builds.version} in the build environment; drop torch from build-system.requires")
    return users


def _site_packages(description: Description) -> tuple[Path, ...]:
    """Where its packages are, which includes folders added by .pth files and PYTHONPATH."""
    folders = (Path(entry) for entry in dict.fromkeys(description["path"]) if entry not in description["standard"])
    return tuple(folder for folder in folders if exists(folder) and folder.is_dir() and folder.name != "lib-dynload")


def _suggestions(chosen: Path, hook: Hook, system: System) -> tuple[Path, ...]:
    prefixes = [*filter(None, map(system.variable, ("VIRTUAL_ENV", "CONDA_PREFIX"))), str(Path.cwd() / ".venv")]
    found = [*(Path(prefix, "bin/python") for prefix in prefixes), system.which("python3")]
    known = (chosen.parent, hook.executable.parent)
    return tuple({path.parent: path for path in found if path and exists(path) and path.parent not in known}.values())


def torch_of(executable: Path, system: System) -> Torch | None:
    """The torch of some other interpreter, to make a suggestion with."""
    description = _describe(executable, system)
    if isinstance(description, str) or not description["torch"]:
        return None
    return read_torch(Path(description["torch"]), Findings())
