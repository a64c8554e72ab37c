"""Whole builds with the real compilers."""

import json
import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from backend_helpers import (
    kernel,
    kernels_of,
    lds_by_target,
    library_bytes,
    pyproject,
    run_emulated,
    run_installed,
    sized_by,
    snapshot,
    wheel_of,
)

from rocmbuild import backend
from rocmbuild.binary import read_library

EXAMPLES = Path(__file__).parents[2] / "examples"

MODULE = """\
#include <Python.h>
extern "C" int from_c(void);
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
PyMODINIT_FUNC PyInit__C() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "lanes", ROCMBUILD_WARP_SIZE + from_c());
  PyModule_AddStringConstant(module, "text", TEXT);
  return module;
}
"""


@pytest.mark.parametrize("split", ["auto", "off"])
def test_each_target_sees_its_own_wave_size(write_project, build, split):
    source = sized_by("ROCMBUILD_WARP_SIZE + ROCM_WARP_SIZE").replace(
        "void sized", "void __launch_bounds__(ROCMBUILD_WARP_SIZE) sized"
    )
    root = write_project({"pyproject.toml": pyproject(), "k.hip": source})
    before = snapshot(root)
    result = build(root, "--split", split, targets="gfx90a:xnack-,gfx1100")
    assert lds_by_target(result) == {"gfx90a:xnack-": 128, "gfx1100": 64}
    assert {(k.warp_size, k.max_threads) for k in kernels_of(result)} == {(64, 64), (32, 32)}
    assert snapshot(root) == before


def test_host_code_cannot_assume_one_of_two_wave_sizes(write_project, build):
    source = "#include <hip/hip_runtime.h>\nint lanes() { return ROCMBUILD_WARP_SIZE; }\n"
    root = write_project({"pyproject.toml": pyproject(), "k.hip": source})
    error = build(root, targets="gfx942,gfx1100", status=1).stderr
    assert "k.hip:2:" in error
    assert "hipDeviceAttributeWarpSize" in error.splitlines()[-1]


def test_odd_paths_and_defines_stay_text(write_project, build, tmp_path):
    odd = "a b$c:d'é|#;(x)"
    text = "it's $HOME; `touch pwned` \\\\ & $$"
    table = pyproject([f"{odd}/*"], kind="python", include_dirs=[f"{odd}/in c"], defines=[f'TEXT="{text}"'])
    files = {f"{odd}/k $1.hip": kernel(value="VALUE", before='#include "v.h"\n'), f"{odd}/in c/v.h": "#define VALUE 1"}
    files |= {f"{odd}/m.cpp": MODULE, f"{odd}/-m.c": "int from_c(void) { int new = 0; return new; }"}
    root = write_project({"pyproject.toml": table, "demo/__init__.py": "", **files}, folder=f'{odd} "top"')
    result = build(root, "--build-dir", tmp_path / f'{odd} "build"', targets="gfx1100")
    shown = run_installed(result, tmp_path / "site", "-c", "from demo import _C; print(_C.lanes, _C.text)")
    assert shown == "32 " + text.replace("\\\\", "\\")
    assert not list(tmp_path.rglob("pwned"))


def test_the_example_computes_on_the_emulator(build, tmp_path):
    result = build(EXAMPLES / "saxpy", targets="gfx942,gfx1100")
    code = "from saxpy import saxpy; print(saxpy(2, [1, 2], [10, 20]))"
    for target in ("gfx942", "gfx1100"):
        assert run_emulated(result, tmp_path / "site", target, code) == "[12.0, 24.0]"


def test_the_torch_example_imports(build, tmp_path):
    result = build(EXAMPLES / "torch_op")
    assert {kernel.target for kernel in kernels_of(result)} == {"gfx942"}
    code = "import torch, warp_sum; print(torch.ops.warp_sum.row_sums.default._schema)"
    assert run_installed(result, tmp_path / "site", "-c", code) == "warp_sum::row_sums(Tensor x) -> Tensor"


RELOCATABLE = {
    "a.cu": "__device__ int helper(int);\n__global__ void caller(int* x) { *x = helper(*x); }\n",
    "b.cu": "__device__ int helper(int x) { return 3 * x; }\n",
}


def test_relocatable_device_code_links_across_files(write_project, build):
    root = write_project({"pyproject.toml": pyproject("*.cu"), **RELOCATABLE})
    error = build(root, status=1).stderr
    assert "a.cu did not link for gfx942" in error
    assert "-fgpu-rdc" in error.splitlines()[-1]
    (root / "pyproject.toml").write_text(pyproject("*.cu", device_flags=["-fgpu-rdc"]))
    assert [kernel.name for kernel in kernels_of(build(root))] == ["_Z6callerPi"]


def test_the_same_project_builds_with_nvcc(write_project, build):
    check = "static_assert(ROCMBUILD_WARP_SIZE == 32);\n"
    root = write_project(
        {"pyproject.toml": pyproject("*.cu", device_flags=["-rdc=true"]), "c.cu": check, **RELOCATABLE}
    )
    library = read_library(library_bytes(build(root, targets="sm_80,sm_90")))
    assert {"sm_80", "sm_90"} <= set(library.targets)
    assert not any("amdhip" in name for name in library.dynamic.needed)


