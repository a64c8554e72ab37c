"""GPUs through the driver and the tools, and the cores and memory that a build may use."""

import os
import time
from pathlib import Path

import pytest

from rocmbuild.probes.resources import available_memory, usable_cores

NODES = "sys/class/kfd/kfd/topology/nodes"
GIB = 1 << 30
ROCMINFO = """WSL environment detected.
\x1b[37mROCk module is loaded\x1b[0m
*******
Agent 1
*******
  Name:                    AMD Ryzen 9 7950X
  Device Type:             CPU
*******
Agent 2
*******
  Name:                    gfx1100\x20\x20\x20
  Uuid:                    GPU-1234
  Marketing Name:          AMD Radeon RX 7900 XTX\x20\x20
  Node:                    1
  Device Type:             GPU
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--gfx1100
    ISA 2
      Name:                    amdgcn-amd-amdhsa--gfx11-generic
*******
Agent 3
*******
  Name:                    aie2
  Device Type:             DSP
"""


def visible(machine):
    return " ".join(gpu.target.id for gpu in machine.gpus if not gpu.hidden_by)


def test_kfd_numbers_are_decoded_in_node_order(bare):
    not_yet_made = 139909
    bare.gpus(90010, 90012, 90402, 100300, 110501, 120500, not_yet_made, cpus=8)  # node 10 comes after node 9
    assert visible(bare.detect()).split()[:6] == ["gfx90a", "gfx90c", "gfx942", "gfx1030", "gfx1151", "gfx1250"]


def test_a_container_sees_only_its_own_gpus(bare):
    bare.gpus(90010, 90402, 110000)
    (bare.root / "dev/dri/renderD128").unlink()
    unreadable = bare.root / NODES / "3/properties"
    unreadable.unlink()
    unreadable.mkdir()
    assert visible(bare.detect()) == "gfx942"
    (bare.root / "dev/dri/renderD129").unlink()
    assert visible(bare.detect()) == "gfx90a gfx942"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HIP_VISIBLE_DEVICES": "0,2"}, "gfx90a gfx1100"),
        ({"HIP_VISIBLE_DEVICES": "1,1,2"}, "gfx942 gfx1100"),
        ({"HIP_VISIBLE_DEVICES": "1,7,2"}, "gfx942"),
        ({"HIP_VISIBLE_DEVICES": "-1"}, ""),
        ({"HIP_VISIBLE_DEVICES": ""}, ""),
        ({"CUDA_VISIBLE_DEVICES": "2"}, "gfx1100"),
        ({"CUDA_VISIBLE_DEVICES": "2", "HIP_VISIBLE_DEVICES": "0"}, "gfx90a"),
        ({"ROCR_VISIBLE_DEVICES": "1,1,2"}, "gfx942"),
        ({"ROCR_VISIBLE_DEVICES": "2,0", "HIP_VISIBLE_DEVICES": "0"}, "gfx1100"),
        ({"ROCR_VISIBLE_DEVICES": "GPU-ABC2"}, "gfx942"),
        ({"ROCR_VISIBLE_DEVICES": "GPU-abc"}, ""),
        ({"GPU_DEVICE_ORDINAL": "0"}, "gfx90a gfx942 gfx1100"),
        ({"HSA_OVERRIDE_GFX_VERSION": "11.0.0", "HSA_OVERRIDE_GFX_VERSION_2": "9.0.8"}, "gfx1100 gfx908 gfx1100"),
    ],
)
def test_visibility_and_overrides(bare, variables, expected):
    bare.gpus(90010, 90402, 110000)
    assert visible(bare.detect(**variables)) == expected


def test_under_wsl_rocminfo_is_read_without_its_generic_names(box):
    box.write("dev/dxg")
    box.printing("opt/rocm-6.4.1/bin/rocminfo", ROCMINFO)
    (gpu,) = box.detect(ROCR_VISIBLE_DEVICES="3").gpus
    assert (gpu.target.id, gpu.name, gpu.source, gpu.hidden_by) == ("gfx1100", "AMD Radeon RX 7900 XTX", "rocminfo", "")


