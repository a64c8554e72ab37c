"""Projects as people lay them out and declare them in TOML."""

import json
import subprocess
import sys
import tarfile
import zipfile

import pytest
from backend_helpers import compiled, kernels_of, pyproject, run_installed, snapshot

from rocmbuild import build as building
from rocmbuild import flags
from rocmbuild.errors import BuildError, Findings
from rocmbuild.project.model import Extension
from rocmbuild.settings import Request
from rocmbuild.wave_size import doubtful_uses
from rocmbuild.wheel.names import check_name

RETURNS = 'extern "C" int f() {{ return {}; }}\n'
SEVEN = RETURNS.format(7)


def planned(root, targets="gfx942"):
    with building.planned(root, Request({"targets": targets})) as plan:
        return plan


def python_files(plan):
    return sorted(name for name in zipfile.ZipFile(plan.project.base_wheel).namelist() if name.endswith(".py"))


def value_of(result, folder, module="demo._C"):
    """What `f` returns, once the wheel is installed."""
    return int(run_installed(result, folder, "-c", f"import {module}; print({module}.library.f())"))


def extension_table(name, sources, **keys):
    return "".join(pyproject(sources, name=name, **keys).partition("[[tool")[1:])


@pytest.mark.parametrize(
    ("name", "files", "packed"),
    [
        ("demo._C", ["demo/__init__.py", "src/generate.py", "third_party/x/setup.py"], ["demo/__init__.py"]),
        ("demo._C", ["src/demo/__init__.py"], ["demo/__init__.py"]),
        ("_core", ["demo/__init__.py", "extern/x.py"], ["demo/__init__.py"]),
        ("demo", ["train.py", "plot.py"], []),
    ],
)
def test_the_package_is_found_beside_kernels_and_other_code(write_project, name, files, packed):
    root = write_project(
        {"pyproject.toml": pyproject("src/a.cpp", name=name), "src/a.cpp": SEVEN} | dict.fromkeys(files, "")
    )
    assert python_files(planned(root)) == packed


def test_a_package_that_is_not_found_is_reported(write_project):
    root = write_project({"pyproject.toml": pyproject("a.cpp"), "a.cpp": SEVEN, "python/demo/__init__.py": ""})
    assert 'where = ["python"]' in planned(root).warnings[0].fix


def test_kernels_with_no_extension_are_reported(write_project, build):
    root = write_project({"pyproject.toml": pyproject().partition("[[tool")[0], "a.hip": ""})
    assert "has a.hip but declares no extension" in build(root).stderr


@pytest.mark.parametrize("heading", ["rocmbuild", "tools.rocmbuild"])
def test_a_table_outside_tool_is_refused(write_project, heading):
    with pytest.raises(BuildError, match=r"tool\.rocmbuild"):
        planned(write_project({"pyproject.toml": pyproject().replace("tool.rocmbuild", heading)}))


@pytest.mark.parametrize(
    ("name", "file", "refused"),
    [
        ("demo", "demo/__init__.py", True),
        ("demo", "demo/util.py", True),
        ("demo.ops", "demo/ops.py", True),
        ("demo._C", "demo.py", True),
        ("demo._C", "demo/_C/__init__.pyi", False),
        ("demo._C", "demo/__init__.py", False),
    ],
)
def test_names_that_hide_each_other_are_refused(name, file, refused):
    findings = Findings()
    check_name(Extension(name, (), from_table=True), {file}, {name}, findings)
    assert bool(findings.problems) == refused


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("// a\n#if ROCMBUILD_WARP_SIZE == 64\n#elif ROCM_WARP_SIZE == 32\n#endif", [2, 3]),
        ("namespace n {\nstruct S { static constexpr int w =\n 2 * ROCM_WARP_SIZE; };\n}", [3]),
        ("__global__ void k() { { } }\nvoid launch() {\n#if ROCM_WARP_SIZE > 32\n#endif\n}", [3]),
        ("__global__ void k() {\n#if ROCM_WARP_SIZE > 32\n#endif\nconstexpr int w = ROCM_WARP_SIZE; }", []),
        ("#ifdef __HIP_DEVICE_COMPILE__\nconst int w = ROCM_WARP_SIZE;\n#else\nconst int w = ROCM_WARP_SIZE;", [4]),
        ("#if defined(ROCM_WARP_SIZE)\n#endif\n/* const int w = ROCM_WARP_SIZE; */", []),
    ],
)
def test_uses_of_the_wave_size_that_host_code_gets_wrong(text, lines):
    assert [line for line, _ in doubtful_uses(text)] == lines


