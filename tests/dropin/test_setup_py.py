"""What an unedited setup.py is told, and what becomes of what it declares."""

import tarfile
import zipfile
from textwrap import dedent

import pytest

from rocmbuild.detect import detect
from rocmbuild.errors import BuildError, Findings
from rocmbuild.project import setup_py
from rocmbuild.settings import Request

FILES = {"demo/__init__.py": "", "csrc/k.cu": "__global__ void k() {}\n", "csrc/b.cpp": "", "csrc/a.cuh": ""}
PLAIN = "import os, shutil, subprocess, sys\nfrom setuptools import Extension, setup\n"
TORCH = PLAIN + "import torch\nfrom torch.utils.cpp_extension import *\n"
KERNELS = "setup(name='demo', version='1.0', packages=['demo'], ext_modules=[Extension('demo._C', ['csrc/k.cu'])])\n"


@pytest.fixture
def load(write_project, staged, snapshot):
    """load(setup_py_text) returns the Project, its notes and its Workspace, and checks that the tree is unchanged."""

    def run(*parts, files=FILES, **settings):
        root = write_project({**files, "setup.py": "".join(map(dedent, parts))})
        before, findings, workspace = snapshot(root), Findings(), staged(root)
        settings = Request(command_line={"targets": "gfx942:xnack-;gfx1100", **settings}).settings()
        project = setup_py.load(workspace, settings, detect(settings, findings), findings)
        assert snapshot(root) == before
        return project, "\n".join(findings.notes), workspace

    return run


def test_torchs_extensions_become_records_and_its_gates_are_answered(load):
    project, notes, workspace = load(
        TORCH,
        """
        from pathlib import Path
        from torch.utils.cpp_extension import CUDA_HOME, ROCM_HOME
        assert torch.version.hip and torch.version.cuda is None and CUDA_HOME is None and not shutil.which("nvcc")
        assert torch.has_cuda and torch.backends.cuda.is_built()
        assert torch.cuda.is_available() and ROCM_HOME == os.environ["ROCM_PATH"]
        assert [torch.cuda.get_device_properties(i).gcnArchName for i in (0, 1)] == os.environ["GPU_ARCHS"].split(";")

        class Build(BuildExtension.with_options(no_python_abi_suffix=True)):
            def build_extensions(self):
                self.extensions[0].extra_compile_args["nvcc"].append("-DLATE")
                super().build_extensions()

        gpu = CUDAExtension(
            "demo._C", [Path("csrc/k.cu").resolve(), "csrc/b.cpp"], include_dirs=[Path("csrc"), *include_paths()],
            define_macros=[("A", None), ("B", "2")], undef_macros=["C"], libraries=["cublas", "cudart", "m"],
            extra_compile_args={"cxx": ["-g"], "nvcc": ["-Iinclude"]},
        )
        cpu = CppExtension("demo._cpu", ["csrc/b.cpp"], py_limited_api=True, optional=True)
        setup(name="demo", version="1.0", packages=["demo"], ext_modules=[gpu, cpu], cmdclass={"build_ext": Build})
        """,
    )
    gpu, cpu = project.extensions
    stage = workspace.stage
    assert (gpu.name, gpu.file_name, gpu.torch, gpu.cuda_api) == ("demo._C", "_C.so", True, True)
    assert (gpu.sources, gpu.include_dirs) == ((stage / "csrc/k.cu", stage / "csrc/b.cpp"), (stage / "csrc",))
    assert (gpu.defines, gpu.libraries) == (("A", "B=2"), ("hipblas", "m"))
    assert (gpu.device_flags, gpu.host_flags) == ((f"-I{stage}/include", "-DLATE", "-UC"), ("-g", "-UC"))
    assert (cpu.cuda_api, cpu.limited_api, cpu.optional, cpu.no_translate) == (False, True, True, set(cpu.sources))
    assert "torch.cuda.is_available()" in notes
    assert "hipblas in place of cublas" in notes
    assert [name for name in zipfile.ZipFile(project.base_wheel).namelist() if "dist-info" not in name] == [
        "demo/__init__.py"
    ]


def test_a_script_for_cuda_alone_finds_a_toolkit(load):
    project, notes, _ = load(
        TORCH,
        """
        from torch.utils.cpp_extension import CUDA_HOME
        release = subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True).split("release ")[1][:4]
        assert release == torch.version.cuda and torch.cuda.get_device_capability() >= (7, 0)
        extension = CUDAExtension("_C", ["csrc/k.cu"], include_dirs=[CUDA_HOME + "/include"])
        setup(name="demo", packages=[], ext_modules=[extension])
        """,
    )
    assert project.extensions[0].include_dirs == ()
    assert "stand-in" in notes