def test_gfx000_and_other_vendors_are_never_amd_targets(box):
    box.printing("usr/bin/rocm_agent_enumerator", "gfx000")
    assert "rocm_agent_enumerator: no GPU" in box.fit().refusal
    box.printing("usr/bin/rocm_agent_enumerator", "gfx000\ngfx1031\ngfx1031")
    assert box.fit(HSA_OVERRIDE_GFX_VERSION="10.3.0").targets == ["gfx1030"]
    box.printing("usr/bin/offload-arch", "sm_86\ngfx90a:sramecc+:xnack-")
    assert box.fit().targets == ["gfx90a"]


def test_tools_that_hang_crash_or_print_rubbish_are_survived(box):
    box.gpu_timeout = 2
    pid = box.root / "pid"
    box.program("usr/bin/rocminfo", f"/bin/sleep 600 & echo $! > '{pid}'; wait")
    box.program("usr/bin/amdgpu-arch", "echo gfx803; kill -ABRT $$")
    box.program("usr/bin/rocm_agent_enumerator", "printf '\\377\\376\\ngfx942\\n'")
    box.write("usr/bin/nvidia-smi", "\0not a program").chmod(0o755)
    machine = box.detect()
    assert visible(machine) == "gfx942"
    assert machine.gpu_search[1:] == (
        "rocminfo: gave no answer in 2 s",
        "amdgpu-arch: crashed (Aborted)",
        "rocm_agent_enumerator: gfx942",
        "nvidia-smi: cannot be run (Exec format error)",
    )
    command = Path(f"/proc/{pid.read_text().strip()}/cmdline")
    for _ in range(200):
        if not os.popen(f"cat {command} 2>/dev/null").read():
            return
        time.sleep(0.05)
    pytest.fail("the hung tool's child is still running")


def test_tools_are_not_run_when_their_answer_is_not_needed(box):
    ran = box.root / "ran"
    box.program("usr/bin/rocminfo", f": > '{ran}'")
    box.detect(GPU_ARCHS="gfx942")
    assert not ran.exists()
    box.detect()
    assert ran.exists()
    ran.unlink()
    box.gpus(90402)
    box.detect()
    assert not ran.exists()


@pytest.fixture
def big(bare, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    bare.write("proc/meminfo", f"MemTotal: {512 << 20} kB\nMemAvailable: {400 << 20} kB\n")
    return bare


def test_with_no_limits_the_whole_machine_counts(big):
    big.write("proc/self/cgroup", "0::/user.slice\n")
    big.write("sys/fs/cgroup/user.slice/cpu.max", "max 100000\n")
    big.write("sys/fs/cgroup/user.slice/memory.max", "max\n")
    assert (usable_cores(big.system()), available_memory(big.system())) == (64, 400 * GIB)


def test_cgroup_v2_limits_count_wherever_they_are_above_us(big):
    big.write("proc/self/cgroup", "0::/job/step\n")
    big.write("sys/fs/cgroup/job/step/cpu.max", "250000 100000\n")
    big.write("sys/fs/cgroup/job/step/memory.max", f"{64 * GIB}\n")
    big.write("sys/fs/cgroup/job/memory.max", f"{16 * GIB}\n")
    big.write("sys/fs/cgroup/job/memory.current", f"{10 * GIB}\n")
    big.write("sys/fs/cgroup/job/memory.stat", f"anon 1\ninactive_file {5 * GIB}\nactive_file {GIB}\n")
    assert (usable_cores(big.system()), available_memory(big.system())) == (3, 12 * GIB)


def test_cgroup_v1_in_a_container_that_sees_its_group_as_the_top(big):
    big.write("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n")
    big.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n")
    big.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n")
    big.write("sys/fs/cgroup/memory/memory.limit_in_bytes", f"{8 * GIB}\n")
    big.write("sys/fs/cgroup/memory/memory.usage_in_bytes", f"{3 * GIB}\n")
    big.write("sys/fs/cgroup/memory/memory.stat", f"inactive_file 0\ntotal_inactive_file {GIB}\n")
    assert (usable_cores(big.system()), available_memory(big.system())) == (1, 6 * GIB)
