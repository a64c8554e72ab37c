"""Finds the extensions whose import names collide with something else in the wheel."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import PurePosixPath

from rocmbuild.errors import Findings
from rocmbuild.project.model import Extension


def check_name(extension: Extension, packed: Collection[str], modules: Collection[str], findings: Findings) -> None:
    """`packed` has the wheel's other files, and `modules` the names of all its extensions.

    Python prefers a package to an extension, that to a .py file, and that to a folder with no `__init__.py`.
    """
    name, path = extension.name, PurePosixPath(*extension.name.split("."))
    # setuptools lets these pass, and some projects load such a library by its path.
    report = findings.refuse if extension.from_table else findings.warn
    if f"{path}/__init__.py" in packed:
        report(f"`{name}` could never be imported, as the package {path}/ has its name", f"name it `{name}._C`")
    elif f"{path}.py" in packed and extension.kind == "library":
        what = f"{path}.py is in the package, but that name is for the loader of library `{name}`"
        findings.refuse(what, "rename the file or the extension")
    elif extension.from_table:  # with a setup.py, this is how Cython and mypyc replace a module
        beneath = (file for file in sorted(packed) if file.startswith(f"{path}/") and file.endswith(".py"))
        if hidden := f"{path}.py" if f"{path}.py" in packed else next(beneath, None):
            findings.refuse(f"{hidden} could never be imported, as extension `{name}` hides it", "rename one of them")
    for parent in list(path.parents)[:-1]:
        outer = ".".join(parent.parts)
        if f"{parent}/__init__.py" not in packed and (f"{parent}.py" in packed or outer in modules):
            report(
                f"`{name}` could never be imported, as `{outer}` is a module and not a package",
                f"move {parent}.py to {parent}/__init__.py" if f"{parent}.py" in packed else "rename one of them",
            )
