"""The import guard, in real interpreters that have no rocmbuild."""

import json
import os
import shutil

import pytest
from shipyard import SUFFIX, Job, module_source, run_python, torch_module_source

from rocmbuild.wheel import guard_runtime

IMPORT = "import demo._C; print(demo._C.answer)"


def write_nodes(folder, *versions):
    """The kernel driver's list: a CPU, then these GPUs."""
    for node, version in enumerate((0, *versions)):
        (folder / str(node)).mkdir(parents=True)
        text = f"simd_count 8\ngfx_target_version {version}\ndrm_render_minor {127 + node}\nunique_id {0xAB00 + node}\n"
        (folder / str(node) / "properties").write_text(text)


def show_gpus(site, *versions):
    write_nodes(site / "nodes", *versions)
    for guard in site.rglob("_rocmbuild_*/__init__.py"):
        text = guard.read_text().replace(guard_runtime.NODES, str(site / "nodes"))
        guard.write_text(text.replace(guard_runtime.RENDER_DEVICES, str(site / "absent")))


@pytest.fixture(scope="module")
def installed(yard, tmp_path_factory):
    job = Job(yard, tmp_path_factory.mktemp("guarded"))
    return job.add_torch_module().add_torch_module("top_level").add_library(yard.hip_library()).install()


@pytest.fixture
def site_with(installed, tmp_path):
    """site_with(110000, ...) is a copy of the installed package, whose guard sees these GPUs."""

    def make(*gpus):
        show_gpus(shutil.copytree(installed, tmp_path / "site"), *gpus)
        return tmp_path / "site"

    return make


@pytest.fixture
def site(site_with):
    return site_with()


def test_it_imports_torch_and_leaves_the_real_module_in_place(site, yard):
    code = """
        import demo._C as inner, top_level, pickle, sys
        from demo import _C
        assert _C is inner is sys.modules["demo._C"] and not hasattr(inner, "__path__")
        print(inner.answer, top_level.answer, inner.__package__, inner.__file__, top_level.__spec__.origin)
    """
    expected = f"42 42 demo {site}/demo/_C{SUFFIX} {site}/top_level{SUFFIX}"
    assert run_python(code, site, yard.torch().root.parent) == expected


@pytest.mark.parametrize(
    ("torch", "reason"),
    [
        ({"version": "2.9.1+rocm6.4", "hip": "6.4.43484"}, "it needs HIP 7, and torch runs on HIP 6.4.43484"),
        ({"version": "2.10.0+rocm7.1", "symbol": "_ZN3c105newerEv"}, "it needs torch 2.9"),
        ({"version": "2.9.1+cu128", "hip": None, "cuda": "12.8"}, "a ROCm build of torch, and this is a CUDA build"),
        ({"version": "2.9.1+cpu", "hip": None}, "a ROCm build of torch, and this is a CPU build"),
        ({"cxx11_abi": False}, "different C++ library ABIs"),
        ({"version": "2.9.2", "symbol": "_ZN3c105newerEv"}, "undefined symbol: _ZN3c106answerEv"),
        (None, "it needs torch, which is not installed"),
    ],
)
def test_another_torch_is_one_message(site, yard, torch, reason):
    output = run_python(IMPORT, site, *([yard.torch(**torch).root.parent] if torch else []))
    assert output.count("Traceback") == 1
    message = output.partition("ImportError: ")[2]
    assert message.startswith("demo._C (demo 1.0) does not fit here: ") and reason in message.splitlines()[0]
    assert "built for: torch 2.9.1+rocm7.0, HIP 7.2.1, gfx942 gfx1100" in message
    assert (f"found:     torch {torch.get('version', '2.9.1')}" if torch else "no torch") in message
    assert "--no-cache-dir --no-binary demo demo==1.0" in message and "rocmbuild rebuild demo" in message


def test_a_patch_release_and_a_newer_minor_hip_fit(site, yard):
    assert run_python(IMPORT, site, yard.torch("2.9.3+rocm10.0.0", "7.15.26333").root.parent) == "42"


def test_the_stable_abi_fits_later_releases(job, yard):
    shim = {"symbol": "aoti_torch_answer"}
    job.machine = yard.machine(**shim)
    source = torch_module_source(**shim)
    site = job.add_module(source, job.machine.torch.root / "lib/libc10.so", torch=True, targets="").install()
    assert run_python(IMPORT, site, yard.torch("2.12.0+cpu", None, **shim).root.parent) == "42"


