"""Real pip, uv and build compile against the torch that the user already has.

Each torch here is a tiny package whose header holds its name, so the built library shows which one was used.
The wheelhouse offers a CUDA torch, as the public index does.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from rocmbuild.files import read_toml
from rocmbuild.machine import dotted

REPOSITORY = Path(__file__).parents[2]
OLD_PIP, NEW_PIP = "pip==23.2.1", "pip>=26.2"
PYPROJECT = """
[build-system]
requires = {requires}
build-backend = "rocmbuild.backend"

[project]
name = "demo"
version = "1.0"
requires-python = ">=3.10"

[[tool.rocmbuild.extension]]
name = "demo._C"
sources = ["kernel.hip"]
kind = "library"
torch = true
"""
KERNEL = """
#include <hip/hip_runtime.h>
#include <whose_torch.h>
extern "C" const char* built_against() { return WHOSE_TORCH; }
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
"""


@pytest.fixture(scope="module")
def torches(real_machine, tmp_path_factory):
    """The files of the user's ROCm torch and of the index's CUDA torch."""
    empty = tmp_path_factory.mktemp("empty") / "empty.so"
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", empty], check=True)
    hip = dotted(real_machine.rocm.hip_version)

    def files(version, whose, **values):
        info = f"torch-{version}.dist-info"
        libraries = ("c10", "torch", "torch_cpu", "c10_hip", "torch_hip")
        return {
            "torch/__init__.py": "from . import version\nfrom .version import __version__\n",
            "torch/version.py": "".join(f"{k} = {v!r}\n" for k, v in {"__version__": version, **values}.items()),
            "torch/include/ATen/ATen.h": "",
            "torch/include/whose_torch.h": f'#define WHOSE_TORCH "{whose}"\n',
            **{f"torch/lib/lib{name}.so": empty.read_bytes() for name in libraries},
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": "",
        }

    return {
        "users": files("2.9.0+rocm", "torch of the user", hip=hip, cuda=None),
        "index": files("2.9.1", "torch of the index", hip=None, cuda="12.8"),
    }


@pytest.fixture(scope="module")
def wheelhouse(tmp_path_factory, fetched, torches):
    house, copy = tmp_path_factory.mktemp("wheelhouse"), tmp_path_factory.mktemp("checkout")
    shutil.copytree(REPOSITORY / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, copy)
    hook = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
    subprocess.run([sys.executable, "-c", hook, house], cwd=copy, check=True, capture_output=True)
    for wheel in fetched("download", *read_toml(copy / "pyproject.toml")["project"]["dependencies"]).iterdir():
        shutil.copy(wheel, house)
    with zipfile.ZipFile(house / "torch-2.9.1-py3-none-any.whl", "w") as archive:
        for name, content in torches["index"].items():
            archive.writestr(name, content)
    return house


class User:
    """Someone with a project, and a virtual environment that is not activated."""

    def __init__(self, project, wheelhouse, torches, fetched):
        self.project, self.prefix, self.torches, self.fetched = project, project / ".venv", torches, fetched
        venv.create(self.prefix, symlinks=True)
        self.python = self.prefix / "bin/python"
        self.site = Path(sysconfig.get_path("purelib", vars={"base": self.prefix}))
        self.requires("rocmbuild")
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PIP_", "UV_", "PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX"))
        } | {
            **dict.fromkeys(("PIP_FIND_LINKS", "UV_FIND_LINKS"), str(wheelhouse)),
            **dict.fromkeys(("PIP_NO_INDEX", "PIP_DISABLE_PIP_VERSION_CHECK", "UV_OFFLINE", "UV_NO_CONFIG"), "1"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_COMPILE": "0",
            "UV_PYTHON": str(self.python),
            "UV_NO_WRAP": "1",  # xdist sets COLUMNS, and uv would then fold the messages that are checked
            "ROCMBUILD_TARGETS": "gfx1100",
            # Every test compiles the same file, so they share a build folder.
            "ROCMBUILD_BUILD_DIR": str(wheelhouse.parent / "frontend-builds"),
        }

    def requires(self, *names):
        (self.project / "pyproject.toml").write_text(PYPROJECT.format(requires=list(names)))

    def has_torch(self, which="users", site=None):
        for name, content in self.torches[which].items():
            path = (site or self.site) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def has_tools(self, *requirements):
        (self.site / "tools.pth").write_text(f"{self.fetched('install', *requirements)}\n")

    def run(self, line, *, fails=False, **variables):
        """Runs a command line in the project's folder, and gives what it printed."""
        result = subprocess.run(
            line,
            shell=True,
            cwd=self.project,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert bool(result.returncode) == fails, result.stdout
        return result.stdout

    def library(self, site=None):
        """The bytes of the library that was installed, or else of the one in the wheel that was built."""
        if wheels := list(self.project.glob("dist/*.whl")):
            with zipfile.ZipFile(wheels[0]) as archive:
                return archive.read("demo/lib_C.so")
        return ((site or self.site) / "demo/lib_C.so").read_bytes()


@pytest.fixture
def user(write_project, wheelhouse, torches, fetched):
    project = write_project({"kernel.hip": KERNEL, "demo/__init__.py": ""}, "my project")
    return User(project, wheelhouse, torches, fetched)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("tools", "line"),
    [
        ([OLD_PIP], ".venv/bin/python -m pip install ."),
        ([NEW_PIP], ".venv/bin/python -m pip install ."),
        ([], "uv pip install --no-index ."),
        ([], "uv sync --no-index --inexact"),
        ([NEW_PIP, "build"], ". .venv/bin/activate && python -m build"),
        long([NEW_PIP], ".venv/bin/python -m pip install --use-feature=venv-isolation ."),
        long([NEW_PIP], ".venv/bin/python -m pip wheel -w dist ."),
        long([], f"{shlex.quote(sys.executable)} -m pip --python .venv/bin/python install ."),
        long([NEW_PIP, "build"], ".venv/bin/python -m build --wheel --installer uv"),
    ],
)
def test_an_isolated_build_uses_the_users_torch(user, tools, line):
    user.has_torch()
    if tools:
        user.has_tools(*tools)
    user.run(line)
    assert b"torch of the user" in user.library()
    assert [path.name for path in user.site.glob("torch-*")] == ["torch-2.9.0+rocm.dist-info"]


