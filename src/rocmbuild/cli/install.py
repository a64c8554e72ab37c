"""`rocmbuild install`: build a package for this GPU and install it, keeping the user's torch."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from rocmbuild.cli import options
from rocmbuild.errors import refusal
from rocmbuild.foreign import build_any, survey
from rocmbuild.install import check_imports, check_installable, importable_names, install_wheel
from rocmbuild.settings import Request
from rocmbuild.sources import extras_of, lasting_form, open_source
from rocmbuild.wheel.installed import remember_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a folder, an sdist, a git URL or a requirement")
    parser.add_argument("-e", "--editable", action="store_true", help="use the folder's Python files where they are")
    parser.add_argument("--no-deps", action="store_true", help="install nothing but the package")
    options.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    sources = {text: lasting_form(text) for text in args.sources}  # a misspelt one is found before any is built
    for text, source in sources.items():
        if args.editable and not Path(source).is_dir():
            raise refusal(f"{text} is not a folder, and only a folder can be installed editable", "leave out -e")
    for text, source in sources.items():
        print(_install(text, source, args, options.request(args)))
    return 0


def _install(text: str, source: str, args: argparse.Namespace, request: Request) -> str:
    with open_source(text, request) as root, tempfile.TemporaryDirectory(prefix="rocmbuild-") as out_dir:
        project = survey(root, request)
        machine = project.machine
        check_installable(machine)
        wheel = build_any(project, Path(out_dir), request, editable=args.editable)
        install_wheel(wheel, machine, project.recipe, extras_of(text), dependencies=not args.no_deps)
        modules = list(project.recipe.imports) or importable_names(wheel)
    name, version = wheel.name.split("-")[:2]
    remember_source(machine.python.site_packages, name, source)
    check_imports(modules, machine)
    checked = f"; `import {', '.join(modules)}` works" if modules else ""
    return f"installed {name} {version} for {machine.python.executable}{checked}"