@pytest.mark.parametrize("code", [IMPORT, "import demo._k"])
def test_no_code_for_the_gpu(site_with, yard, code):
    site, torch = site_with(120001), yard.torch().root.parent
    output = run_python(code, site, torch)
    assert "it has no code for gfx1201" in output and "gfx942 gfx1100" in output
    assert "ROCMBUILD_TARGETS=gfx1201 " in output
    assert "Error" not in run_python(code, site, torch, ROCMBUILD_SKIP_GUARD="1")
    assert "Error" in run_python(code, site, torch, ROCMBUILD_SKIP_GUARD="0")


def test_one_served_gpu_is_enough(site_with, yard):
    assert run_python(IMPORT, site_with(100306, 110000), yard.torch().root.parent) == "42"


def test_a_generic_target_serves_its_members(job, yard):
    site = job.add_library(yard.hip_library("gfx11-generic"), "gfx11-generic").install()
    show_gpus(site, 110501)
    assert run_python("import demo._k", site, yard.torch().root.parent) == ""


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "gfx90a gfx1031 gfx1100"),
        ({"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, "gfx1030 gfx1030 gfx1030"),
        ({"HSA_OVERRIDE_GFX_VERSION": ""}, "gfx90a gfx1031 gfx1100"),
        ({"HSA_OVERRIDE_GFX_VERSION_2": "10.3.0"}, "gfx90a gfx1030 gfx1100"),
        ({"HIP_VISIBLE_DEVICES": "2,0,9,1"}, "gfx1100 gfx90a"),
        ({"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": "0"}, ""),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, ""),
        ({"ROCR_VISIBLE_DEVICES": "2,1", "CUDA_VISIBLE_DEVICES": "1"}, "gfx1031"),
        ({"ROCR_VISIBLE_DEVICES": "GPU-000000000000ab03"}, "gfx1100"),
    ],
)
def test_visible_gpus(tmp_path, monkeypatch, variables, expected):
    write_nodes(tmp_path, 90010, 100301, 110000)
    monkeypatch.setattr(guard_runtime, "NODES", str(tmp_path))
    monkeypatch.setattr(guard_runtime, "RENDER_DEVICES", str(tmp_path / "dri"))
    monkeypatch.setattr(os, "environ", variables)
    assert " ".join(guard_runtime.visible_gpus()) == expected
    (tmp_path / "dri").mkdir()  # a container that was given no GPU
    assert guard_runtime.visible_gpus() == []


def test_a_library_takes_torchs_runtime_without_importing_torch(site, yard):
    code = """
        import sys, demo._k
        print({line.split()[-1] for line in open("/proc/self/maps") if "libamdhip64" in line}, "torch" in sys.modules)
    """
    torch = yard.torch().root
    assert run_python(code, site, torch.parent) == f"{{'{torch}/lib/libamdhip64.so'}} False"


def test_a_library_minds_only_a_torch_with_another_hip(site, yard):
    def imported_after(torch):
        code = "import torch, demo._k"
        return run_python(code, site, torch.root.parent, LD_LIBRARY_PATH=str(yard.runtime().parent))

    assert imported_after(yard.torch("2.4.0+cpu", None)) == ""
    assert "it needs HIP 7, and torch runs on HIP 6.4.1" in imported_after(yard.torch(hip="6.4.1"))


def test_under_the_emulator_cpu_torch_fits_and_its_target_is_the_gpu(job, yard):
    torch = yard.torch("2.9.1+cpu", None).root
    inputs = (yard.hip_object(), torch / "lib/libc10.so", yard.runtime())
    site = job.add_module(torch_module_source(), *inputs, torch=True).install()
    runtime = {"LD_LIBRARY_PATH": str(yard.runtime().parent)}
    assert run_python(IMPORT, site, torch.parent, ROCMBUILD_EMULATE="gfx942", **runtime) == "42"
    message = run_python(IMPORT, site, torch.parent, ROCMBUILD_EMULATE="gfx90a", **runtime)
    assert "no code for gfx90a" in message and "ROCMBUILD_TARGETS=gfx90a " in message


def test_a_package_that_looks_for_its_file_still_finds_it_and_is_guarded(job, yard):
    job.files["demo/__init__.py"] = "import importlib.util, torch\nfile = importlib.util.find_spec('demo._C').origin\n"
    site = job.add_torch_module().install()
    assert run_python("import demo; print(demo.file)", site, yard.torch().root.parent) == f"{site}/demo/_C{SUFFIX}"
    assert run_python(IMPORT, site, yard.torch().root.parent) == "42"
    assert "it needs torch 2.9" in run_python(IMPORT, site, yard.torch("2.10.0").root.parent)


def test_a_file_copied_elsewhere_still_imports(site, yard, tmp_path):
    (alone := tmp_path / "alone").mkdir()
    shutil.copy(site / f"top_level{SUFFIX}", alone)
    assert run_python("import torch, top_level; print(top_level.answer)", alone, yard.torch().root.parent) == "42"


