"""`rocmbuild doctor`: report ROCm, torch and the GPUs, and each problem with its fix."""

from __future__ import annotations

import argparse
import json

from rocmbuild.cli import options
from rocmbuild.doctor import as_json, as_text, examine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    options.add_settings(parser, "targets", "rocm-path", "python", "platform")


def run(args: argparse.Namespace) -> int:
    report = examine(options.request(args))
    print(json.dumps(as_json(report), indent=2) if args.json else as_text(report))
    return 1 if report.findings.problems else 0
