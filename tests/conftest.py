"""Fixtures that all the backend's tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

USERS_VARIABLES = ("PYTORCH_ROCM_ARCH", "HIP_ARCHITECTURES", "GPU_ARCHS", "GPU_TARGETS", "AMDGPU_TARGETS", "MAX_JOBS")


@pytest.fixture(scope="session")
def session_cache(tmp_path_factory):
    """One cache folder for a whole run, so that the checks of the toolchain and the emulator are compiled once."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "user-cache"


@pytest.fixture(autouse=True)
def private_folders(monkeypatch, tmp_path_factory, session_cache):
    """Keep the developer's own settings and cache out of every test, and give each test its own build folder."""
    for name in (*USERS_VARIABLES, "ROCMBUILD_TARGETS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(session_cache))
    monkeypatch.setenv("ROCMBUILD_BUILD_DIR", str(tmp_path_factory.mktemp("build")))


@pytest.fixture
def write_project(tmp_path):
    """write_project({"pyproject.toml": "...", "k.hip": "..."}) writes the files, dedented, and returns their folder."""

    def write(files, folder="project"):
        root = tmp_path / folder
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(textwrap.dedent(text))
        return root

    return write


@pytest.fixture
def rocmbuild():
    """rocmbuild("wheel", folder, ...) runs the command, checks its exit status, and returns the finished process."""

    def run(*arguments, status=0, env=None, cwd: Path | None = None):
        command = [sys.executable, "-m", "rocmbuild", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})}, cwd=cwd)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run
