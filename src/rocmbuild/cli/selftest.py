"""`rocmbuild selftest`: build and run a small kernel on this GPU, and print a report to send to the project."""

from __future__ import annotations

import argparse
import json
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rocmbuild import selftest
from rocmbuild.cli import options
from rocmbuild.detect import detect
from rocmbuild.errors import Findings, refusal, say
from rocmbuild.selftest import Result
from rocmbuild.wheel.suitability import visible_gpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    options.add_settings(parser, "targets", "python", "rocm-path", "verbose")


def run(args: argparse.Namespace) -> int:
    request = options.request(args)
    machine = detect(request.settings(), Findings(), all_gpus=True)
    gpus = [gpu.id for gpu in visible_gpus(machine) if gpu.platform == "rocm"]
    # Not the environment's targets: those are often set for other machines.
    if not (targets := args.targets or selftest.emulated_target() or gpus):
        raise refusal(
            "there is no AMD GPU to test",
            "`rocmbuild doctor` says where it looked; to try the emulator: "
            "rocmbuild emulate --target gfx942 -m rocmbuild selftest",
        )
    request = replace(request, command_line={**request.command_line, "targets": targets, "platform": "rocm"})
    results = [replace(result, detail=_private(result.detail)) for result in selftest.run_all(request, machine)]
    passed = all(result.status != "failed" for result in results)
    facts = selftest.describe_machine(machine)
    if args.json:
        print(json.dumps({"passed": passed, "machine": facts, "results": list(map(asdict, results))}, indent=2))
    else:
        print(_report(facts, results, passed), flush=True)
    say("nothing was sent anywhere; please paste this report into an issue, whether it passed or not")
    return 0 if passed else 1


def _private(text: str) -> str:
    home = str(Path("~").expanduser()).rstrip("/")
    return re.sub(rf"{re.escape(home)}\b", "~", text) if home else text


def _report(facts: dict[str, Any], results: list[Result], passed: bool) -> str:
    lines = [f"rocmbuild selftest: {'passed' if passed else 'FAILED'}", ""]
    lines += [f"{key:18} {value or 'none'}" for key, value in facts.items() if value or key != "emulated"]
    lines.append("")
    for result in results:
        figures = "".join(f"; {name} {value:g}" for name, value in result.figures.items())
        lines.append(f"{result.name:18} {result.status:8} " + result.detail.replace("\n", "\n    ") + figures)
    return "\n".join(lines)
