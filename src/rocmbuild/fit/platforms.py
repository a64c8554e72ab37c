"""Choose between ROCm and CUDA."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from rocmbuild.errors import Findings
from rocmbuild.machine import Machine
from rocmbuild.settings import Given, Settings
from rocmbuild.targets import Item, Platform

CUDA_LIST = "TORCH_CUDA_ARCH_LIST"


def choose_platform(
    settings: Settings, items: list[Item], machine: Machine, needs_torch: bool, findings: Findings
) -> Given[Platform]:
    """The platform, and as its origin a clause that says why. `items` are the targets that the user named."""
    named = {target.platform for item in items for target in item.targets}
    if settings.targets and len(named) > 1:
        what = f"{settings.targets.origin} is {settings.targets.value!r}, which has both AMD and NVIDIA targets"
        findings.refuse(what, "build one wheel for each vendor")
    if settings.platform:
        platform = Given(cast("Platform", settings.platform.value), f"{settings.platform.origin} says so")
        if settings.targets and named and platform.value not in named:
            findings.refuse(
                f"{settings.targets.origin} is {settings.targets.value!r}, "
                f"but {settings.platform.origin} is {platform.value!r}",
                "gfx targets go with rocm and sm targets with cuda: change one of the two",
            )
        return platform
    if settings.targets and named:
        return Given("rocm" if "rocm" in named else "cuda", f"{settings.targets.origin} is {settings.targets.value!r}")
    return next(_clues(settings, machine, needs_torch))


def _clues(settings: Settings, machine: Machine, needs_torch: bool) -> Iterator[Given[Platform]]:
    """What speaks for a platform, the weightiest first."""
    flavour = machine.torch.flavour if machine.torch else None
    toolchains = {"rocm": machine.rocm, "cuda": machine.cuda}
    # A machine can have both vendors' GPUs: most often an NVIDIA card beside the graphics of a Ryzen.
    gpus = sorted(
        machine.gpus,
        key=lambda gpu: (
            needs_torch and gpu.target.platform != flavour,
            bool(gpu.hidden_by),
            not toolchains[gpu.target.platform],
            gpu.integrated,
        ),
    )
    if needs_torch and flavour == "rocm":
        yield Given("rocm", "your torch is a ROCm build")
    cuda_list = machine.environment.get(CUDA_LIST, "").strip()
    if gpus:
        yield Given(gpus[0].target.platform, f"this machine has a {gpus[0].hardware} GPU")
    if settings.rocm_path:
        yield Given("rocm", f"{settings.rocm_path.origin} is set")
    if needs_torch and flavour == "cuda" and (machine.cuda or cuda_list or not machine.rocm):
        yield Given("cuda", "your torch is a CUDA build")
    if cuda_list and machine.cuda:
        yield Given("cuda", f"{CUDA_LIST} is set")
    if machine.cuda and not machine.rocm_installs:
        yield Given("cuda", "only the CUDA toolkit was found")
    yield Given("rocm", "ROCm is installed" if machine.rocm_installs else "that is the default")
