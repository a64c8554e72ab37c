"""The workflows and the cibuildwheel example, checked by those tools' own checkers, which are fetched for it."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rocmbuild.cli import main
from rocmbuild.files import read_toml
from rocmbuild.settings import Request

ROOT = Path(__file__).parents[2]
WORKFLOWS = sorted(ROOT.glob(".github/workflows/*.yml"))
FETCH_ACTIONLINT = """
import asyncio, pathlib, rattler

async def fetch(here):
    gateway = rattler.Gateway(cache_dir=here / "index")
    system = rattler.VirtualPackage.detect()
    found = await rattler.solve(["conda-forge"], ["actionlint 1.7.*"], gateway=gateway, virtual_packages=system)
    await rattler.install(found, here / "prefix", cache_dir=here / "packages", show_progress=False)

asyncio.run(fetch(pathlib.Path.cwd()))
"""


def python_with(requirement, folder, *arguments):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder / "site", requirement]
    subprocess.run(pip, check=True)
    environment = {**os.environ, "PYTHONPATH": str(folder / "site")}
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment, text=True)


@pytest.fixture
def cibuildwheel_table(tmp_path):
    path = tmp_path / "pyproject.toml"
    path.write_text(re.search(r"```toml\n(\[tool.cibuildwheel\].*?)```", (ROOT / "docs/ci.md").read_text(), re.S)[1])
    return path


def test_the_workflows_command_is_one_that_rocmbuild_takes(capsys):
    command = re.search(r"rocmbuild (matrix .*)", (ROOT / ".github/workflows/wheels.yml").read_text())[1]
    assert main([*shlex.split(command), "--dry-run"]) == 0
    assert capsys.readouterr().out.splitlines() == ["gfx90a;gfx942", "gfx1100;gfx1201"]


def test_the_examples_settings_are_ours(cibuildwheel_table):
    given = read_toml(cibuildwheel_table)["tool"]["cibuildwheel"]["config-settings"]
    settings = Request({}, given, {}).settings()
    assert settings.manylinux.value and settings.local_version.value == "auto" and "gfx942" in settings.targets.value


@pytest.mark.long
def test_actionlint_passes_the_workflows(tmp_path):
    python_with("py-rattler>=0.30,<0.31", tmp_path, "-c", FETCH_ACTIONLINT)
    assert len(WORKFLOWS) == 2
    subprocess.run([tmp_path / "prefix/bin/actionlint", *WORKFLOWS], check=True)


@pytest.mark.long
def test_cibuildwheel_accepts_the_example(cibuildwheel_table, tmp_path):
    listed = python_with("cibuildwheel", tmp_path, "-m", "cibuildwheel", "--print-build-identifiers")
    assert listed.split() == [f"cp3{minor}-manylinux_x86_64" for minor in (11, 12, 13)]