def test_a_plan_for_both_wave_sizes_warns_and_defines_ndebug_for_every_file(write_project):
    header = "constexpr int kLanes = ROCMBUILD_WARP_SIZE;\n"
    root = write_project({"pyproject.toml": pyproject(), "a.hip": '#include "lanes.h"\n', "lanes.h": header})
    assert not any("lanes.h" in warning.what for warning in planned(root).warnings)
    plan = planned(root, "gfx942;gfx1100")
    assert any("lanes.h:1" in warning.what for warning in plan.warnings)
    extension = plan.extensions[0].extension
    assert "-DNDEBUG" in flags.hip_arguments(plan, extension)
    assert "-DNDEBUG" in flags.host_arguments(plan, extension, None)
    assert "-DNDEBUG" not in flags.hip_arguments(plan, Extension("as_in_setup_py", extension.sources))


def test_a_packages_headers_are_found_and_a_new_build_environment_compiles_nothing(write_project, build):
    source = '#include <pybind11/pybind11.h>\nextern "C" int PyInit__C() { return VERSION; }\n'
    root = write_project({"pyproject.toml": pyproject("a.cpp", kind="python"), "a.cpp": source})

    def build_with(version, folder):
        files = {"pybind11/__init__.py": "", "pybind11/include/pybind11/pybind11.h": f"#define VERSION {version}\n"}
        path = f"{write_project(files, folder)}:{':'.join(sys.path)}"
        return compiled(build(root, "--verbose", env={"PYTHONPATH": path}))

    assert [build_with(1, "first"), build_with(1, "second"), build_with(2, "third")] == [{"a.cpp"}, set(), {"a.cpp"}]


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        ("#include <nanobind/absent.h>\n", "add nanobind to `requires`"),
        ("void k();\nvoid f() { k<<<1, 1>>>(); }\n", '"-x hip"'),
        ("#if 2 > 1\n#include <hip/hip_common.h>\n#include <hip/hip_runtime_api.h>\n#endif\n", '"amdhip64"'),
    ],
)
def test_what_a_cpp_file_lacks_is_explained(write_project, build, source, fix):
    assert fix in build(write_project({"pyproject.toml": pyproject("a.cpp"), "a.cpp": source}), status=1).stderr


def test_host_code_that_calls_hip_builds(write_project, build, tmp_path):
    source = '#include "api.h"\n' + RETURNS.format("hipGetErrorName(hipSuccess) != nullptr")
    files = {"pyproject.toml": pyproject("a.cpp"), "a.cpp": source, "api.h": "#include <hip/hip_runtime_api.h>\n"}
    assert value_of(build(write_project(files)), tmp_path / "site") == 1


def test_code_that_can_do_without_hip_needs_no_toolchain(write_project):
    source = "#ifdef USE_ROCM\n#include <hip/hip_runtime.h>\n#endif\n"
    assert planned(write_project({"pyproject.toml": pyproject("a.cpp"), "a.cpp": source})).platform is None


def test_kernels_in_cpp_files_build_with_x_hip(write_project, build):
    source = "#include <hip/hip_runtime.h>\n__global__ void fill(int* out) { out[threadIdx.x] = 1; }\n"
    root = write_project({"pyproject.toml": pyproject("a.cpp", device_flags=["-x hip"]), "a.cpp": source})
    assert [kernel.target for kernel in kernels_of(build(root))] == ["gfx942"]


def test_an_sdist_has_what_the_link_needs_and_says_what_it_lacks(write_project, tmp_path, capsys):
    keys = {"link_flags": ["-Wl,--version-script=exports.map", "blobs/b.o"], "include_dirs": ["../common"]}
    needed = ["exports.map", "blobs/b.o", "lib/libx.a"]
    table = pyproject("a.cpp", libraries=["x"], library_dirs=["lib"], **keys)
    root = write_project({"pyproject.toml": table, "a.cpp": "", "../common/c.h": ""} | dict.fromkeys(needed, ""))
    sdist = building.build_sdist(root, tmp_path, Request(environment={"MAX_JOBS": "0"}))
    with tarfile.open(sdist) as archive:
        assert {f"demo-1.0/{name}" for name in needed} <= set(archive.getnames())
    assert "the sdist will lack '../common'" in capsys.readouterr().err
    with pytest.raises(BuildError, match="MAX_JOBS"):
        Request(environment={"MAX_JOBS": "0"}).settings()


