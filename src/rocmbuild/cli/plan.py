"""`rocmbuild plan`: run every check and print what would be compiled."""

from __future__ import annotations

import argparse
import json

from rocmbuild import summary
from rocmbuild.cli import options
from rocmbuild.foreign import ForeignPlan, planned_any, survey
from rocmbuild.sources import open_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    options.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    request = options.request(args)
    with open_source(args.source, request) as root, planned_any(survey(root, request), request) as plan:
        if args.json:
            print(json.dumps(plan.as_json() if isinstance(plan, ForeignPlan) else summary.as_json(plan), indent=2))
        elif isinstance(plan, ForeignPlan):
            print(*plan.lines(), *(warning.render("warning") for warning in plan.findings.warnings), sep="\n")
        else:
            print(summary.as_text(plan))
    return 0
