"""The real backend, compiler, pip and emulator, as a maintainer and an owner of a card would use them."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from shipyard import module_source

from rocmbuild.cli import main, matrix
from rocmbuild.wheel.contents import open_contents

PROJECT = {
    "pyproject.toml": """
        [build-system]
        requires = ["rocmbuild"]
        build-backend = "rocmbuild.backend"

        [project]
        name = "demo"
        version = "1.0"

        [[tool.rocmbuild.extension]]
        name = "demo._C"
        sources = ["csrc/*"]
    """,
    "src/demo/__init__.py": "greeting = 'first'\n",
    "csrc/module.c": module_source(before="const char* where = __FILE__;"),
    "csrc/kernel.cu": "__global__ void fill(const char** x) { *x = __FILE__; }\n",
}


@pytest.fixture
def project(write_project):
    return write_project(PROJECT)


@pytest.fixture
def python(tmp_path):
    """A virtual environment of its own, which also sees this one's pip and rocmbuild."""
    venv.create(tmp_path / "venv", symlinks=True)
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    (site / "tests.pth").write_text(f"{sysconfig.get_path('purelib')}\n{Path(matrix.__file__).parents[2]}\n")
    executable = tmp_path / "venv/bin/python"

    def run(*arguments, status=0, **variables):
        environment = {**os.environ, **variables}
        done = subprocess.run([executable, "-B", *arguments], capture_output=True, text=True, env=environment, cwd=site)
        assert done.returncode == status, done.stdout + done.stderr
        return (done.stdout + done.stderr).strip()

    return run


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_other_folders_and_job_counts_give_the_same_bytes(write_project, rocmbuild, tmp_path, target):
    made = []
    private = {"csrc/private.cu": "namespace { __global__ void k() {} int launched = (k<<<1, 1>>>(), 1); }\n"}
    for folder, jobs, mask in (("one", 1, 0o022), ("an other/place", 4, 0o077)):
        earlier = os.umask(mask)
        try:
            root, out = write_project(PROJECT | private, folder), tmp_path / f"out{jobs}"
            variables = {"SOURCE_DATE_EPOCH": "1700000000", "ROCMBUILD_BUILD_DIR": str(tmp_path / f"build-{jobs}")}
            rocmbuild("wheel", root, "-w", out, "--targets", target, f"--jobs={jobs}", "--cache=off", env=variables)
            hook = f"import rocmbuild.backend as backend; backend.build_sdist({str(out)!r})"
            subprocess.run([sys.executable, "-c", hook], cwd=root, env={**os.environ, **variables}, check=True)
        finally:
            os.umask(earlier)
        made.append({path.name: path.read_bytes() for path in out.iterdir()})
    assert len(made[0]) == 2 and made[0] == made[1]


def test_an_editable_install(project, python):
    install = ("-m", "pip", "install", "-v", "--no-build-isolation", "--no-index", "-e", project)
    code = "import demo._C; print(demo.greeting, demo._C.answer)"
    before = snapshot(project)
    python(*install, ROCMBUILD_TARGETS="gfx942")
    assert python("-c", code) == "first 42" and snapshot(project) == before

    (project / "src/demo/__init__.py").write_text("greeting = 'second'\n")
    (project / "csrc/module.c").write_text(module_source(answer="43"))
    assert python("-c", code) == "second 42"
    assert "compiled 1 file" in python("-m", "rocmbuild", "rebuild", "demo")
    assert python("-c", f"{code}; print(demo.__file__)") == f"second 43\n{project}/src/demo/__init__.py"

    python("-m", "pip", "uninstall", "-y", "demo")
    assert "No module named 'demo'" in python("-c", code, status=1)


