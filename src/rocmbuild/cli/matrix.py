"""`rocmbuild matrix`: a wheel for each list of targets in each torch environment, labelled apart in one folder."""

from __future__ import annotations

import argparse
import filecmp
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename

from rocmbuild.cli import options
from rocmbuild.errors import Findings, refusal, say
from rocmbuild.files import replacing
from rocmbuild.settings import DECLARATIONS, Request
from rocmbuild.targets import parse_targets
from rocmbuild.wheel.label import label_parts

_AXES = ("targets", "python")


@dataclass(frozen=True)
class Environment:
    python: Path | None = None
    runner: str = sys.executable  # the interpreter that runs rocmbuild, which must be of the same version
    flavour: str | None = None  # of its torch


@dataclass(frozen=True)
class Cell:
    environment: Environment
    targets: str

    def __str__(self) -> str:
        return self.targets + (f" with {self.environment.python}" if self.environment.python else "")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser)
    options.add_wheel_dir(parser)
    parser.add_argument(
        "--targets", action="append", required=True, metavar="LIST", help="the targets of one wheel; repeat it for more"
    )
    parser.add_argument("--python", action="append", metavar="PATH", help="a torch environment; repeat it for more")
    parser.add_argument("--dry-run", action="store_true", help="list the builds, and run none")
    options.add_settings(parser, *(key for key in DECLARATIONS if key not in (*_AXES, "platform")))


def run(args: argparse.Namespace) -> int:
    options.check_wheel_dir(args.wheel_dir)
    request = Request(command_line={"local_version": args.local_version})
    cells = _cells(args.targets, [_environment(python, request) for python in args.python or ()] or [Environment()])
    # A label of the user's own cannot tell the wheels apart, so it goes before the one that does.
    parts = label_parts(request.settings())
    label = ".".join(parts if "auto" in parts else [*parts, "auto"])
    flags = [*options.flags(args, *_AXES, "local-version"), f"--local-version={label}"]
    if args.dry_run:
        print(*cells, sep="\n")
        return 0
    findings = Findings()
    made: dict[Path, Cell] = {}
    for number, cell in enumerate(cells, 1):
        say(f"matrix {number}/{len(cells)}: {cell}")
        with findings.collecting(), tempfile.TemporaryDirectory(prefix="rocmbuild-") as scratch:
            _keep(_build(cell, args.source, flags, Path(scratch)), cell, args.wheel_dir, made)
    for wheel in made:
        print(wheel, flush=True)
    if made:
        name, version, _, _ = parse_wheel_filename(next(iter(made)).name)
        folder = shlex.quote(str(args.wheel_dir))
        say(f"install one by its label: pip install --find-links {folder} '{name}=={version}'")
    findings.raise_problems()
    return 0


def _environment(text: str, request: Request) -> Environment:
    given = replace(request, command_line={"python": text}).settings().python
    if given is None:
        raise refusal("--python is empty", "name an interpreter or a virtual environment")
    python, runner = given.value, sys.executable
    if _ask(python, "-c", "import sys; print(sys.implementation.cache_tag)").strip() != sys.implementation.cache_tag:
        runner = str(python)
        if not _ask(python, "-m", "rocmbuild", "--version"):
            raise refusal(f"{python} is another version of Python, and has no rocmbuild", "install rocmbuild there too")
    flavour = None
    with suppress(ValueError, LookupError, TypeError):
        report = _ask(runner, "-m", "rocmbuild", "doctor", "--json", f"--python={python}")
        flavour = json.loads(report)["torch"]["flavour"]
    return Environment(python, runner, flavour)


def _ask(*command: str | Path) -> str:
    with suppress(OSError):
        return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    return ""


def _cells(target_lists: Sequence[str], environments: Sequence[Environment]) -> list[Cell]:
    """Every pair, but targets go only with the environments whose torch is for their vendor, if there are any."""
    findings = Findings()
    cells: list[Cell] = []
    for text in target_lists:
        with findings.collecting():
            platforms = {target.platform for target in parse_targets(text, "--targets")}
            if len(platforms) != 1:
                raise refusal(
                    f"--targets {text!r} must name the GPUs of one vendor",
                    "give each wheel its own list: --targets 'gfx942;gfx1100' --targets sm_90",
                )
            suited = [environment for environment in environments if environment.flavour in platforms]
            neutral = [environment for environment in environments if environment.flavour in (None, "cpu")]
            cells += [Cell(environment, text) for environment in suited + neutral or environments]
    findings.raise_problems()
    for environment in environments:
        if all(cell.environment != environment for cell in cells):
            say(f"no --targets suit the {environment.flavour} torch of {environment.python}, so it is left out")
    return list(dict.fromkeys(cells))


def _build(cell: Cell, source: str, flags: Sequence[str], folder: Path) -> Path:
    environment = cell.environment
    command = [environment.runner, "-m", "rocmbuild", "wheel", "-w", str(folder), f"--targets={cell.targets}", *flags]
    command += [f"--python={environment.python}"] if environment.python else []
    failed = subprocess.run([*command, "--", source], stdout=subprocess.DEVNULL).returncode
    if failed or not (wheels := list(folder.glob("*.whl"))):
        raise refusal(f"the build for {cell} failed", "correct what is reported above; finished work is not repeated")
    return wheels[0]


def _keep(wheel: Path, cell: Cell, folder: Path, made: dict[Path, Cell]) -> None:
    path = folder / wheel.name
    if path in made and not filecmp.cmp(wheel, path, shallow=False):
        raise refusal(
            f"{cell} gives another wheel than {made[path]}, but the same name: {wheel.name}",
            "build the two in separate runs, each with its own --local-version",
        )
    with replacing(path) as partial:
        shutil.copyfile(wheel, partial)
    made.setdefault(path, cell)
