import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from pretend import Pretend

from rocmbuild.detect import detect
from rocmbuild.errors import Findings
from rocmbuild.files import digest, locked
from rocmbuild.settings import Given, Settings


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A Debian machine with a C++ compiler and nothing else."""
    monkeypatch.chdir(tmp_path)
    return Pretend(tmp_path / "a machine")


@pytest.fixture
def box(bare):
    """The same with AMD's ROCm 6.4 in /opt/rocm, and still no GPU."""
    bare.rocm()
    return bare


@pytest.fixture(scope="session")
def real_machine():
    """The machine that the tests run on, with its real toolchain."""
    found = detect(Settings(targets=Given("gfx942", "the test")), Findings())
    assert found.rocm, found.problems["rocm"]
    return found


@pytest.fixture(scope="session")
def fetched(pytestconfig, tmp_path_factory):
    """fetched("install", "pip==23.2.1") is a folder with those packages in it; "download" gives their wheels.

    They come from the package index once, and stay in pytest's cache.
    """
    cache = getattr(pytestconfig, "cache", None)
    home = cache.mkdir("packages") if cache else tmp_path_factory.mktemp("packages")

    def fetch(how, *requirements):
        folder = home / digest(how, sys.version, *requirements)
        with locked(folder.with_suffix(".lock"), "another test's download"):
            if not folder.exists():
                partial = tempfile.mkdtemp(dir=home)
                where = {"install": "--target", "download": "--dest"}[how]
                subprocess.run([sys.executable, "-m", "pip", how, "-q", where, partial, *requirements], check=True)
                Path(partial).rename(folder)
        return folder

    return fetch