@pytest.mark.parametrize(("tools", "line"), [long([NEW_PIP], ".venv/bin/python -m pip"), ([], "uv pip")])
def test_a_cuda_torch_fetched_as_a_build_requirement_is_passed_over(user, tools, line):
    user.has_torch()
    user.requires("rocmbuild", "torch")
    if tools:
        user.has_tools(*tools)
    user.run(f"{line} install --no-index .")
    assert b"torch of the user" in user.library()


@pytest.mark.long
def test_a_torch_on_pythonpath_is_found_though_pip_discards_it(user, tmp_path):
    user.has_torch(site=tmp_path / "modules")
    user.has_tools(NEW_PIP)
    user.run(".venv/bin/python -m pip install .", PYTHONPATH="../modules")
    assert b"torch of the user" in user.library()


@pytest.mark.long
def test_uv_installing_into_a_plain_folder(user, tmp_path):
    user.has_torch(site=tmp_path / "folder")
    user.run("uv pip install --no-index --target ../folder .")
    assert b"torch of the user" in user.library(tmp_path / "folder")


def test_where_the_target_cannot_be_known_the_refusal_gives_a_command_that_works(user):
    user.has_torch()
    output = user.run("uv build --no-index --wheel", fails=True)
    assert "cannot tell whose torch to use" in output
    assert "has torch 2.9.0+rocm" in output
    (command,) = (line.strip() for line in output.splitlines() if "ROCMBUILD_PYTHON=" in line)
    user.run(f"{command} --no-index")
    assert b"torch of the user" in user.library()


def test_with_no_torch_yet_the_refusal_says_to_install_it_first(user):
    output = user.run("uv sync --no-index", fails=True)
    assert f"there is none for {user.python} (the environment that uv is installing into)" in output
    assert "uv sync --no-install-project" in output
    assert not list(user.site.glob("torch*"))


def test_with_only_the_fetched_cuda_torch_the_refusal_names_it_and_the_way_out(user):
    user.requires("rocmbuild", "torch")
    output = user.run("uv pip install --no-index .", fails=True)
    for part in ("torch 2.9.1 in /", "is a CUDA build", "build-system.requires", "--no-build-isolation"):
        assert part in output
