"""Real libraries and wheels, made in a fraction of a second: no HIP headers, and a tiny torch and runtime."""

import os
import subprocess
import sys
import sysconfig
import textwrap
import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath

from rocmbuild import wheel
from rocmbuild.detect import detect
from rocmbuild.errors import Findings
from rocmbuild.files import digest
from rocmbuild.machine import Gpu, Torch
from rocmbuild.plan import Plan, PlannedExtension
from rocmbuild.project.model import Extension, Project
from rocmbuild.settings import Request, Settings
from rocmbuild.targets import Target
from rocmbuild.wheel.guard import native_guard
from rocmbuild.workspace import Workspace

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
PYTHON_INCLUDE = f"-I{sysconfig.get_path('include')}"

HIP_PRELUDE = """
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, struct ihipStream_t*);
"""
KERNEL = "__global__ void fill(float* x) { *x = 1; }"
RUNTIME = "".join(
    f"void* {name}(void) {{ static void* handle; return &handle; }}\n"
    for name in (
        *("__hipRegisterFatBinary", "__hipUnregisterFatBinary", "__hipRegisterFunction", "__hipRegisterVar"),
        *("__hipPopCallConfiguration", "hipLaunchKernel"),
    )
)
MODULE = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "%(name)s"};
%(before)s
PyMODINIT_FUNC PyInit_%(name)s(void) {
    PyObject* module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "answer", %(answer)s);
    return module;
}
"""
TORCH_SYMBOL = "_ZN3c106answerEv"


def module_source(name="_C", answer="42", before=""):
    return MODULE % {"name": name, "answer": answer, "before": before}


def torch_module_source(name="_C", symbol=TORCH_SYMBOL):
    return module_source(name, f"{symbol}()", f"int {symbol}(void);")


class Yard:
    """Compiles each distinct thing once."""

    def __init__(self, folder):
        self.folder = folder
        self.real_machine = detect(Settings(), Findings())
        assert self.real_machine.rocm, "these tests need the HIP toolchain: run them with ./dev test"

    def make(self, name, source, *command):
        path = self.folder / digest(source, *command) / name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            subprocess.run([*map(str, command), "-o", str(path)], input=source, text=True, check=True)
        return path

    def hip_object(self, targets="gfx942 gfx1100", source=KERNEL, *flags):
        command = [self.real_machine.rocm.clang, "-c", "-O1", "-fPIC", "-nogpuinc", "-nogpulib", "-fhip-new-launch-api"]
        command += [f"--offload-arch={target}" for target in targets.split()]
        file = self.folder / f"{digest(source)}.hip"
        file.write_text(HIP_PRELUDE + source)
        return self.make("device.o", "", *command, *flags, file)

    def c_object(self, source, *flags):
        return self.make("host.o", source, "cc", "-c", "-fPIC", PYTHON_INCLUDE, "-xc", *flags, "-")

    def link(self, *inputs, name="lib.so"):
        return self.make(name, "", "cc", "-shared", "-Wl,--no-as-needed", *inputs)

    def named_library(self, soname, source="", *inputs):
        return self.link(self.c_object(source), f"-Wl,-soname,{soname}", *inputs, name=soname)

    def versioned_library(self, soname, source, version, *inputs):
        """A library whose every symbol has this version."""
        (script := self.folder / f"{version}.map").write_text(f"{version} {{ global: *; }};")
        return self.named_library(soname, source, f"-Wl,--version-script={script}", *inputs)

    def runtime(self, major=7):
        return self.named_library(f"libamdhip64.so.{major}", RUNTIME)

    def hip_library(self, targets="gfx942 gfx1100", source=KERNEL, *flags):
        return self.link(self.hip_object(targets, source, *flags), self.runtime())

    def torch(self, version="2.9.1+rocm7.0", hip="7.0.51831", cuda=None, cxx11_abi=True, symbol=TORCH_SYMBOL):
        """A torch laid out as the real ones are, with its HIP runtime under an unversioned name."""
        root = self.folder / digest(version, hip, cuda, cxx11_abi, symbol) / "torch"
        libraries = {"libc10.so": self.named_library("libc10.so", f"int {symbol}(void) {{ return 42; }}")}
        if hip:
            libraries["libamdhip64.so"] = self.runtime(hip[0])
            libraries["libc10_hip.so"] = self.named_library("libc10_hip.so")
        if not root.exists():
            (root / "lib").mkdir(parents=True)
            for name, library in libraries.items():
                (root / "lib" / name).write_bytes(library.read_bytes())
            (root / "version.py").write_text(f"__version__ = {version!r}\nhip = {hip!r}\ncuda = {cuda!r}\n")
            (root / "_C.py").write_text(f"_GLIBCXX_USE_CXX11_ABI = {cxx11_abi}\n")
            loads = "".join(f"ctypes.CDLL(__path__[0] + '/lib/{name}')\n" for name in libraries)
            (root / "__init__.py").write_text(f"import ctypes\nfrom . import _C, version\n{loads}")
        flavour = "rocm" if hip else "cuda" if cuda else "cpu"
        return Torch(root, version, _numbers(version), flavour, _numbers(hip), _numbers(cuda), cxx11_abi)

    def torch_inputs(self):
        """What a torch extension with device code is linked from, besides its module."""
        lib = self.torch().root / "lib"
        return [self.hip_object(), lib / "libc10.so", lib / "libc10_hip.so", lib / "libamdhip64.so"]

    def machine(self, *gpus, site=None, **torch):
        real = self.real_machine
        return replace(
            real,
            torch=self.torch(**torch),
            rocm=replace(real.rocm, hip_version=(7, 2, 1)),
            python=replace(real.python, site_packages=(site or self.folder / "lib/python3/site-packages",)),
            gpus=tuple(Gpu(Target.of(gpu), gpu, "test") for gpu in gpus),
        )


def _numbers(version):
    return version and tuple(map(int, version.partition("+")[0].split(".")))


def write_wheel(folder, files, name="demo", version="1.0", tag="py3-none-any"):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in files.items():
            archive.writestr(member, content.read_bytes() if isinstance(content, Path) else content)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n\nVersion: x\n")
        archive.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


class Job:
    """One project on its way through `assemble`, with its libraries linked here in place of the backend's compile."""

    def __init__(self, yard, folder):
        self.yard, self.folder = yard, folder
        self.workspace = Workspace(folder / "project", folder / "work", folder / "work" / "source")
        self.workspace.root.mkdir(parents=True)
        self.use_backend("rocmbuild.backend")
        self.machine, self.environment = yard.machine(), {}
        self.files, self.tag = {"demo/__init__.py": ""}, "py3-none-any"
        self.extensions, self.libraries = [], {}

    def use_backend(self, backend):
        (self.workspace.root / "pyproject.toml").write_text(f'[build-system]\nbuild-backend = "{backend}"\n')

    def add_library(self, library, targets="gfx942 gfx1100", name="demo._k", **fields):
        *package, leaf = name.split(".")
        return self._add(name, PurePosixPath(*package, f"lib{leaf}.so"), targets, library, kind="library", **fields)

    def add_module(self, source, *inputs, targets="gfx942 gfx1100", name="demo._C", suffix=SUFFIX, flags=(), **fields):
        *package, leaf = name.split(".")
        self._add(name, PurePosixPath(*package, leaf + suffix), targets, None, **fields)
        guard = native_guard(self.plan(), self.extensions[-1])
        flags = [*flags, *(f"-D{define}" for define in guard.defines)]
        objects = [self.yard.c_object(text, *flags) for text in (source, guard.source)]
        self.libraries[name] = self.yard.link(*objects, *inputs, *guard.link_flags)
        return self

    def add_torch_module(self, name="demo._C"):
        source = torch_module_source(name.rpartition(".")[2])
        return self.add_module(source, *self.yard.torch_inputs(), name=name, torch=True)

    def _add(self, name, path, targets, library, **fields):
        extension = Extension(name, (Path("k.hip" if targets else "k.c"),), **fields)
        self.extensions.append(PlannedExtension(extension, tuple(map(Target.of, targets.split())), path))
        self.libraries[name] = library
        return self

    def plan(self, **settings):
        base = write_wheel(self.workspace.dir, self.files, tag=self.tag)
        project = Project("demo", "1.0", tuple(planned.extension for planned in self.extensions), base)
        targets = tuple(dict.fromkeys(target for planned in self.extensions for target in planned.targets))
        given, platform = Request(settings, {}, {}).settings(), targets[0].platform if targets else None
        extensions = tuple(self.extensions)
        return Plan(self.workspace, project, given, self.machine, platform, targets, extensions, 1, self.environment)

    def assemble(self, **settings):
        return wheel.assemble(self.plan(**settings), self.libraries, self.folder / "dist")

    def install(self, **settings):
        return unpack(self.assemble(**settings), self.folder / "site")


def unpack(path, site):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(site)
    return site


def run_python(code, *path, cwd=None, python=sys.executable, **variables):
    """Run with no site-packages, so with no rocmbuild and no real torch. Returns stdout and stderr."""
    environment = {"PATH": os.defpath, "PYTHONPATH": os.pathsep.join(map(str, path)), **variables}
    command = [python, "-S", "-B", "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd or path[0])
    return (done.stdout + done.stderr).strip()