@pytest.mark.parametrize(
    "gate",
    [
        "shutil.which('nvcc')",
        "shutil.which('nvcc') and 'this one mentions ROCm'",
        "not shutil.which('nvcc')",
        "os.getenv('FORCE_CUDA', '0') == '1'",
        "os.environ.get('DEMO_FORCE_BUILD', 'FALSE') == 'TRUE'",
    ],
)
def test_gates_open(load, gate):
    project, _, _ = load(PLAIN, f"if {gate}:\n    {KERNELS}else:\n    setup(name='demo', packages=['demo'])\n")
    assert project.extensions[0].has_device_code


@pytest.mark.parametrize(
    "fetch",
    [
        "urllib.request.urlretrieve(PREBUILT.as_uri(), self.dist_dir + '/' + PREBUILT.name)",
        "shutil.copy(PREBUILT, self.dist_dir)",
        "sys.exit('no wheel for this machine')",
    ],
)
def test_a_prebuilt_wheel_never_takes_the_builds_place(load, publish, fetch):
    project, notes, _ = load(
        PLAIN,
        f"""
        import pathlib, urllib.request
        from setuptools.command.bdist_wheel import bdist_wheel
        PREBUILT = pathlib.Path({str(publish("demo", "1.0"))!r})

        class Cached(bdist_wheel):
            def run(self):
                os.makedirs(self.dist_dir, exist_ok=True)
                {fetch}
        """,
        KERNELS.replace("version=", "cmdclass={'bdist_wheel': Cached}, version="),
    )
    assert project.extensions[0].has_device_code
    assert not project.base_wheel.name.endswith("any.whl")
    assert "Cached was passed over" in notes


def test_a_download_of_a_wheel_finds_none(load, publish):
    script = f"""
        import urllib.error, urllib.request
        try:
            urllib.request.urlopen({publish("demo", "1.0").as_uri()!r})
            sys.exit("it was opened")
        except urllib.error.HTTPError as error:
            assert error.code == 404
        """
    assert "kept from downloading" in load(PLAIN, script, KERNELS)[1]


@pytest.mark.parametrize(
    ("method", "file_name", "note"),
    [
        ("def build_extension(self, ext): subprocess.check_call(['nvcc', *ext.sources])", "", "CalledProcessError"),
        ("def run(self): pass", "", "built as declared"),
        ("def run(self): super().run(); os.rename(self.get_outputs()[0], self.build_lib + '/demo/c.so')", "c.so", ""),
    ],
)
def test_a_build_ext_subclass_cannot_keep_its_extensions_from_being_built(load, method, file_name, note):
    subclass = f"from setuptools.command.build_ext import build_ext\nclass Own(build_ext):\n    {method}\n"
    project, notes, _ = load(PLAIN, subclass, KERNELS.replace("version=", "cmdclass={'build_ext': Own}, version="))
    assert [(each.name, each.file_name) for each in project.extensions] == [("demo._C", file_name)]
    assert not [name for name in zipfile.ZipFile(project.base_wheel).namelist() if ".so" in name]
    assert note in notes


def test_no_device_code_is_a_failure_that_names_the_switch(load, monkeypatch):
    monkeypatch.setenv("DEMO_SKIP_CUDA_BUILD", "TRUE")
    with pytest.raises(BuildError, match=r"(?s)declared no GPU code.*unset whichever of DEMO_SKIP_CUDA_BUILD"):
        load(
            PLAIN,
            "if os.getenv('DEMO_SKIP_CUDA_BUILD'):\n    setup(name='demo', packages=['demo'])\nelse:\n    " + KERNELS,
        )


def test_a_package_that_compiles_when_it_is_used_is_told_apart(load):
    files = {"demo/__init__.py": "from torch.utils.cpp_extension import load", "demo/k.cu": ""}
    with pytest.raises(BuildError, match=r"(?s)nothing to build.*pip install --no-deps"):
        load(PLAIN, "setup(name='demo', packages=['demo'], package_data={'demo': ['*.cu']})", files=files)


def test_a_project_with_no_gpu_sources_needs_no_targets(load):
    script = KERNELS.replace("csrc/k.cu", "m.c")
    project, _, _ = load(PLAIN, script, files={"demo/__init__.py": "", "m.c": ""}, targets="")
    assert [source.name for source in project.extensions[0].sources] == ["m.c"]


