"""The places that can list GPUs, and how to read each."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rocmbuild.probes.system import System, exists, matches, read
from rocmbuild.targets import processor_of_version

TOPOLOGY = "/sys/class/kfd/kfd/topology/nodes"
_ID = r"gfx(?!000)[0-9]{1,2}[0-9a-f]{2}(?:-strict)?(?::(?:sramecc|xnack)[+-])*"

# Run by the user's interpreter. Up to version 7 the caller makes the structure; from 10 it is returned.
HIP_PYTHON = """
from hip import hip
error, count = hip.hipGetDeviceCount()
for index in range(0 if int(error) else count):
    try:
        error, properties = hip.hipGetDeviceProperties(index)
    except TypeError:
        properties = hip.hipDeviceProp_t()
        (error,) = hip.hipGetDeviceProperties(properties, index)
    if not int(error):
        fields = (properties.gcnArchName, properties.name)
        print(*((text.decode() if isinstance(text, bytes) else text).partition("\\0")[0] for text in fields))
if int(error):
    raise SystemExit(getattr(error, "name", error))
"""


@dataclass(frozen=True)
class Device:
    """A GPU as one source reports it."""

    id: str
    name: str = ""
    uuid: str = ""
    node: int | None = None  # its number in the KFD topology
    render_node: Path | None = None


@dataclass(frozen=True)
class Tool:
    name: str
    command: tuple[str | Path, ...]
    parse: Callable[[str], list[Device]]
    applied: tuple[str, ...] = ()  # the visibility variables that its answer has already been through


def read_kfd(system: System) -> list[Device]:
    """The kernel driver's own list. It costs nothing and cannot hang, but WSL has none."""
    nodes = matches(system.path(TOPOLOGY), "[0-9]*") or matches(
        system.path("/sys/devices/virtual/kfd/kfd/topology/nodes"), "[0-9]*"
    )
    devices = []
    for node in reversed(nodes):
        found = re.findall(r"^(\w+) ([0-9]+)\s*$", read(node / "properties"), re.MULTILINE)
        properties = {key: int(value) for key, value in found}
        if (version := properties.get("gfx_target_version")) and properties.get("simd_count") != 0:
            processor = processor_of_version(version // 10000, version // 100 % 100, version % 100)
            uuid = f"GPU-{properties['unique_id']:016x}" if properties.get("unique_id") else ""
            render_node = system.path(f"/dev/dri/renderD{properties.get('drm_render_minor')}")
            devices.append(Device(processor, uuid=uuid, node=int(node.name), render_node=render_node))
    # A container sees every GPU in sysfs, but has the device files of only some. With none, it is a build container.
    return [device for device in devices if device.render_node and exists(device.render_node)] or devices


def parse_lines(text: str) -> list[Device]:
    """One GPU a line: its target, then perhaps its name."""
    return [Device(id, name.strip()) for id, name in re.findall(rf"^\s*({_ID})(?: (.*))?\r?$", text, re.MULTILINE)]


def parse_rocminfo(text: str) -> list[Device]:
    """Only an agent's own name counts: its list of ISAs also has generic targets."""
    devices = []
    for block in re.split(r"^\s*Agent [0-9]+\s*$", text, flags=re.MULTILINE):
        fields = dict(reversed(re.findall(r"^\s*([\w ]+):[ \t]*(.*?)[ \t\r]*$", block, re.MULTILINE)))
        if re.fullmatch(_ID, fields.get("Name", "")) and fields.get("Device Type", "GPU") == "GPU":
            node = int(fields["Node"]) if fields.get("Node", "").isdigit() else None
            devices.append(Device(fields["Name"], fields.get("Marketing Name", ""), fields.get("Uuid", ""), node))
    return devices


def parse_nvidia_smi(text: str) -> list[Device]:
    rows = re.findall(r"^([0-9]+)\.([0-9]), *([^,\n]*)(?:, *(.*))?$", text, re.MULTILINE)
    return [Device(f"sm_{major}{minor}", name.strip(), uuid.strip()) for major, minor, name, uuid in rows]


def amd_tools(system: System, folders: list[Path], hip_python: Path | None) -> list[Tool]:
    """Those that are installed, the most trustworthy first. `hip_python` is an interpreter that has that package."""
    runtime = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
    tools = [Tool("hip-python", (hip_python, "-c", HIP_PYTHON), parse_lines, runtime)] if hip_python else []
    for names, parse, applied in (
        (("rocminfo",), parse_rocminfo, runtime[:1]),
        (("amdgpu-arch", "offload-arch"), parse_lines, ()),
        (("rocm_agent_enumerator",), parse_lines, ()),
    ):
        if program := next(filter(None, (system.which(name) or system.which(name, *folders) for name in names)), None):
            tools.append(Tool(program.name, (program,), parse, applied))
    return tools


def nvidia_tool(system: System) -> Tool | None:
    program = system.which("nvidia-smi", system.path("/usr/lib/wsl/lib"))
    query = ("--query-gpu=compute_cap,name,uuid", "--format=csv,noheader")
    return Tool("nvidia-smi", (program, *query), parse_nvidia_smi) if program else None
