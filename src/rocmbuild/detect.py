"""The one entry to "what is on this machine"."""

from __future__ import annotations

from rocmbuild.errors import BuildError, Findings
from rocmbuild.machine import Machine
from rocmbuild.probes.cuda import find_cuda
from rocmbuild.probes.frontend import Hook
from rocmbuild.probes.gpus import find_gpus
from rocmbuild.probes.host import find_host_compilers
from rocmbuild.probes.packages import find_distribution
from rocmbuild.probes.python import find_python
from rocmbuild.probes.resources import available_memory, usable_cores
from rocmbuild.probes.rocm import find_rocm
from rocmbuild.probes.system import System
from rocmbuild.settings import DECLARATIONS, Settings, value_or
from rocmbuild.targets.spelling import NATIVE


def detect(
    settings: Settings,
    findings: Findings,
    *,
    all_gpus: bool = False,
    system: System | None = None,
    hook: Hook | None = None,
) -> Machine:
    """Probe the machine. A missing part is None, and is no problem until `fit` finds that the build needs it.

    Where the targets are named, the GPU tools are not run unless `all_gpus` is set.
    Raises BuildError if the `python` setting names an interpreter that cannot serve.
    """
    system = system or System()
    about = {part: Findings() for part in ("torch", "rocm", "cuda", "gpus", "cxx")}
    try:
        user = find_python(settings.python, hook or Hook(), system, about["torch"])
    except BuildError as error:
        raise BuildError(*findings.problems, *error.problems) from None
    python, torch = user.python, user.torch
    cxx, cc = find_host_compilers(system, about["cxx"])
    rocm, installs = find_rocm(settings.rocm_path, python, torch, user.system, about["rocm"])
    search = find_gpus(
        user.system,
        [*(install.root / "bin" for install in installs), *([rocm.llvm_bin] if rocm else [])],
        python.executable if user.has_hip_python else None,
        about["gpus"],
        run_tools=all_gpus or _gpus_decide(settings),
    )
    return Machine(
        python=python,
        torch=torch,
        rocm=rocm,
        cuda=find_cuda(python, torch, cxx, system, about["cuda"]),
        cxx=cxx,
        cc=cc,
        cores=usable_cores(system),
        memory=available_memory(system),
        gpus=tuple(search.gpus),
        override=search.override,
        gpu_search=tuple(search.log),
        rocm_installs=installs,
        distribution=find_distribution(system),
        environment=user.system.environment,
        problems={part: tuple(found.problems) for part, found in about.items()},
        warnings={part: tuple(found.warnings) for part, found in about.items()},
        notes={part: tuple(found.notes) for part, found in about.items()},
    )


def _gpus_decide(settings: Settings) -> bool:
    given = settings.targets
    if not given or any(word in given.value.lower() for word in NATIVE):
        return True
    return value_or(settings.platform, "") == "cuda" and given.origin in DECLARATIONS["targets"].ecosystem