def test_a_command_too_long_for_the_system(write_project, build):
    defines = [f'NAME_{index}="{"x y" * 30}"' for index in range(1500)]
    root = write_project({"pyproject.toml": pyproject(defines=defines), "k.hip": sized_by("sizeof(NAME_1499)")})
    assert lds_by_target(build(root)) == {"gfx942": 91}


def test_a_project_in_one_folder_of_a_repository_reaches_its_neighbours(write_project, build):
    files = {"python/k.hip": sized_by("SIZE", '#include "../shared/size.h"\n'), "shared/size.h": "#define SIZE 24\n"}
    top = write_project({"python/pyproject.toml": pyproject(), **files})
    subprocess.run(["git", "init", "-q", top], check=True)
    assert lds_by_target(build(top / "python")) == {"gfx942": 24}


def test_sdist_and_metadata_need_no_toolchain_and_the_sdist_builds_alone(write_project, build, tmp_path, monkeypatch):
    files = {"csrc/k.hip": sized_by("SIZE", "#include <lib/size.h>\n"), "include/lib/size.h": '#include "size.def"\n'}
    files |= {"include/lib/size.def": "#define SIZE 40\n", "demo/__init__.py": "", "notes.txt": ""}
    root = write_project({"pyproject.toml": pyproject("csrc/*.hip", include_dirs=["include"]), **files})
    before = snapshot(root)
    with monkeypatch.context() as bare:
        bare.chdir(root)
        bare.setenv("ROCM_PATH", str(tmp_path / "no-rocm"))
        bare.setenv("PATH", "")
        assert backend.get_requires_for_build_sdist() == backend.get_requires_for_build_wheel({"other.key": "1"}) == []
        metadata = tmp_path / backend.prepare_metadata_for_build_wheel(str(tmp_path)) / "METADATA"
        sdist = tmp_path / backend.build_sdist(str(tmp_path))
    assert snapshot(root) == before
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    result = build(tmp_path / "unpacked/demo-1.0", "--build-dir", tmp_path / "elsewhere")
    assert lds_by_target(result) == {"gfx942": 40}
    with zipfile.ZipFile(wheel_of(result)) as wheel:
        assert wheel.read("demo-1.0.dist-info/METADATA") == metadata.read_bytes()
        assert {name.partition("/")[0] for name in wheel.namelist()} == {"demo", "demo-1.0.dist-info"}


def test_plan_compiles_none_of_the_sources(write_project, rocmbuild):
    root = write_project({"pyproject.toml": pyproject(["**/*.hip"]), "b/z.hip": "#error", "a.hip": "#error"})
    plan = json.loads(rocmbuild("plan", root, "--json", "--targets", "MI300X, RX 7900 XTX").stdout)
    assert plan["targets"] == [{"id": "gfx942", "warp_size": 64}, {"id": "gfx1100", "warp_size": 32}]
    assert [(item["name"], item["sources"]) for item in plan["extensions"]] == [("demo._C", ["a.hip", "b/z.hip"])]
    assert "b/z.hip" in rocmbuild("plan", root, "--targets", "gfx942").stdout


def test_no_target_and_no_rocm_end_with_the_fix(write_project, rocmbuild, tmp_path):
    root = write_project({"pyproject.toml": pyproject(), "k.hip": kernel()})
    hidden = {"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": ""}
    if not Path("/dev/kfd").exists():
        assert "ROCMBUILD_TARGETS=" in rocmbuild("wheel", root, status=1, env=hidden).stderr.rpartition("fix:")[2]
    error = rocmbuild("wheel", root, "--targets=gfx942", status=1, env={"ROCM_PATH": str(tmp_path)}).stderr
    assert "ROCM_PATH" in error.rpartition("fix:")[2]


def test_clangd_accepts_the_compile_commands(write_project, build):
    files = {"k.hip": sized_by("SIZE * ROCMBUILD_WARP_SIZE", '#include "size.h"\n'), "inc/size.h": "#define SIZE 2\n"}
    root = write_project({"pyproject.toml": pyproject(include_dirs=["inc"]), **files})
    build(root)
    (database,) = Path(os.environ["ROCMBUILD_BUILD_DIR"]).glob("*/compile_commands.json")
    check = ["clangd", f"--check={root / 'k.hip'}", "--check-locations=false"]
    assert subprocess.run(check, capture_output=True).returncode != 0
    result = subprocess.run([*check, f"--compile-commands-dir={database.parent}"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_clangd_accepts_cuda_sources_in_a_rocm_build(write_project, build):
    host = '#include "api.h"\ncudaError_t wait() { return cudaDeviceSynchronize(); }\n'
    files = {"k.cu": "__global__ void k(int* x) { x[threadIdx.x] = 1; }\n", "api.h": "#include <cuda_runtime.h>\n"}
    root = write_project({"pyproject.toml": pyproject(["k.cu", "host.cpp"]), "host.cpp": host, **files})
    build(root)
    (root / "k.cu").write_text(files["k.cu"] + "void launch(cudaStream_t stream) { k<<<1, 1, 0, stream>>>(0); }\n")
    build(root)
    (database,) = Path(os.environ["ROCMBUILD_BUILD_DIR"]).glob("*/compile_commands.json")
    for name in ("k.cu", "host.cpp"):
        check = [f"--check={root / name}", "--check-locations=false", f"--compile-commands-dir={database.parent}"]
        result = subprocess.run(["clangd", *check], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
