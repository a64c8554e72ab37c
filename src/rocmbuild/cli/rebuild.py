"""`rocmbuild rebuild`: build again what rocmbuild installed, after a new GPU or an upgrade of torch or ROCm."""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from rocmbuild.cli import options
from rocmbuild.detect import detect
from rocmbuild.errors import BuildError, Findings, nearest, refusal, say
from rocmbuild.machine import Machine
from rocmbuild.settings import DECLARATIONS, Settings
from rocmbuild.sources.git import without_password
from rocmbuild.targets import parse_targets
from rocmbuild.wheel import installed
from rocmbuild.wheel.installed import Distribution
from rocmbuild.wheel.suitability import visible_gpus

# A label or a platform would describe the old build, not the new one.
_CARRIED_OVER = ("split", "abi3", "audit", "guard")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every package that no longer fits")
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    options.add_settings(parser, "targets", "python", "rocm-path", "jobs", "build-dir", "cache", "verbose")


def run(args: argparse.Namespace) -> int:
    settings = options.request(args).settings()
    machine = detect(settings, Findings(), all_gpus=True)
    chosen = [_named(name, machine) for name in args.names] if args.names else _stale(machine)
    if not chosen and visible_gpus(machine):
        say("nothing to rebuild: every package that rocmbuild made fits this machine")
    elif not chosen:
        say("nothing to rebuild, but no GPU is visible to compare targets with; name a package to rebuild it anyway")
    findings = Findings()
    for distribution in chosen:
        with findings.collecting():  # one failure must not hold up the others
            command = _command(distribution, args, settings, machine)
            if args.dry_run:
                print(without_password(shlex.join(command)))
            else:
                _rebuild(distribution, command, machine)
    findings.raise_problems()
    return 0


def _named(name: str, machine: Machine) -> Distribution:
    present = installed.distributions(machine.python.site_packages)
    if (found := present.get(canonicalize_name(name))) is None:
        guess = nearest(name, present)
        fix = f"did you mean `{guess}`?" if guess else "name its environment with --python"
        raise refusal(f"{name} is not installed for {machine.python.executable}", fix)
    if not found.made_by_rocmbuild:
        raise refusal(f"{name} was not made by rocmbuild", f"build it from its source: rocmbuild install {name}")
    return found


def _stale(machine: Machine) -> list[Distribution]:
    chosen = []
    for distribution, reasons in installed.stale(machine):
        say(f"{distribution.name} {distribution.version}: {'; '.join(reasons)}")
        if distribution.made_by_rocmbuild:
            chosen.append(distribution)
        else:
            say(f"  rocmbuild did not make it; {installed.advice(distribution)}")
    return chosen


def _command(distribution: Distribution, args: argparse.Namespace, settings: Settings, machine: Machine) -> list[str]:
    source, editable = distribution.source()
    if source is None or (source.startswith("/") and not os.path.exists(source.partition("[")[0])):  # noqa: PTH110
        where = f"its source, {source}, is gone" if source else "it was installed from a ready-made wheel"
        raise refusal(f"cannot rebuild {distribution.name}: {where}", "name its source: rocmbuild install SOURCE")
    recorded = distribution.record.settings if distribution.record else {}
    flags = [f"--targets={_targets(distribution, settings, machine)}", *options.flags(args, "targets")]
    for key in _CARRIED_OVER:
        if key in recorded and not getattr(settings, DECLARATIONS[key].attribute):
            flags.append(options.flag(key, recorded[key]))
    return ["rocmbuild", "install", *["--editable"] * editable, source, *flags]


def _targets(distribution: Distribution, settings: Settings, machine: Machine) -> str:
    """The command line's; else the environment's or the old build's, if they serve a GPU here; else the GPUs'."""
    given, gpus = settings.targets, visible_gpus(machine)
    if given and given.origin.startswith("--"):
        return given.value
    recorded = distribution.record.targets if distribution.record else ()
    for text in (given.value if given else "", ";".join(target.id + "+PTX" * target.ptx for target in recorded)):
        if text and (not gpus or _serves(text, machine)):
            return text
    return "native"


def _serves(text: str, machine: Machine) -> bool:
    try:
        return any(target.runs_on(gpu) for target in parse_targets(text) for gpu in visible_gpus(machine))
    except BuildError:
        return False


def _rebuild(distribution: Distribution, command: Sequence[str], machine: Machine) -> None:
    name, shown = distribution.name, without_password(shlex.join(command))
    say(f"running: {shown}")
    if subprocess.run([sys.executable, "-m", *command]).returncode:
        raise refusal(f"rebuilding {name} failed", f"correct what is reported above, then run: {shown}")
    if (new := installed.distributions(machine.python.site_packages).get(name)) and (reasons := new.misfits(machine)):
        raise refusal(f"{name} was rebuilt, but {'; '.join(reasons)}", "rocmbuild doctor says why")
