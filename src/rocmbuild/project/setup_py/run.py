"""Starts setup.py, in the surroundings that make it declare its GPU code."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rocmbuild.errors import BuildError, Findings, Problem, refusal
from rocmbuild.files import write_if_changed
from rocmbuild.fit.toolchain import check_torch
from rocmbuild.machine import Machine
from rocmbuild.project.model import DEVICE_SUFFIXES
from rocmbuild.project.setup_py.generated import regenerating
from rocmbuild.settings import Settings, value_or
from rocmbuild.targets import Platform, Target
from rocmbuild.targets.facts import compute_capability
from rocmbuild.variables import build_variables
from rocmbuild.workspace import Workspace

# The child is loaded under a name of its own, so that it needs none of rocmbuild and adds no folder to the path.
_START = """
import sys, types
sys.path[:] = filter(None, sys.path)
sys.modules["_rocmbuild"] = package = types.ModuleType("_rocmbuild")
package.__path__ = [sys.argv[1]]
from _rocmbuild.child import main
main(sys.argv[2])
"""
_KNOWS_ROCM = re.compile(r"(?i)rocm|(?<![a-z])hip(?![a-z])|hipcc")
_VARIABLE_READ = re.compile(
    r"""(?:getenv\(|environ(?:\.get\(|\[))\s*['"](\w+)['"](?:[^()\n]*\)\s*==\s*['"](\w+)['"])?"""
)
_LOOKS_FOR_CUDA = re.compile(r"""CUDA_HOME|CUDA_PATH|version\.cuda|\bnvcc\b(?!['"]\s*(?::|\]\s*\+?=))""")
_FORCES_GPU_BUILD = re.compile(r"(?:\w+_)?FORCE_(?:BUILD|CUDA)")
_CUDA_VERSION = "12.4"
_NVCC = f"""\
#!/bin/sh
case "$1" in
  -V|--version) echo "Cuda compilation tools, release {_CUDA_VERSION}, V{_CUDA_VERSION}.0" ;;
  *) echo "nvcc: rocmbuild's stand-in compiles nothing; declare the sources in an Extension" >&2; exit 1 ;;
esac
"""


@dataclass(frozen=True)
class Run:
    """All that setup.py is told."""

    workspace: Workspace
    settings: Settings
    machine: Machine
    project_files: frozenset[str]
    platform: Platform | None = None
    targets: tuple[Target, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    expects_kernels: bool = False
    sdist_files: tuple[str, ...] = ()

    @cached_property
    def text(self) -> str:
        return (self.workspace.stage / "setup.py").read_text(errors="replace")

    @cached_property
    def has_kernel_files(self) -> bool:
        return any(Path(name).suffix in DEVICE_SUFFIXES for name in self.project_files)

    @cached_property
    def variables_read(self) -> dict[str, str]:
        """The variables that setup.py reads, each with the value that it compares it to, if that shows."""
        return dict(sorted(_VARIABLE_READ.findall(self.text)))

    def hook(self, name: str, out_dir: Path, findings: Findings) -> dict[str, Any]:
        """Run a PEP 517 hook of setuptools, and return the child's report.

        A setup.py written for CUDA alone wants to find a CUDA toolkit, and one that knows ROCm may be misled by one.
        So the likelier guess goes first, and the other follows if that gives no GPU code.
        """
        knows_rocm = bool(_KNOWS_ROCM.search(re.sub(r"(?m)#.*", "", self.text)))
        guesses = [not knows_rocm, knows_rocm] if self.platform == "rocm" and self.expects_kernels else [False]
        reports = []
        for feign_cuda in guesses:
            reports.append(report := self._attempt(name, out_dir, feign_cuda))
            if "external" in report or ("error" not in report and _has_kernels(report)):
                break
        else:
            report = next((each for each in reversed(reports) if "error" not in each), reports[0])
            if report is not reports[-1] and "error" not in report:
                report = self._attempt(name, out_dir, guesses[0])  # the failed attempt has cleared its files away
        if "error" in report:
            raise self._failure(report)
        for note in report["notes"]:
            findings.note(note)
        return report

    def _attempt(self, hook: str, out_dir: Path, feign_cuda: bool) -> dict[str, Any]:
        folder = self.workspace.dir / "setup"
        job_file, report_file, log = folder / "job.json", folder / "report.json", folder / f"{feign_cuda:d}.log"
        cuda_home = _stand_in_toolkit(folder / "cuda") if feign_cuda else None
        switches = self._switches()
        job = {
            "hook": hook,
            "out_dir": str(out_dir),
            "report": str(report_file),
            "site_packages": list(map(str, self.machine.python.site_packages)),
            "sdist_files": self.sdist_files,
            "gates": self._gates(cuda_home),
        }
        write_if_changed(job_file, json.dumps(job))
        report_file.unlink(missing_ok=True)
        out_dir.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-c", _START, str(Path(__file__).parent), str(job_file)]
        with regenerating(self.workspace, self.project_files), log.open("wb") as output:
            status = subprocess.call(
                command,
                cwd=self.workspace.stage,
                env=self._environment(cuda_home) | switches,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        if value_or(self.settings.verbose, False):
            sys.stderr.write(log.read_text(errors="replace"))
        died = {"notes": [], "error": {"text": f"its process ended with status {status}", "place": "setup.py"}}
        report: dict[str, Any] = json.loads(report_file.read_bytes()) if report_file.is_file() else died
        told = [f"{name}={shlex.quote(value)}" for name, value in switches.items() if name in self.variables_read]
        report["notes"] += [f"set {' '.join(told)}, so that setup.py builds its GPU code from source"] if told else []
        if feign_cuda and _LOOKS_FOR_CUDA.search(self.text):
            report["notes"].append(f"setup.py looks for a CUDA toolkit, and was shown a stand-in ({_CUDA_VERSION})")
        return report | {"log": log}

    def _switches(self) -> dict[str, str]:
        """The conventional variables that turn GPU code on and prebuilt wheels off, unless the user has set them."""
        read = {"FORCE_CUDA": "1"} | self.variables_read
        switches = {name: value or "1" for name, value in read.items() if _FORCES_GPU_BUILD.fullmatch(name)}
        wanted = (name for name in switches if self.targets or "BUILD" in name)
        return {name: switches[name] for name in wanted if not os.environ.get(name) and name not in self.variables}

    def _environment(self, cuda_home: Path | None) -> dict[str, str]:
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        if self.platform:
            environment |= build_variables(self.platform, self.targets, self.settings, self.machine)
        if self.platform == "rocm":
            # Scripts check these against lists of bare processors. The flags that they make of them are replaced.
            environment["GPU_ARCHS"] = ";".join(dict.fromkeys(target.members[0] for target in self.targets))
        if cuda_home:
            environment |= dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), str(cuda_home))
            environment["TORCH_CUDA_ARCH_LIST"] = "8.0"
            environment["PATH"] = os.pathsep.join([str(cuda_home / "bin"), environment.get("PATH", os.defpath)])
        return environment | dict(self.variables)

    def _gates(self, cuda_home: Path | None) -> dict[str, Any]:
        rocm, cuda, torch = self.machine.rocm, self.machine.cuda, self.machine.torch
        homes: dict[str, object] = {}
        if self.platform == "rocm" and rocm:
            homes = {"ROCM_HOME": str(rocm.root), "HIP_HOME": str(rocm.root / "hip"), "IS_HIP_EXTENSION": True}
            homes["CUDA_HOME"] = cuda_home and str(cuda_home)
        elif self.platform == "cuda" and cuda:
            homes = {"CUDA_HOME": str(cuda.root)}
        return {
            "torch_folder": torch and str(torch.root.parent),
            "gpus": [_gpu(target, feign_cuda=bool(cuda_home)) for target in self.targets],
            "homes": homes,
            "cuda_version": cuda_home and _CUDA_VERSION,
        }

    def _failure(self, report: dict[str, Any]) -> BuildError:
        error, findings = report["error"], Findings()
        if name := report.get("external"):
            return refusal(
                f"setup.py gives the extension {name} no sources, so it has a tool of its own to build it",
                "keep setuptools as its backend, and use `rocmbuild wheel .` or `rocmbuild run -- pip install .`",
            )
        if (module := error.get("module")) == "torch" and not self.machine.torch:
            check_torch(None, self.machine, findings)
            return BuildError(*findings.problems)
        lines = report["log"].read_text(errors="replace").partition("Traceback (most recent call last)")[0].splitlines()
        said = "\n".join([line[:300] for line in lines if line.strip()][-5:])
        fix = f"install the package that provides `{module}`, or add it to build-system.requires" if module else ""
        return BuildError(
            Problem(
                f"{error['place']} failed: {error['text'][:1000]}",
                fix or f"correct that; all that it printed is in {report['log']}",
                said and f"it last printed\n{said}",
            )
        )


def _has_kernels(report: dict[str, Any]) -> bool:
    built = (record["sources"] for record in report["extensions"].values())
    sources = (source for sources in (*report["declared"].values(), *built) for source in sources)
    return any(Path(source).suffix in DEVICE_SUFFIXES for source in sources)


def _gpu(target: Target, feign_cuda: bool) -> dict[str, object]:
    """What `torch.cuda.get_device_properties` would say of this target."""
    if target.platform == "cuda":
        major, minor = divmod(compute_capability(target.id), 10)
    elif feign_cuda or not (number := re.match(r"gfx(\d+)([0-9a-f])[0-9a-f]\b", target.members[0])):
        major, minor = 8, 0  # new enough for most checks, and below what asks for Hopper's instructions
    else:
        major, minor = int(number[1]), int(number[2], 16)
    name = target.members[0]
    return {"name": name, "gcnArchName": name, "major": major, "minor": minor, "warp_size": target.warp_size}


def _stand_in_toolkit(folder: Path) -> Path:
    write_if_changed(folder / "bin" / "nvcc", _NVCC)
    (folder / "bin" / "nvcc").chmod(0o755)
    for name in ("include/cuda_runtime.h", "lib64/libcudart.so"):  # these also mark the folders as a toolkit's
        write_if_changed(folder / name, "")
    return folder
