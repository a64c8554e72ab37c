"""Runs one hook of setuptools' backend. `packager` starts this in the staged copy and sends the request on stdin."""

import json
import sys
import traceback
from pathlib import Path
from typing import Any

VENDORED = {"third_party", "thirdparty", "extern", "external", "externals", "vendor", "deps", "submodules"}


def has_python(folder: Path) -> bool:
    return any(folder.rglob("*.py"))


def src_is_for_kernels(tops: list[str]) -> bool:
    """setuptools takes any `src` for the home of the packages, and then looks nowhere else."""
    if any(has_python(Path(top)) and not has_python(Path("src", top)) for top in tops):
        return True
    return not has_python(Path("src")) and not any(Path("src", top).is_dir() for top in tops)


def choose(found: list[str], project: str, tops: list[str]) -> list[str]:
    """Of the packages or modules at the top, those that are meant. setuptools refuses to choose among several."""
    meant = [name for name in found if name in tops or name.lower() == project]
    others = [name for name in found if name not in meant and name not in VENDORED]
    if not meant and (len(others) < 2 or project not in tops):
        return others
    if others:
        print(f"rocmbuild: left out {', '.join(sorted(others))}")
    return meant


def guide_discovery(project: str, tops: list[str]) -> None:
    """Tell setuptools' automatic discovery what the extensions' names say. Explicit configuration never gets here."""
    import setuptools.discovery

    discovery: Any = setuptools.discovery
    find_packages, find_modules = discovery.FlatLayoutPackageFinder.find, discovery.FlatLayoutModuleFinder.find
    analyse_src = discovery.ConfigDiscovery._analyse_src_layout

    def packages(where: str = ".") -> list[str]:
        found = find_packages(where)
        # A folder of kernels would pass for a namespace package.
        kept = choose([name for name in found if "." not in name and has_python(Path(where, name))], project, tops)
        if len(kept) > 1 and set(kept) <= {*tops, project}:
            discovery.ConfigDiscovery._ensure_no_accidental_inclusion = lambda *_: None
        return [name for name in found if name.partition(".")[0] in kept]

    def src_layout(self: Any) -> bool:
        return ("" in (self.dist.package_dir or {}) or not src_is_for_kernels(tops)) and bool(analyse_src(self))

    discovery.FlatLayoutPackageFinder.find = packages
    discovery.FlatLayoutModuleFinder.find = lambda where=".": choose(find_modules(where), project, tops)
    discovery.ConfigDiscovery._analyse_src_layout = src_layout


def main() -> int:
    sys.path[:] = filter(None, sys.path)  # the project's own modules must not shadow setuptools' imports
    from setuptools import build_meta
    from setuptools.command.sdist import sdist

    request = json.load(sys.stdin)
    make_release_tree = sdist.make_release_tree

    def with_native_files(self: sdist, base_dir: str, files: list[str]) -> None:
        make_release_tree(self, base_dir, sorted({*files, *request["native"]}))

    sdist.make_release_tree = with_native_files  # type: ignore[method-assign]
    guide_discovery(request["project"], request["tops"])
    try:
        getattr(build_meta, request["hook"])(request["output"])
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        print(f"rocmbuild: failed\n{error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
