"""Installs a built wheel and its dependencies beside the user's torch, and checks that it imports."""

from __future__ import annotations

import email
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocmbuild.errors import Problem, refusal, say
from rocmbuild.machine import Machine
from rocmbuild.recipes import Recipe
from rocmbuild.sources import kept, pip

_NOT_THE_PRODUCT = frozenset({"benchmarks", "docs", "examples", "test", "tests"})


def check_installable(machine: Machine) -> None:
    """Find out before an hour's build, and not after it, that pip is missing or may not write there."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as nothing:
        pip.install(machine.python.executable, ["-r", nothing.name], kept.TORCH, f"into {machine.python.executable}")


def install_wheel(wheel: Path, machine: Machine, recipe: Recipe, extras: Collection[str], dependencies: bool) -> None:
    """Dependencies go first, so that if they fail the package is as it was."""
    name, python = wheel.name.partition("-")[0], machine.python.executable
    installed = kept.installed_versions(machine.python.site_packages)
    pattern = kept.kept_pattern(installed)
    wanted = list(_dependencies(wheel, recipe, extras)) if dependencies else []
    left_out = [(name, each) for each in wanted if re.fullmatch(pattern, canonicalize_name(each.name))]
    if others := [str(each) for each in wanted if (name, each) not in left_out]:
        say(f"installing what it depends on: {', '.join(others)}")
        # A dependency that depends on the package in turn must not fetch the index's build of it.
        left_out += pip.install(python, ["--", *others], f"{pattern}|{canonicalize_name(name)}", "the dependencies")
    for warning in dict.fromkeys(_unmet(left_out, installed, pattern)):
        print(warning.render("warning"), file=sys.stderr)
    pip.install(python, ["--no-deps", "--force-reinstall", "--", str(wheel)], pattern, wheel.name)


def _dependencies(wheel: Path, recipe: Recipe, extras: Collection[str]) -> Iterator[Requirement]:
    with zipfile.ZipFile(wheel) as archive:
        path = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        metadata = email.message_from_bytes(archive.read(path))
    offered = {canonicalize_name(extra) for extra in metadata.get_all("Provides-Extra", [])}
    if unknown := sorted(extra for extra in extras if canonicalize_name(extra) not in offered):
        fix = f"use one of: {', '.join(sorted(offered))}" if offered else "leave out the brackets: it has none"
        raise refusal(f"{metadata['Name']} has no extra named {', '.join(unknown)}", fix)

    def applies(requirement: Requirement) -> bool:
        marker, requirement.marker = requirement.marker, None
        return not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras))

    replacements = list(map(Requirement, recipe.dependencies))
    dropped = {*recipe.drop_dependencies, *(canonicalize_name(each.name) for each in replacements)}
    for requirement in filter(
        applies, (kept.parse(text, wheel.name) for text in metadata.get_all("Requires-Dist", []))
    ):
        if canonicalize_name(requirement.name) in dropped:
            say(f"the recipe overrides its dependency {requirement}")
        else:
            yield requirement
    yield from filter(applies, replacements)


def _unmet(left_out: list[tuple[str, Requirement]], installed: dict[str, str], pattern: str) -> Iterator[Problem]:
    for asker, requirement in left_out:
        name = canonicalize_name(requirement.name)
        if not re.fullmatch(pattern, name):
            continue
        is_triton = re.fullmatch(kept.TRITON, name)
        have = next(
            (each for each in installed if each == name or (is_triton and re.fullmatch(kept.TRITON, each))), None
        )
        if have is None:
            what = f"{asker} needs {requirement}, which was not installed, because the default index has its CUDA build"
            yield Problem(what, f"install {name} from the index that serves ROCm's builds")
        elif not requirement.specifier.contains(installed[have], prereleases=True):
            what = f"{asker} asks for {requirement}; your {have} {installed[have]} was kept"
            yield Problem(what, f"if it misbehaves, install a ROCm build of that {name}, and build again")


def importable_names(wheel: Path) -> list[str]:
    """The package named after the distribution, or else all of them, and every extension module."""
    with zipfile.ZipFile(wheel) as archive:
        paths = [path for path in map(PurePosixPath, archive.namelist()) if "." not in str(path.parent)]
        paths += [path for path in map(PurePosixPath, archive.namelist()) if len(path.parts) == 1]
        modules = {path: path.name.partition(".")[0] for path in paths if path.suffix == ".so"}
        # A library that torch.ops or ctypes loads has no such function, and is not imported.
        native = [
            (*path.parent.parts, name)
            for path, name in modules.items()
            if f"PyInit_{name}\0".encode() in archive.read(str(path))
        ]
    tops = {path.parts[0].removesuffix(".py") for path in paths if path.suffix == ".py"} - _NOT_THE_PRODUCT
    own = {top for top in tops if top.lower() == wheel.name.partition("-")[0].lower()}
    return [*sorted(filter(str.isidentifier, own or tops)), *sorted(map(".".join, native))]


def check_imports(modules: list[str], machine: Machine) -> None:
    """Import them as the user will: in their interpreter, away from the source, and after torch if need be."""
    script = (
        "import importlib, sys\n"
        "for name in sys.argv[1:]:\n"
        "    try:\n"
        "        importlib.import_module(name)\n"
        "    except ImportError as error:\n"
        "        if 'libc10' not in str(error) and 'libtorch' not in str(error):\n"
        "            raise\n"
        "        import torch\n"
        "        importlib.import_module(name)\n"
    )
    with tempfile.TemporaryDirectory() as elsewhere:
        command = [str(machine.python.executable), "-c", script, *modules]
        done = subprocess.run(command, cwd=elsewhere, capture_output=True, text=True, errors="replace")
    if done.returncode:
        last = re.findall(r"(?ms)^[\w.]+(?:Error|Exception)\b.*?(?=\n\n|\Z)", done.stderr)
        raise refusal(
            f"it is installed, but `import {', '.join(modules)}` fails",
            _fix_for_import(last[-1] if last else ""),
            last[-1].strip()[:1000] if last else f"Python ended with status {done.returncode}",
        )


def _fix_for_import(error: str) -> str:
    if not (missing := re.search(r"No module named '(\w+)", error)):
        return "run that import to see all of the error"
    if missing[1] == "pkg_resources":
        return "install 'setuptools<81', which still has `pkg_resources`"
    return f"install the package that provides `{missing[1]}`"
