"""Find the GPUs as programs will see them, after the runtime's overrides and visibility variables."""

from __future__ import annotations

import os
import re
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rocmbuild.errors import Findings
from rocmbuild.machine import Gpu
from rocmbuild.probes.gpu_sources import TOPOLOGY, Device, Tool, amd_tools, nvidia_tool, read_kfd
from rocmbuild.probes.system import Running, System, exists
from rocmbuild.targets import PROCESSORS, Target, processor_of_version

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_DRIVERS = ("/dev/kfd", "/dev/dxg", "/dev/nvidiactl")


@dataclass
class GpuSearch:
    gpus: list[Gpu] = field(default_factory=list)
    override: Target | None = None
    log: list[str] = field(default_factory=list)


def find_gpus(
    system: System, tool_folders: list[Path], hip_python: Path | None, findings: Findings, *, run_tools: bool
) -> GpuSearch:
    """Without `run_tools`, only the kernel driver is asked."""
    search = GpuSearch(override=_override(OVERRIDE, system, findings))
    devices = read_kfd(system)
    search.log.append(f"{TOPOLOGY}: {_summary(devices) if exists(system.path(TOPOLOGY)) or devices else 'absent'}")
    search.gpus += _amd_gpus(devices, "KFD", (), system, findings)
    if devices and exists(kfd := system.path("/dev/kfd")) and not os.access(kfd, os.R_OK | os.W_OK):
        findings.warn(
            "you may not open /dev/kfd, so nothing will run on the GPU", "sudo usermod -aG render,video $USER"
        )
    if run_tools:
        _run_tools([] if devices else amd_tools(system, tool_folders, hip_python), search, system, findings)
    return search


def _run_tools(amd: list[Tool], search: GpuSearch, system: System, findings: Findings) -> None:
    # Where there is a driver, a slow answer is likely to be a real GPU waking up.
    timeout = system.gpu_timeout * (4 if any(exists(system.path(driver)) for driver in _DRIVERS) else 1)
    nvidia = nvidia_tool(system)
    with ExitStack() as stack:
        running = {tool: stack.enter_context(system.start(tool.command, timeout)) for tool in (*amd, nvidia) if tool}
        for tool in amd:
            if devices := _collect(tool, running[tool], search):
                search.gpus += _amd_gpus(devices, tool.name, tool.applied, system, findings)
                break
        if nvidia:
            devices = _collect(nvidia, running[nvidia], search)
            hidden = _hidden(devices, ["CUDA_VISIBLE_DEVICES"], system)
            for index, device in enumerate(devices):
                gpu = Gpu(Target.of(device.id), device.id, nvidia.name, device.name, hidden_by=hidden.get(index, ""))
                search.gpus.append(gpu)


def _collect(tool: Tool, running: Running, search: GpuSearch) -> list[Device]:
    answer = running.answer()
    devices = [] if answer.failure else tool.parse(answer.text)
    search.log.append(f"{tool.name}: {answer.failure or _summary(devices)}")
    return devices


def _summary(devices: list[Device]) -> str:
    return ", ".join(device.id for device in devices) or "no GPU"


def _amd_gpus(
    devices: list[Device], source: str, applied: tuple[str, ...], system: System, findings: Findings
) -> list[Gpu]:
    variables = [name for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES") if name not in applied]
    if "HIP_VISIBLE_DEVICES" in variables and "HIP_VISIBLE_DEVICES" not in system.environment:
        variables[-1] = "CUDA_VISIBLE_DEVICES"
    hidden, gpus = _hidden(devices, variables, system), []
    for index, device in enumerate(devices):
        # The features are dropped: they are the mode that the GPU is in today, and code without them loads in any.
        hardware = device.id.partition(":")[0]
        variable = next(filter(system.variable, (f"{OVERRIDE}_{device.node}", OVERRIDE)), OVERRIDE)
        target = _override(variable, system, findings) or Target.of(hardware)
        changed = variable if target.id != hardware else ""
        gpus.append(Gpu(target, hardware, source, device.name, changed, hidden.get(index, "")))
    return gpus


def _override(variable: str, system: System, findings: Findings) -> Target | None:
    if not (text := system.variable(variable)):
        return None
    numbers = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,3})\.([0-9]{1,3})", text)
    processor = processor_of_version(*map(int, numbers.groups())) if numbers else ""
    if processor in PROCESSORS:
        return Target.of(processor)
    if processor != "gfx000":
        findings.refuse(
            f"{variable} is {text!r}, which is not the version of a GPU",
            "write three decimal numbers (10.3.0 for gfx1030, 9.0.10 for gfx90a), or unset it",
            "the ROCm runtime does not start with this value",
        )
    return None


def _hidden(devices: list[Device], variables: list[str], system: System) -> dict[int, str]:
    """The variable that hides each hidden device. Each variable indexes into what the one before has left."""
    left, hidden = list(range(len(devices))), dict[int, str]()
    for variable in variables:
        if variable in system.environment:
            chosen = _select(left, devices, system.variable(variable), repeat_ends=variable.startswith("ROCR"))
            hidden |= {index: variable for index in left if index not in chosen}
            left = chosen
    return hidden


def _select(left: list[int], devices: list[Device], text: str, *, repeat_ends: bool) -> list[int]:
    """Entries are indices, or beginnings of a UUID. The first bad one ends the list."""
    chosen: list[int] = []
    for token in map(str.strip, text.lower().split(",")):
        if re.fullmatch(r"[0-9]+", token):
            named = left[int(token) : int(token) + 1]
        else:
            named = [
                index for index in left if token.startswith("gpu-") and devices[index].uuid.lower().startswith(token)
            ]
        if len(named) != 1 or (repeat_ends and named[0] in chosen):
            break
        chosen += [index for index in named if index not in chosen]
    return chosen