def test_a_library_of_torch_operators_has_no_init_function(job, yard):
    site = job.add_module("int seven(void) { return 7; }", *yard.torch_inputs(), torch=True).install()
    code = f"import ctypes, torch; print(ctypes.CDLL('demo/_C{SUFFIX}').seven()); import demo._C"
    output = run_python(code, site, yard.torch().root.parent)
    assert output.startswith("7\n") and output.endswith("does not define module export function (PyInit__C)")


@pytest.mark.parametrize("index", [0, 1], ids=["oldest", "newest"])
def test_a_multi_phase_abi3_module_on_other_pythons(job, yard, index):
    source = """
        #include <Python.h>
        static int fill(PyObject* module) { return PyModule_AddIntConstant(module, "answer", 42); }
        static PyModuleDef_Slot slots[] = {{Py_mod_exec, fill}, {0}};
        static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", .m_slots = slots};
        PyMODINIT_FUNC PyInit__C(void) { return PyModuleDef_Init(&definition); }
    """
    job.add_module(source, *yard.torch_inputs(), torch=True, suffix=".abi3.so", flags=["-DPy_LIMITED_API=0x030A0000"])
    site, python = job.install(abi3="3.10"), os.environ["ROCMBUILD_TEST_PYTHONS"].split(":")[index]
    assert run_python(IMPORT, site, yard.torch().root.parent, python=python, PYTHONWARNINGS="error") == "42"
    assert "rocmbuild rebuild demo" in run_python(IMPORT, site, yard.torch("2.10.0").root.parent, python=python)


def test_a_pybind11_module_with_a_submodule(job, yard):
    source = """
        #include <pybind11/pybind11.h>
        struct Thing {};
        PYBIND11_MODULE(_C, module) { pybind11::class_<Thing>(module.def_submodule("parts"), "Thing"); }
    """
    flags = [f"-I{yard.real_machine.torch.root}/include", "-xc++"]
    site = job.add_module(source, *yard.torch_inputs(), "-lstdc++", torch=True, flags=flags).install()
    code = "from demo._C.parts import Thing; import pickle; print(pickle.loads(pickle.dumps(Thing)))"
    assert run_python(code, site, yard.torch().root.parent) == "<class 'demo._C.parts.Thing'>"


def test_a_stub_file_stays_in_reach_of_type_checkers(job):
    job.files["demo/_C.pyi"] = "from .types import Count\nanswer: Count\n"
    assert (job.add_torch_module().install() / "demo/_C/__init__.pyi").read_text().startswith("from ..types import")


def test_cpu_extensions_and_builds_that_decline_get_no_guard(yard, tmp_path):
    plain = Job(yard, tmp_path / "plain").add_module(module_source(), targets="").install()
    assert {path.name for path in (plain / "demo").iterdir()} == {"__init__.py", f"_C{SUFFIX}"}
    declined = Job(yard, tmp_path / "off").add_library(yard.hip_library()).install(guard="off")
    assert {path.name for path in (declined / "demo").iterdir()} == {"__init__.py", "_k.py", "lib_k.so"}
    assert run_python("import torch; from demo._k import library", declined, yard.torch().root.parent) == ""


def test_it_imports_nothing_heavy(site, yard):
    code = "import sys, torch; before = set(sys.modules); import demo._C; print(*sys.modules.keys() - before)"
    imported = {name for name in run_python(code, site, yard.torch().root.parent).split() if "demo" not in name}
    assert imported <= {"__future__", "importlib", "importlib.machinery", "warnings"} | {
        f"importlib._bootstrap{part}" for part in ("", "_external")
    }


@pytest.mark.parametrize(
    ("origin", "advice"),
    [
        ({"url": "file:///my%20code/demo", "dir_info": {}}, "--no-binary demo '/my code/demo'"),
        ({"url": "file:///code", "dir_info": {"editable": True}}, "--no-binary demo -e /code"),
        (
            {"url": "https://example.org/d", "vcs_info": {"vcs": "git", "commit_id": "ab"}},
            "git+https://example.org/d@ab",
        ),
        ({"url": "file:///d/demo-1.0-py3-none-any.whl", "archive_info": {}}, "demo PATH_OR_URL_OF_ITS_SOURCE"),
    ],
)
def test_the_rebuild_command_names_where_it_came_from(site, origin, advice):
    (site / "demo-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    assert advice in run_python(IMPORT, site)


def test_pip_is_not_offered_for_a_project_with_another_backend(job):
    job.use_backend("setuptools.build_meta")
    output = run_python(IMPORT, job.add_torch_module().install())
    assert "rocmbuild rebuild demo" in output and "pip cache remove demo" in output and "pip install" not in output
