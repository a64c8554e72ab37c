"""rocmbuild as its users get it: installed by pip into a venv that knows nothing of this checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from devtools.environment import CHECKOUT, NEWEST_PYTHON, OLDEST_PYTHON

PROJECT = {
    "pyproject.toml": """\
        [build-system]
        requires = ["rocmbuild"]
        build-backend = "rocmbuild.backend"
        [project]
        name = "outside"
        version = "1.0"
        [[tool.rocmbuild.extension]]
        name = "outside._C"
        sources = ["csrc/*.hip"]
    """,
    "outside/__init__.py": "",
    "csrc/fill.hip": """\
        #include <Python.h>
        #include <hip/hip_runtime.h>
        __global__ void fill(int* out) { out[threadIdx.x] = ROCMBUILD_WARP_SIZE; }
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", "built for Python " PY_VERSION};
        PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
    """,
}


def run(*command, cwd=None, **variables):
    """Run as from a user's shell, where neither the checkout nor the test environment's venv is in sight."""
    path = [folder for folder in os.get_exec_path() if not folder.startswith(sys.prefix)]
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    env = {**inherited, "PATH": os.pathsep.join(path), **variables}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def pip(venv, *arguments, **options):
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", *arguments, **options)


def make_venv(version, folder):
    assert "ROCMBUILD_TEST_PYTHONS" in os.environ, "run this through ./dev, which supplies the Pythons"
    pythons = dict(zip((OLDEST_PYTHON, NEWEST_PYTHON), os.environ["ROCMBUILD_TEST_PYTHONS"].split(":"), strict=True))
    run(pythons[version], "-m", "venv", "--without-pip", folder)
    return folder


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree as it stands, uncommitted changes included."""
    folder = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if name and os.path.lexists(CHECKOUT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Snapshot"]):
        run("git", *identity, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    """Made from the sdist, as a release is."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, clone)
    return next(folder.glob("*.whl"))


@pytest.fixture
def installed(request, clone, tmp_path):
    """A new venv with rocmbuild in it, and the release of its Python."""
    version, source = request.param
    venv = make_venv(version, tmp_path / "venv")
    what = request.getfixturevalue("wheel") if source == "wheel" else {"git": f"git+{clone.as_uri()}", ".": "."}[source]
    pip(venv, "install", "--no-compile", what, cwd=clone)
    return venv, version


def cases(*pairs, marks=()):
    return [pytest.param(pair, id="-".join(pair), marks=marks) for pair in pairs]


@pytest.mark.parametrize(
    "installed",
    cases((OLDEST_PYTHON, "wheel"), (NEWEST_PYTHON, "git"))
    + cases((OLDEST_PYTHON, "git"), (NEWEST_PYTHON, "wheel"), marks=pytest.mark.long),
    indirect=True,
)
def test_an_outside_project_builds_installs_and_imports(installed, write_project, tmp_path):
    venv, version = installed
    project = write_project(PROJECT)
    before = sorted(project.rglob("*"))
    pip(venv, "install", ".", "--no-build-isolation", cwd=project, ROCMBUILD_TARGETS="gfx90a;gfx1100")
    assert sorted(project.rglob("*")) == before

    show = "import outside._C as c, rocmbuild; print(c.__doc__, c.__file__, rocmbuild.__file__, sep='\\n')"
    doc, library, backend = run(venv / "bin/python", "-c", show, cwd=tmp_path).splitlines()
    assert doc.startswith(f"built for Python {version}.")
    assert library.startswith(str(venv)) and backend.startswith(str(venv))
    kernels = json.loads(run(venv / "bin/rocmbuild", "inspect", "--json", library))["kernels"]
    assert {(kernel["target"], kernel["warp_size"]) for kernel in kernels} == {("gfx90a", 64), ("gfx1100", 32)}


@pytest.mark.parametrize("installed", cases((OLDEST_PYTHON, ".")), indirect=True)
def test_pip_install_dot_gives_the_whole_backend_and_no_torch(installed, clone):
    venv, version = installed
    site = venv / f"lib/python{version}/site-packages"
    sources = run("git", "ls-files", cwd=clone / "src").splitlines()
    assert "rocmbuild/backend.py" in sources
    assert [name for name in sources if not (site / name).exists()] == []
    assert not (site / "torch").exists()
    assert "doctor" in run(venv / "bin/rocmbuild", "--help")


@pytest.mark.long
@pytest.mark.parametrize("isolation", [[], ["--no-build-isolation"]], ids=["isolated", "not-isolated"])
@pytest.mark.parametrize("installed", cases((OLDEST_PYTHON, ".")), indirect=True)
def test_pip_install_csrc_gives_the_kernels(installed, clone, isolation):
    venv, version = installed
    pip(venv, "install", "./csrc", *isolation, cwd=clone, ROCMBUILD_TARGETS="gfx1100")
    for name in ("conv", "scan", "attention"):
        library = venv / f"lib/python{version}/site-packages/rocmbuild_kernels/lib_{name}.so"
        report = json.loads(run(venv / "bin/rocmbuild", "inspect", "--json", library))
        assert report["targets"] == ["gfx1100"] and report["kernels"]
