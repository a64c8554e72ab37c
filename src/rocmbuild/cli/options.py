"""The command-line spelling of the settings."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from rocmbuild.errors import refusal
from rocmbuild.settings import DECLARATIONS, SWITCH, Request

_SHORT_FLAGS = {"jobs": ["-j"], "verbose": ["-v"]}


def add_settings(parser: argparse.ArgumentParser, *keys: str) -> None:
    """Add a flag for each of these settings, or for every setting if none is named."""
    group = parser.add_argument_group("settings", "Each is also a variable: --rocm-path is ROCMBUILD_ROCM_PATH.")
    for key in keys or DECLARATIONS:
        declaration = DECLARATIONS[key]
        names, meaning = [*_SHORT_FLAGS.get(key, ()), f"--{key}"], declaration.meaning.replace("%", "%%")
        if declaration.kind is SWITCH:
            group.add_argument(*names, action=argparse.BooleanOptionalAction, help=meaning)
        else:
            group.add_argument(*names, action="append", metavar=declaration.kind.metavar, help=meaning)


def request(args: argparse.Namespace) -> Request:
    names = (declaration.attribute for declaration in DECLARATIONS.values())
    return Request(command_line={name: value for name in names if (value := getattr(args, name, None)) is not None})


def flags(args: argparse.Namespace, *leave_out: str) -> list[str]:
    """The settings that this command line gave, as flags for another."""
    given = {key: getattr(args, item.attribute, None) for key, item in DECLARATIONS.items() if key not in leave_out}
    values = {key: value if isinstance(value, list) else [value] for key, value in given.items() if value is not None}
    return [flag(key, value) for key, repeated in values.items() for value in repeated]


def flag(key: str, value: str | bool) -> str:
    if DECLARATIONS[key].kind is SWITCH:
        return f"--{key}" if value in (True, "on") else f"--no-{key}"
    return f"--{key}={value}"


def add_source(parser: argparse.ArgumentParser) -> None:
    meaning = "a folder, an sdist, a git URL or a requirement (default: this folder)"
    parser.add_argument("source", nargs="?", default=".", metavar="SOURCE", help=meaning)


def add_wheel_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-w", "--wheel-dir", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")


def check_wheel_dir(folder: Path) -> None:
    """Before the build, which may take an hour."""
    existing = next(filter(os.path.lexists, (folder, *folder.absolute().parents)))
    if not (os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)):  # noqa: PTH112 (Path may raise)
        what = f"the wheel cannot go in {folder}: {existing} is not a folder that you may write to"
        raise refusal(what, "name another with --wheel-dir")
