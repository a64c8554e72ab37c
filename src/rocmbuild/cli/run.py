"""`rocmbuild run`: run a build that another tool drives, with the resolved compiler, targets and cache."""

from __future__ import annotations

import argparse
import os
import signal

from rocmbuild.cli import env, options
from rocmbuild.errors import refusal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_settings(parser, *env.SETTINGS)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...", help="the build to run")
    parser.set_defaults(wrong_usage=parser.error)


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not (command and command[0]):
        args.wrong_usage("give a command, as in: rocmbuild run -- cmake -B build")
    environment = {**os.environ, **env.resolve(options.request(args))}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    try:
        os.execvpe(command[0], command, environment)  # so its exit status and its signals are its own
    except OSError as error:
        raise refusal(f"cannot run {command[0]}: {error.strerror}", "install it, or give its full path") from None
