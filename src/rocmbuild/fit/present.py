"""What the GPUs of this machine need code for."""

from __future__ import annotations

from rocmbuild.errors import Findings, Problem
from rocmbuild.fit.toolchain import pass_on
from rocmbuild.machine import Gpu, Machine
from rocmbuild.targets import PROCESSORS, Platform, Target, described


def present_targets(platform: Platform, origin: str, machine: Machine, findings: Findings) -> list[Target]:
    """The targets of the GPUs that programs will use. `origin` is where the user wrote `native`, if they did."""
    gpus = [gpu for gpu in machine.gpus if gpu.target.platform == platform]
    if platform == "rocm":
        pass_on("gpus", machine, findings)
    if not gpus and platform == "rocm" and machine.override:
        findings.note(f"no GPU was found; building for {machine.override.id}, as HSA_OVERRIDE_GFX_VERSION says")
        return [machine.override]
    if not gpus:
        findings.add_problems([_no_gpu(platform, origin, machine)])
    elif all(gpu.hidden_by for gpu in gpus):
        findings.warn(f"{gpus[0].hidden_by} hides every GPU; building for them all the same", "set ROCMBUILD_TARGETS")
    else:
        gpus = [gpu for gpu in gpus if not gpu.hidden_by]
    gpus = _without_display_graphics(gpus, findings)
    for gpu in gpus:
        presented = f", presented as {gpu.target.id} by {gpu.override}" if gpu.override else ""
        findings.note(f"GPU: {gpu.hardware}, found through {gpu.source}{presented}")
    return list(dict.fromkeys(gpu.target for gpu in gpus))


def _without_display_graphics(gpus: list[Gpu], findings: Findings) -> list[Gpu]:
    """Beside a card, the small graphics of a Ryzen only drive displays. Those with matrix units do real work."""
    cards = {gpu.target for gpu in gpus if not gpu.integrated}
    small = [gpu for gpu in gpus if gpu.integrated and not PROCESSORS[gpu.hardware].matrix]
    left_out = [gpu for gpu in small if cards and gpu.target not in cards]
    for gpu in left_out:
        findings.warn(
            f"not building for the integrated GPU ({gpu.hardware}), since there is a card",
            f"hide it when you run, with HIP_VISIBLE_DEVICES; or set ROCMBUILD_TARGETS=native,{gpu.target.id}",
        )
    return [gpu for gpu in gpus if gpu not in left_out]


def _no_gpu(platform: Platform, origin: str, machine: Machine) -> Problem:
    reason = f"{origin} asks for this machine's GPUs" if origin else "no target is set"
    vendor = {"rocm": "AMD ", "cuda": "NVIDIA "}[platform] if machine.gpus else ""
    examples = ["gfx942", "gfx1100"]
    if platform == "cuda":  # with no GPU to go by, that may be only a guess
        examples.insert(0 if machine.torch and machine.torch.flavour == "cuda" else 2, "sm_90")
    no_rocm = platform == "cuda" and not machine.rocm_installs
    return Problem(
        f"{reason}, and no {vendor}GPU was found" + "".join(f"\n- {line}" for line in machine.gpu_search),
        f"name the GPUs to build for, such as {', '.join(map(described, examples))}:\n"
        f"ROCMBUILD_TARGETS={examples[0]} in the environment, or pip install . -C rocmbuild.targets={examples[0]}",
        "no ROCm was found either, which gfx targets need (see `rocmbuild doctor`)" if no_rocm else "",
    )


def warn_of_uncovered(
    targets: list[Target], origin: str, platform: Platform, machine: Machine, findings: Findings
) -> None:
    """Named targets are built as they are, but the user should know if this machine cannot run the result."""
    gpus = [gpu for gpu in machine.gpus if not gpu.hidden_by and gpu.target.platform == platform]
    present = {gpu.target: f" (because of {gpu.override})" if gpu.override else "" for gpu in gpus}
    if platform == "rocm":
        findings.add_warnings(machine.problems.get("gpus", ()))
        if machine.override and not gpus:
            present[machine.override] = " (because of HSA_OVERRIDE_GFX_VERSION)"
    for gpu, reason in present.items():
        if not any(target.runs_on(gpu) for target in targets):
            what = f"{origin} leaves out {gpu.id}, which a GPU of this machine needs{reason}"
            findings.warn(what, f"add {gpu.id} if the result is to run here")
