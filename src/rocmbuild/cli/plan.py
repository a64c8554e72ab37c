"""`rocmbuild plan`: run every check and print what would be compiled."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from rocmbuild import summary
from rocmbuild.build import planned
from rocmbuild.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", default=".", metavar="SOURCE", help="the project (default: this folder)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    with planned(Path(args.source), options.request(args)) as plan:
        print(json.dumps(summary.as_json(plan), indent=2) if args.json else summary.as_text(plan))
    return 0
