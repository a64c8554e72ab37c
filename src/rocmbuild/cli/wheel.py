"""`rocmbuild wheel`: build and audit a wheel."""

from __future__ import annotations

import argparse
from pathlib import Path

from rocmbuild.build import build_wheel
from rocmbuild.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", default=".", metavar="SOURCE", help="the project (default: this folder)")
    parser.add_argument("-w", "--wheel-dir", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")
    options.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    print(build_wheel(Path(args.source), args.wheel_dir, options.request(args)))
    return 0
