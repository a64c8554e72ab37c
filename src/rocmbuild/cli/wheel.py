"""`rocmbuild wheel`: build and audit a wheel."""

from __future__ import annotations

import argparse

from rocmbuild.cli import options
from rocmbuild.foreign import build_any, survey
from rocmbuild.sources import open_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser)
    options.add_wheel_dir(parser)
    options.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    options.check_wheel_dir(args.wheel_dir)
    request = options.request(args)
    with open_source(args.source, request) as root:
        print(build_any(survey(root, request), args.wheel_dir, request))
    return 0
