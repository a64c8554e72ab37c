"""A machine made of files in a folder, for the real probes to look at."""

import json
import platform
import shlex
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from rocmbuild.detect import detect
from rocmbuild.errors import Findings
from rocmbuild.files import read_toml
from rocmbuild.fit import Fit, fit
from rocmbuild.machine import Machine
from rocmbuild.probes.describe_python import MARK
from rocmbuild.probes.frontend import Hook
from rocmbuild.probes.system import System
from rocmbuild.project.model import Extension
from rocmbuild.settings import Request
from rocmbuild.targets import GENERICS, PROCESSORS

LAYOUTS = read_toml(Path(__file__).with_name("layouts.toml"))
TOO_NEW = ("gfx940", "gfx941", "gfx1154", "gfx1170", "gfx1171", "gfx1172", "gfx1310", "gfx13-generic")
KNOWN = tuple(name for name in (*PROCESSORS, *GENERICS) if name not in TOO_NEW)


def extension(name="demo._C", sources=("kernel.hip",), **fields):
    return Extension(name, tuple(map(Path, sources)), **fields)


@dataclass
class Outcome:
    machine: Machine
    fit: Fit
    findings: Findings

    @property
    def targets(self):
        assert not self.findings.problems, self.refusal
        return [target.id for target in self.fit.targets]

    @property
    def refusal(self):
        return "\n".join(problem.render() for problem in self.findings.problems)

    @property
    def warnings(self):
        return "\n".join(problem.render("warning") for problem in self.findings.warnings)

    @property
    def notes(self):
        return "\n".join(self.findings.notes)


class Pretend:
    def __init__(self, root):
        self.root = root
        self.site = root / "venv/lib/python3/site-packages"
        self.site.mkdir(parents=True)
        self.python = root / "venv/bin/python"
        self.environment = {"PATH": str(root / "usr/bin")}
        self.gpu_timeout = 30
        self.distribution("debian")
        self.program("usr/bin/c++", "echo 12")

    def write(self, name, text=""):
        path = self.root / str(name).replace("MULTIARCH", f"{platform.machine()}-linux-gnu")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def program(self, name, script):
        path = self.write(name, f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    def printing(self, name, text):
        return self.program(name, f"printf '%s\\n' {shlex.quote(text)}")

    def distribution(self, name, like=""):
        self.write("etc/os-release", f'NAME="Some Linux"\nID={name}\nID_LIKE="{like}"\n')

    def clang(self, folder, version="19.0.0git", processors=KNOWN, banner=""):
        listing = "".join(f"\t{name}\n" for name in processors)
        text = f"AMD clang version {version} (roc 1 abc)\nInstalledDir: {self.root / folder}\n{banner}"
        script = f"if [ $1 = -v ]; then echo {shlex.quote(text)}; else echo '{listing}'; fi >&2"
        return self.program(Path(folder, "clang++"), script)

    def rocm(self, layout="amd", *, without=(), processors=KNOWN, banner="", **changes):
        row = LAYOUTS[layout] | ({"links": {}} if "root" in changes else {}) | changes
        root = Path(row["root"])
        for name in row.get("files", ()):
            self.write(root / name)
        if "headers" not in without:
            self.write(root / "include/hip/hip_runtime.h")
        if "version" not in without:
            numbers = zip(("MAJOR", "MINOR", "PATCH"), row["hip"].split("."), strict=True)
            self.write(
                root / "include/hip/hip_version.h", "".join(f"#define HIP_VERSION_{k} {v}\n" for k, v in numbers)
            )
        if "runtime" not in without:
            self.write(root / row["runtime"])
        if "bitcode" not in without:
            self.write(root / row["bitcode"] / "ocml.bc")
        if "clang" not in without:
            self.clang(root / row["clang"], processors=processors, banner=banner)
        if "release" in row:
            self.write(root / ".info/version", row["release"] + "\n")
        for link, target in row.get("links", {}).items():
            (self.root / link).symlink_to(target)
        return self.root / root

    def cuda(self, root="usr/local/cuda", version=12080):
        self.write(f"{root}/include/cuda_runtime_api.h", f"#define CUDART_VERSION  {version}\n")
        self.write(f"{root}/lib64/libcudart.so")
        self.printing(f"{root}/bin/nvcc", "sm_75\nsm_80\nsm_86\nsm_89\nsm_90")
        return self.root / root

    def torch(self, version="2.8.0+rocm6.4", site=None, **values):
        values = {"cuda": None, "hip": None} | (values or ({"hip": "6.4.43482-0f2d60242"} if "rocm" in version else {}))
        lines = [f"__version__ = {version!r}", *(f"{k}: Optional[str] = {v!r}" for k, v in values.items())]
        self.write((site or self.site) / "torch/__init__.py", "raise SystemExit('torch must not be imported')")
        return self.write((site or self.site) / "torch/version.py", "\n".join(lines)).parent

    def gpus(self, *versions, cpus=1):
        """KFD nodes: the CPUs come first. A version is the driver's number, such as 110000."""
        for node, version in enumerate([0] * cpus + list(versions)):
            lines = f"cpu_cores_count {0 if version else 16}\nsimd_count {192 if version else 0}\n"
            lines += f"gfx_target_version {version}\ndrm_render_minor {127 + node}\nunique_id {0xABC0 + node << 48}\n"
            self.write(f"sys/class/kfd/kfd/topology/nodes/{node}/properties", lines)
            self.write(f"dev/dri/renderD{127 + node}")

    def nvidia(self, *capabilities):
        self.printing("usr/bin/nvidia-smi", "\n".join(f"{c}, NVIDIA GPU, GPU-{i}a" for i, c in enumerate(capabilities)))

    def settings(self, **variables):
        """The interpreter is a script that answers as a real one would, which saves starting Python for each test."""
        torch = self.site / "torch"
        description = {
            "abi": sysconfig.get_config_var("SOABI"),
            "include": [sysconfig.get_path("include")],
            "path": [str(self.site)],
            "standard": [],
            "torch": str(torch) if torch.exists() else None,
            "hip": False,
        }
        self.printing(self.python, MARK + json.dumps(description))
        return Request(environment={"ROCMBUILD_PYTHON": str(self.python)} | self.environment | variables).settings()

    def system(self, **variables):
        return System(self.root, self.environment | variables, self.gpu_timeout)

    def detect(self, **variables):
        hook = Hook(Path(sys.executable), self.root / "venv", parent=0)
        return detect(self.settings(**variables), Findings(), system=self.system(**variables), hook=hook)

    def fit(self, *extensions, **variables):
        machine, findings = self.detect(**variables), Findings()
        result = fit(extensions or [extension()], self.settings(**variables), machine, findings)
        return Outcome(machine, result, findings)
