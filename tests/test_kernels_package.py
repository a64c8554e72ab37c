"""csrc/ carries its own copy of the backend, so that it builds where rocmbuild is not installed."""

import subprocess
import sys
import tarfile
from pathlib import Path

import tomli

ROOT = Path(__file__).parents[1]


def read_pyproject(folder):
    return tomli.loads((folder / "pyproject.toml").read_text())


def test_it_asks_for_what_the_backend_needs_and_never_for_torch():
    kernels = read_pyproject(ROOT / "csrc")
    assert sorted(kernels["build-system"]["requires"]) == sorted(read_pyproject(ROOT)["project"]["dependencies"])
    assert kernels["project"]["dependencies"] == []


def test_the_sdist_holds_the_backend_and_every_source(tmp_path):
    command = [sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", tmp_path, ROOT / "csrc"]
    subprocess.run(command, check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        files = {member.name.partition("/")[2] for member in sdist if member.isfile()}

    def sources(folder, *patterns):
        return {str(path.relative_to(folder)) for pattern in patterns for path in folder.glob(pattern)}

    assert {f"_backend/{name}" for name in sources(ROOT / "src", "rocmbuild/**/*.py")} <= files
    assert sources(ROOT / "csrc", "[!_]*/**/*.h", "[!_]*/*.hip", "python/**/*.py", "LICENSE") <= files
