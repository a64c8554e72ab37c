"""Runs one hook of setuptools' backend. `packager` starts this in the staged copy and sends the request on stdin."""

import json
import sys
import traceback
from pathlib import Path


def main() -> int:
    sys.path[:] = filter(None, sys.path)  # the project's own modules must not shadow setuptools' imports
    from setuptools import build_meta, discovery
    from setuptools.command.sdist import sdist

    request = json.load(sys.stdin)
    make_release_tree = sdist.make_release_tree

    def with_native_files(self: sdist, base_dir: str, files: list[str]) -> None:
        make_release_tree(self, base_dir, sorted({*files, *request["native"]}))

    sdist.make_release_tree = with_native_files  # type: ignore[method-assign,assignment]
    # setuptools would take a folder of kernels for a namespace package, and give up on finding two at the top.
    find_packages = discovery.FlatLayoutPackageFinder.find

    def with_python_files(where: str = ".") -> list[str]:
        found = find_packages(where)
        tops = {name for name in found if "." not in name and any(Path(where, name).rglob("*.py"))}
        return [name for name in found if name.partition(".")[0] in tops]

    discovery.FlatLayoutPackageFinder.find = with_python_files  # type: ignore[method-assign,assignment]
    try:
        getattr(build_meta, request["hook"])(request["output"])
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        print(f"rocmbuild: failed\n{error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
