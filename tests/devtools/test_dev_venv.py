"""Clones share one set of packages, and each imports its own source."""

import subprocess
import venv

import pytest

from devtools import checkout_venv
from devtools.scripts.requirements import requirements


@pytest.mark.parametrize("cache_name", ["cache", "my cache"])
def test_each_clone_gets_its_own_source_and_the_shared_programs(tmp_path, cache_name):
    shared = tmp_path / cache_name / "shared"
    venv.create(shared, symlinks=True)
    (next(shared.glob("lib/python3*/site-packages")) / "package.py").write_text("NAME = 'shared'")
    python = f"{shared}/bin/python"
    header = f"#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n" if " " in python else f"#!{python}\n"
    (shared / "bin/tool").write_text(f"{header}import package, rocmbuild\nprint(package.NAME, rocmbuild.CLONE)\n")
    for clone in ("first", "second"):
        package = tmp_path / clone / "src/rocmbuild"
        package.mkdir(parents=True)
        (package / "__init__.py").write_text(f"CLONE = {clone!r}")
        (package / "__main__.py").write_text("import sys, rocmbuild\nprint(rocmbuild.CLONE, *sys.argv[1:])")
        checkout_venv.create(shared.with_name(clone), shared, tmp_path / clone)
    for clone in ("first", "second"):
        programs = shared.with_name(clone) / "bin"
        assert subprocess.check_output([programs / "tool"], env={}, text=True) == f"shared {clone}\n"
        assert subprocess.check_output([programs / "rocmbuild", "doctor"], env={}, text=True) == f"{clone} doctor\n"


def test_building_needs_no_test_packages_and_torch_is_never_installed_over_the_stand_in():
    document = {
        "build-system": {"requires": ["setuptools"]},
        "project": {"name": "demo", "dependencies": ["ninja"], "optional-dependencies": {"x": ["numpy"]}},
        "dependency-groups": {"dev": ["demo[x]", "Torch>=2", "torchinfo", "ninja", {"include-group": "more"}]},
    }
    assert requirements(document, everything=False) == ["setuptools", "ninja"]
    assert requirements(document, everything=True) == ["setuptools", "ninja", "numpy", "torchinfo"]
