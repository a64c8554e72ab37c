"""Downloads and installs through the user's own pip and its configuration, never touching their torch."""

from __future__ import annotations

import importlib.util
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from rocmbuild.errors import refusal, say
from rocmbuild.sources import pip_child
from rocmbuild.sources.git import without_password


def download_sdist(requirement: str, python: Path, folder: Path) -> Path:
    """Save the sdist that pip would pick. Plain `pip download` would run its setup.py, to read its metadata."""
    shown = without_password(requirement)
    say(f"fetching {shown}")
    options = ["--no-deps", "--no-binary=:all:", "--no-build-isolation", f"--dest={folder}"]
    done = _pip(python, "download", str(folder), *options, "--", requirement)
    if files := list(folder.iterdir()):
        return files[0]
    raise refusal(
        f"pip found no sdist for {shown}",
        "check the name, the version and pip's index (`pip config list`). If the package publishes only wheels, "
        "give its repository: git+https://HOST/OWNER/NAME@TAG",
        _last_words(done),
    )


def install(python: Path, arguments: Sequence[str], kept: str, purpose: str) -> list[tuple[str, Requirement]]:
    """Run `pip install`, but leave out dependencies whose names match `kept`. Returns those, with who asked."""
    done = _pip(python, "install", kept, "--no-warn-conflicts", "--no-warn-script-location", *arguments)
    if done.returncode:
        raise refusal(f"pip could not install {purpose}", "correct what pip reports, and run again", _last_words(done))
    left_out = []
    for asker, text in dict.fromkeys(re.findall(rf"{pip_child.KEPT_MARK}(\S+) ([^;\n]+)", done.stdout)):
        with suppress(InvalidRequirement):
            left_out.append((asker, Requirement(text)))
    return left_out


def _pip(python: Path, command: str, detail: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    line = [str(python), pip_child.__file__, _spare_pips(), command, detail, "--disable-pip-version-check", *arguments]
    done = subprocess.run(line, capture_output=True, text=True, errors="replace")
    if done.returncode == pip_child.NO_PIP:
        raise refusal(f"{python} has no pip", "install it there, as with `uv pip install pip`")
    if done.returncode == pip_child.UNKNOWN_PIP:
        raise refusal(
            f"the pip of {python} is a release that this rocmbuild cannot drive",
            "upgrade rocmbuild; or give `rocmbuild wheel` a folder or an sdist, and `pip install --no-deps` the wheel",
        )
    return done


def _spare_pips() -> str:
    """Where a pip can be borrowed: beside rocmbuild, or the one that comes with Python."""
    places = []
    if (spec := importlib.util.find_spec("pip")) and spec.origin:
        places.append(Path(spec.origin).parent.parent)
    if (spec := importlib.util.find_spec("ensurepip")) and spec.origin:
        places += Path(spec.origin).parent.glob("_bundled/pip-*.whl")
    places += Path("/usr/share/python-wheels").glob("pip-*.whl")  # where Debian and Fedora move that one
    return os.pathsep.join(map(str, places))


def _last_words(done: subprocess.CompletedProcess[str]) -> str:
    lines = [line[:400] for line in done.stderr.splitlines() if line.strip() and not line.startswith("WARNING: Loc")]
    conflict = re.search(r"The conflict is caused by:\n(?:[ \t]+.*\n)+", done.stdout)
    return without_password("\n".join([*lines[-8:], *(conflict[0].splitlines() if conflict else [])]))
