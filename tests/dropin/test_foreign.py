"""Builds that another tool drives: `run`, `env`, and projects with a backend of their own."""

import json
import os
import subprocess
import sys

import pytest

from rocmbuild.binary import read_library
from rocmbuild.files import user_cache
from rocmbuild.foreign import planned_any, survey
from rocmbuild.foreign.build_system import read_build_system
from rocmbuild.recipes import Recipe
from rocmbuild.settings import Request
from rocmbuild.wheel.contents import open_contents

KERNEL = '#include <hip/hip_runtime.h>\nextern "C" __global__ void fill(int* out) { *out = 1; }\n'
CMAKE = """
    cmake_minimum_required(VERSION 3.21)
    project(demo LANGUAGES C)
    if(WITH_HIP)
      enable_language(HIP)
      add_library(demo SHARED k.hip)
    else()
      add_library(demo SHARED cpu.c)
    endif()
    install(TARGETS demo LIBRARY DESTINATION demo)
    """
SCIKIT_BUILD = {
    "pyproject.toml": """
        [build-system]
        requires = ["scikit-build-core", "torch"]
        build-backend = "scikit_build_core.build"
        [project]
        name = "demo"
        version = "1.0"
        """,
    "CMakeLists.txt": CMAKE,
    "k.hip": "#include <cuda_runtime.h>\nstatic_assert(FROM_RECIPE == 2);\n" + KERNEL,
    "cpu.c": "int cpu_only;\n",
    "demo/__init__.py": "",
}
RECIPE = """
    format = 1
    [[recipe]]
    name = "demo"
    cmake = { WITH_HIP = "ON", UNUSED = 'a "quoted" ${text}\\' }
    defines = ["FROM_RECIPE=2"]
    shims = { "cuda_runtime.h" = "#include <hip/hip_runtime.h>" }
    """


def test_env_prints_what_a_shell_can_read(rocmbuild, tmp_path):
    options = ("--targets", "gfx942,gfx1100", "--cache", tmp_path / "it's a $cache", "--jobs", "3")
    exports = rocmbuild("env", *options).stdout
    script = f"{exports}\n{sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    seen = json.loads(subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout)
    assert json.loads(rocmbuild("env", "--json", *options).stdout).items() <= seen.items()
    assert (seen["PYTORCH_ROCM_ARCH"], seen["HIP_ARCHITECTURES"]) == ("gfx942;gfx1100", "gfx942,gfx1100")
    assert (seen["CCACHE_DIR"], seen["MAX_JOBS"]) == (str(tmp_path / "it's a $cache"), "3")


def test_run_gives_the_commands_own_status_and_explains_its_own_failures(rocmbuild):
    assert (
        rocmbuild("run", "--targets", "gfx942", "--", "sh", "-c", "echo $GPU_TARGETS; exit 7", status=7).stdout
        == "gfx942\n"
    )
    assert "cannot run absent-tool" in rocmbuild("run", "--targets", "gfx942", "--", "absent-tool", status=1).stderr
    assert "gfx942" in rocmbuild("run", "--targets", "gxf942", "--", "true", status=1).stderr
    assert "give a command" in rocmbuild("run", "--", status=2).stderr


def test_make_and_a_bare_hipcc_build_for_the_targets(rocmbuild, write_project):
    root = write_project({"k.hip": KERNEL, "Makefile": "k.o: k.hip\n\thipcc -c $< -o $@\n"})
    rocmbuild("run", "--targets", "gfx90a,gfx1100", "--", "make", cwd=root)
    assert sorted(map(str, read_library(root / "k.o").targets)) == ["gfx1100", "gfx90a"]


def test_cmake_follows_the_targets_until_the_user_names_their_own(rocmbuild, write_project):
    project = (
        'cmake_minimum_required(VERSION 3.21)\nproject(p NONE)\nmessage(STATUS "<${CMAKE_HIP_ARCHITECTURES} ${OWN}>")'
    )
    root = write_project({"CMakeLists.txt": project, "own.cmake": "set(OWN yes)"})

    def configure(targets, *options):
        command = ("run", "--targets", targets, "--", "cmake", "-B", "build", *options)
        return rocmbuild(*command, cwd=root, env={"CMAKE_TOOLCHAIN_FILE": str(root / "own.cmake")}).stdout

    assert "<gfx942;gfx1100 yes>" in configure("gfx942 gfx1100")
    assert "<gfx1201 yes>" in configure("gfx1201")
    assert "<gfx90a yes>" in configure("gfx1201", "-DCMAKE_HIP_ARCHITECTURES=gfx90a")