def test_generated_sources_keep_their_time_and_stale_ones_go(load, monkeypatch):
    script = """
        import glob
        os.makedirs("build", exist_ok=True)
        for size in os.environ["SIZES"].split():
            open(f"build/k{size}.cu", "w").write(size)
        setup(name="demo", packages=[], ext_modules=[Extension("_C", sorted(glob.glob("build/*.cu")))])
        """
    monkeypatch.setenv("SIZES", "32 64")
    first = {source: source.stat().st_mtime_ns for source in load(PLAIN, script)[0].extensions[0].sources}
    monkeypatch.setenv("SIZES", "32")
    (kept,) = load(PLAIN, script)[0].extensions[0].sources
    assert (len(first), kept.stat().st_mtime_ns) == (2, first[kept])


def test_an_incomplete_sdist_is_refused_naming_the_git_tag(load):
    files = {"demo/__init__.py": "", "PKG-INFO": "Name: demo\nVersion: 1.0\nHome-page: https://github.com/owner/demo\n"}
    with pytest.raises(BuildError, match=r"(?s)missing: csrc/k\.cu.*git\+https://github\.com/owner/demo@v1\.0"):
        load(PLAIN, KERNELS, files=files)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("print('checking'); assert False, 'too old'", r"(?s)setup\.py:3 failed: AssertionError: too old.*checking"),
        ("import not_installed", "install the package that provides `not_installed`"),
        ("os._exit(3)", "ended with status 3"),
        ("setup(name='demo', packages=[], ext_modules=[Extension('_C', [])])", "a tool of its own"),
    ],
)
def test_a_failing_script_is_reported_by_its_line(load, line, message):
    with pytest.raises(BuildError, match=message):
        load(PLAIN, line + "\n", KERNELS)


def test_a_recipe_gives_variables_defines_and_shims(load, write_project):
    recipe = """
        format = 1
        [[recipe]]
        name = "demo"
        environment = { DEMO_ARCHS = "{targets}" }
        defines = ["FROM_RECIPE"]
        shims = { "missing.h" = "// shim" }
        no-translate = ["csrc/*.cuh"]
        """
    recipes = str(write_project({"demo.toml": recipe}, "recipes"))
    project, notes, workspace = load(
        PLAIN, "assert os.environ['DEMO_ARCHS'] == 'gfx942:xnack-;gfx1100'\n", KERNELS, recipes=recipes
    )
    (extension,) = project.extensions
    assert (extension.defines, extension.no_translate) == (("FROM_RECIPE",), {workspace.stage / "csrc/a.cuh"})
    assert (extension.include_dirs[-1] / "missing.h").read_text() == "// shim\n"
    assert "demo.toml" in notes


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("supported-targets = ['instinct']", r"(?s)gfx1100.*try the other one"),
        ("refuse = 'it is broken'", r"(?s)it is broken.*try the other one"),
        ("needs-libraries = ['absent']", "needs absent"),
        ("needs-files = ['third_party/a.h']", r"(?s)needs third_party/a\.h.*submodule"),
    ],
)
def test_a_recipe_refuses_before_the_script_runs(load, write_project, tmp_path, key, message):
    recipe = f"format = 1\n[[recipe]]\nname = 'demo'\nadvice = 'try the other one'\n{key}"
    with pytest.raises(BuildError, match=message):
        load(
            PLAIN,
            f"open({str(tmp_path / 'ran')!r}, 'w')\n",
            KERNELS,
            recipes=str(write_project({"r.toml": recipe}, "r")),
        )
    assert not (tmp_path / "ran").exists()


def test_the_sdist_has_all_kernels_and_headers_with_no_gpu_in_sight(write_project, staged, tmp_path):
    workspace = staged(write_project({**FILES, "setup.py": PLAIN + KERNELS.replace("k.cu", "b.cpp")}))
    sdist = setup_py.run_hook(workspace, Request().settings(), "build_sdist", tmp_path / "out")
    with tarfile.open(sdist) as tar:
        assert {f"demo-1.0/{name}" for name in FILES} <= set(tar.getnames())


def test_requirements_are_read_without_running_the_script_and_never_hold_torch(write_project):
    script = "import absent\nfrom wheel import bdist_wheel\nsetup(setup_requires=['psutil', 'Torch>=2'])"
    assert setup_py.requirements_of(write_project({"setup.py": script})) == ["psutil", "wheel"]