@pytest.mark.long
def test_a_torch_extension_passes_and_imports_torch_itself(write_project, rocmbuild, python, tmp_path):
    stream = "#include <c10/cuda/CUDAStream.h>\nvoid* stream() { return c10::cuda::getCurrentCUDAStream().stream(); }"
    files = {"pyproject.toml": PROJECT["pyproject.toml"] + "    torch = true\n", "csrc/stream.cpp": stream}
    done = rocmbuild("wheel", write_project(PROJECT | files), "-w", tmp_path, "--targets=gfx942")
    assert "warning" not in done.stderr
    report = json.loads(rocmbuild("inspect", "--json", done.stdout.strip()).stdout)
    assert report["sound"] and not report["misfits"] and report["record"]["extensions"][0]["torch_abi"] == "release"
    python("-m", "pip", "install", "--no-index", done.stdout.strip())
    assert python("-c", "import sys, demo._C; print(demo._C.answer, 'torch' in sys.modules)") == "42 True"


def test_pip_takes_one_wheel_of_a_matrix_by_its_label(project, rocmbuild, python, tmp_path):
    arguments = ("--targets", "gfx1100", "--targets", "sm_90", "--targets", "gfx1310", "--abi3=3.10", "--manylinux")
    done = rocmbuild("matrix", project, "-w", tmp_path / "house", *arguments, status=1)
    assert "the build for gfx1310 failed" in done.stderr.splitlines()[-2]  # newer than the compiler
    amd, nvidia = map(Path, done.stdout.split())
    assert [open_contents(path).targets for path in (amd, nvidia)] == [["gfx1100"], ["sm_90"]]
    assert ".gfx1100-cp310-abi3-manylinux_2_" in amd.name and ".sm90-cp310-abi3-manylinux_2_" in nvidia.name
    version = nvidia.name.split("-")[1]
    python("-m", "pip", "install", "--no-index", "--find-links", tmp_path / "house", f"demo=={version}")
    code = "import demo._C, importlib.metadata as m; print(demo._C.answer, m.version('demo'))"
    assert python("-c", code) == f"42 {version}"


def test_a_matrix_pairs_targets_with_the_torch_of_their_vendor(monkeypatch, capsys):
    monkeypatch.setattr(matrix, "_environment", lambda text, _: matrix.Environment(Path(text), flavour=text[:4]))
    environments = ("--python=rocm6", "--python=rocm7", "--python=cuda13")
    assert main(["matrix", "--dry-run", "--targets=gfx942", "--targets=sm_90", *environments]) == 0
    assert capsys.readouterr().out.splitlines() == ["gfx942 with rocm6", "gfx942 with rocm7", "sm_90 with cuda13"]


def test_a_matrix_reads_each_environment_and_target_first(rocmbuild):
    done = rocmbuild("matrix", "--targets=gfx942;sm_90", "--targets=gxf1100", f"--python={sys.executable}", status=1)
    assert "one vendor" in done.stderr and "gfx1100" in done.stderr and "matrix 1/" not in done.stderr


@pytest.mark.parametrize(("target", "lanes"), [("gfx942", 64), pytest.param("gfx1100", 32, marks=pytest.mark.long)])
def test_selftest_on_the_emulator(rocmbuild, target, lanes):
    report = json.loads(rocmbuild("emulate", "--target", target, "-m", "rocmbuild", "selftest", "--json").stdout)
    build, gpu, *_ = report["results"]
    assert report["passed"] and report["machine"]["emulated"] == target
    assert (build["status"], gpu["status"], gpu["figures"]) == ("passed", "passed", {})
    assert gpu["detail"].endswith(f"{lanes} lanes")


@pytest.mark.long
def test_selftest_reports_a_build_for_another_gpu(rocmbuild):
    done = rocmbuild("emulate", "--target", "gfx90a", "-m", "rocmbuild", "selftest", "--targets=gfx942", status=1)
    assert done.stdout.startswith("rocmbuild selftest: FAILED") and "no code for gfx90a" in done.stdout


def test_selftest_with_no_gpu(rocmbuild):
    assert "there is no AMD GPU to test" in rocmbuild("selftest", status=1, env={"HIP_VISIBLE_DEVICES": ""}).stderr