def test_cmake_takes_a_project_written_for_an_old_release(rocmbuild, write_project):
    root = write_project({"CMakeLists.txt": "cmake_minimum_required(VERSION 2.8)\nproject(p NONE)"})
    rocmbuild("run", "--targets", "gfx942", "--", "cmake", "-B", "build", cwd=root)
    assert (root / "build/CMakeCache.txt").is_file()


def test_a_scikit_build_project_is_built_by_its_backend_with_a_recipe(
    rocmbuild, write_project, index, snapshot, tmp_path
):
    root, recipes = write_project(SCIKIT_BUILD), write_project({"demo.toml": RECIPE}, "recipes")
    before, options = snapshot(root), ("--targets", "gfx1100", "--recipes", recipes)
    plan = json.loads(rocmbuild("plan", root, "--json", *options).stdout)
    assert (plan["backend"], plan["targets"]) == ("scikit_build_core.build", [{"id": "gfx1100", "warp_size": 32}])
    done = rocmbuild("wheel", root, "-w", tmp_path / "dist", *options)
    (wheel,) = (tmp_path / "dist").iterdir()
    (kernel,) = open_contents(wheel).libraries["demo/libdemo.so"].kernels
    assert (kernel.name, kernel.target) == ("fill", "gfx1100")
    assert len(done.stderr.splitlines()) < 10
    assert snapshot(root) == before


def test_a_backend_that_quietly_builds_for_the_cpu_has_failed(rocmbuild, write_project, index, tmp_path):
    done = rocmbuild("wheel", write_project(SCIKIT_BUILD), "--targets", "gfx1100", "-w", tmp_path / "dist", status=1)
    assert "no device code" in done.stderr
    assert not list(tmp_path.glob("dist/*"))


def test_a_backends_failure_shows_its_first_error(rocmbuild, write_project, index):
    root = write_project(SCIKIT_BUILD | {"CMakeLists.txt": 'project(p NONE)\nmessage(FATAL_ERROR "needs a part")'})
    message = rocmbuild("wheel", root, "--targets", "gfx1100", status=1).stderr
    assert "CMakeLists.txt:2" in message
    assert "needs a part" in message


def test_build_requirements_go_in_an_environment_of_their_own(rocmbuild, write_project, publish, tmp_path):
    publish("build-helper", "1.0", ["torch>=99"], {"build_helper.py": "VERSION = '4.2'"})
    files = {
        "pyproject.toml": "[build-system]\nrequires = ['setuptools', 'torch==1.0', 'build-helper']",
        "setup.py": "import build_helper, setuptools\nsetuptools.setup(name='demo', version=build_helper.VERSION)",
    }
    (stale := user_cache() / "environments" / "stale").mkdir(parents=True)
    stale.with_suffix(".lock").touch()
    os.utime(stale.with_suffix(".lock"), (0, 0))
    assert "demo-4.2-" in rocmbuild("wheel", write_project(files), "-w", tmp_path / "dist").stdout
    assert not stale.exists()
    assert subprocess.run([sys.executable, "-c", "import build_helper"], capture_output=True).returncode == 1


def test_the_plan_is_for_the_machine_that_the_survey_found(write_project):
    root, request = write_project({"setup.py": "import setuptools\nsetuptools.setup(name='demo')"}), Request()
    with planned_any(project := survey(root, request), request) as plan:
        assert plan.machine is project.machine
        assert plan.workspace.dir.name.startswith("demo-")


@pytest.mark.parametrize(
    ("files", "is_foreign"),
    [
        ({"setup.py": "from setuptools import setup"}, False),
        ({"pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'rocmbuild.backend'"}, False),
        ({"pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'mesonpy'"}, True),
        ({"setup.py": "if True:\n    from skbuild import setup"}, True),
        ({"setup.py": "class CMakeExtension(Extension): ..."}, True),
    ],
)
def test_who_builds_a_project(write_project, files, is_foreign):
    assert read_build_system(write_project(files), Recipe()).is_foreign == is_foreign


def test_the_cache_that_another_tool_is_given_keeps_an_option_for_one_target(rocmbuild, write_project, tmp_path):
    root = write_project({"k.hip": "#if __HIP_DEVICE_COMPILE__ && !GIVEN\n#error dropped\n#endif\n"})
    script = 'cd "$0" && "$CMAKE_HIP_COMPILER_LAUNCHER" "$HIPCXX" -x hip --offload-arch=gfx942 "$@" -c k.hip -o k.o'
    for options in (["-Xarch_gfx942", "-DGIVEN"], ["-DGIVEN"]):
        rocmbuild("run", "--targets", "gfx942", "--cache", tmp_path / "cache", "--", "sh", "-c", script, root, *options)
        assert (tmp_path / "cache").exists() == (len(options) == 1)
