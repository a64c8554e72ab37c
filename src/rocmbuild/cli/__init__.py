"""The `rocmbuild` command. Each subcommand is a module here, imported only when it is used."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from rocmbuild import __version__
from rocmbuild.errors import nearest, say_warnings, user_facing
from rocmbuild.settings import Request

COMMANDS = {
    "doctor": "report ROCm, torch and the GPUs, and each problem with its fix",
    "plan": "run every check and print what would be compiled",
    "wheel": "build and audit a wheel",
    "install": "build a package for this GPU and install it, keeping your torch",
    "inspect": "show the device code in a wheel or a shared library",
    "rebuild": "build again the installed packages that no longer fit this GPU or torch",
    "matrix": "build a labelled wheel for each list of targets and each torch environment",
    "selftest": "build and run a small kernel on this GPU, and print a report",
    "run": "run a build that another tool drives, with the resolved compiler, targets and cache",
    "env": "print the environment that `run` would give",
    "emulate": "run Python with an emulated AMD GPU",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 0 for done, 1 for refused or failed, and 2 for wrong usage."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="rocmbuild", description="Builds HIP extensions into correct wheels.")
    parser.add_argument("--version", action="version", version=f"rocmbuild {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    chosen = arguments[0] if arguments else ""
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        if name == chosen:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    guess = "wheel" if chosen == "build" else nearest(chosen, COMMANDS)  # and not `rebuild`, which is nearer
    if chosen not in COMMANDS and not chosen.startswith("-") and guess:
        parser.error(f"unknown command {chosen!r}; did you mean {guess!r}?")
    args = parser.parse_args(arguments)
    try:
        with user_facing():
            say_warnings(Request().near_misses())
            status: int = args.run(args)
            sys.stdout.flush()
    except BrokenPipeError:  # as in `rocmbuild inspect x.whl | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status
