"""`rocmbuild env`: print the environment for a build that another tool drives."""

from __future__ import annotations

import argparse
import json
import shlex

from rocmbuild.cli import options
from rocmbuild.detect import detect
from rocmbuild.errors import Findings, say, say_warnings
from rocmbuild.fit import choose
from rocmbuild.settings import Request
from rocmbuild.variables import build_variables

SETTINGS = ("targets", "rocm-path", "python", "platform", "jobs", "cache", "cache-size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, and not a shell's `export` lines")
    options.add_settings(parser, *SETTINGS)


def run(args: argparse.Namespace) -> int:
    variables = resolve(options.request(args))
    exports = (f"export {name}={shlex.quote(value)}" for name, value in sorted(variables.items()))
    print(json.dumps(variables, indent=2, sort_keys=True) if args.json else "\n".join(exports))
    return 0


def resolve(request: Request) -> dict[str, str]:
    """The variables for this machine and these settings. What was chosen for the user goes to stderr."""
    settings, findings = request.settings(), Findings()
    machine = detect(settings, findings)
    platform, targets = choose(settings, machine, findings, needs_torch=False)
    findings.raise_problems()
    for note in (f"for {', '.join(target.id for target in targets)}", *findings.notes):
        say(note)
    say_warnings(findings.warnings)
    return build_variables(platform, targets, settings, machine)