def test_folders_that_are_not_staged_and_the_folder_above_are_searched(write_project, build, tmp_path):
    files = {
        "pyproject.toml": pyproject("a.cpp", include_dirs=["..", "build"], host_flags=["-I.venv/include"]),
        "a.cpp": '#include "s.h"\n#include "inner/s.h"\n#include <made.h>\n#include <v.h>\n' + RETURNS.format("A + B"),
        "s.h": "#pragma once\nstruct S {};\n",
        "build/CMakeCache.txt": "",
        "build/made.h": "#define A 3\n",
        ".venv/pyvenv.cfg": "",
        ".venv/include/v.h": "#define B 4\n",
    }
    root = write_project(files, "repository/inner")
    subprocess.run(["git", "init", "-q", root.parent], check=True)
    assert value_of(build(root), tmp_path / "site") == 7
    assert "nothing to compile" in build(root).stderr


@pytest.mark.parametrize("source", ["a.cpp", "a.cu"])
def test_headers_above_a_project_that_is_not_in_git(write_project, build, tmp_path, source):
    files = {
        "pyproject.toml": pyproject(f"csrc/{source}"),
        f"csrc/{source}": '#include "../../x.h"\n' + RETURNS.format("VALUE"),
        "../x.h": "#include <cuda_runtime.h>\nconst int VALUE = cudaSuccess + 1;\n"
        if source == "a.cu"
        else "#define VALUE 1\n",
        "../../x.h": "#define VALUE 2\n",
    }
    root = write_project(files, "outer/middle/project")
    assert value_of(build(root), tmp_path / "site1") == 1
    (root.parent / "x.h").write_text('#include "../x.h"\n')  # higher still, and by the same name
    before = snapshot(tmp_path / "outer")
    assert value_of(build(root), tmp_path / "site2") == 2
    assert snapshot(tmp_path / "outer") == before


def test_one_extension_links_another(write_project, build, tmp_path):
    table = pyproject("a.cpp", name="demo.ops._C", libraries=["core"]) + extension_table("demo.core", "core.cpp")
    files = {"a.cpp": "int g();\n" + RETURNS.format("g()"), "core.cpp": "int g() { return 7; }\n"}
    result = build(write_project({"pyproject.toml": table} | files))
    assert "warning" not in result.stderr
    assert value_of(result, tmp_path / "site", "demo.ops._C") == 7


def test_extensions_that_link_each_other_are_refused(write_project):
    table = pyproject("a.cpp", name="demo.a", libraries=["b"]) + extension_table("demo.b", "a.cpp", link_flags=["-la"])
    with pytest.raises(BuildError, match="in a circle"):
        planned(write_project({"pyproject.toml": table, "a.cpp": ""}))


def test_a_changed_archive_in_library_path_is_linked_again(write_project, build, tmp_path):
    source = "int g();\n" + RETURNS.format("g()")
    root = write_project({"pyproject.toml": pyproject("a.cpp", libraries=["ext"]), "a.cpp": source})
    for value in (1, 2):
        folder = write_project({"g.cpp": f"int g() {{ return {value}; }}\n"}, "elsewhere")
        subprocess.run("c++ -fPIC -c g.cpp && ar rcs libext.a g.o", shell=True, cwd=folder, check=True)
        assert value_of(build(root, env={"LIBRARY_PATH": str(folder)}), tmp_path / f"site{value}") == value


@pytest.mark.parametrize(
    "table",
    [
        pyproject("a.cpp", include_dirs=["x" * 300]),
        pyproject("x" * 300 + ".cpp"),
        *(pyproject("a.cpp") + f"[tool.rocmbuild]\ncache = {json.dumps(path)}\n" for path in ("a\0b", "x" * 300)),
    ],
    ids=["include-dirs", "sources", "NUL", "setting"],
)
def test_impossible_paths_are_refused(write_project, table):
    with pytest.raises(BuildError, match=r"too long|NUL"):
        planned(write_project({"pyproject.toml": table, "a.cpp": ""}))
