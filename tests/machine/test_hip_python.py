"""The GPU probe through hip-python."""

import json
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(Path("/sys/class/kfd").exists(), reason="the driver is asked first, and answers")

# As much of a HIP runtime as the probe calls. The structure is the real one, from the toolchain's headers.
RUNTIME = """
#include <hip/hip_runtime_api.h>
#include <stdlib.h>
#include <string.h>
hipError_t hipGetDeviceCount(int* count) {
  if (getenv("DRIVER_IS_BROKEN")) abort();
  *count = 2;
  return hipSuccess;
}
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int index) {
  memset(properties, 0, sizeof *properties);
  strcpy(properties->gcnArchName, index ? "gfx1201" : "gfx942:sramecc+:xnack-");
  strcpy(properties->name, index ? "AMD Radeon RX 9070 XT" : "AMD Instinct MI300X");
  return hipSuccess;
}
"""

# The calling convention of hip-python up to version 7, which the public index does not carry.
OLD_API = """
class hip:
    class hipDeviceProp_t: pass
    hipGetDeviceCount = staticmethod(lambda: (0, 1))
    def hipGetDeviceProperties(properties, index):
        properties.gcnArchName, properties.name = b"gfx90a:xnack-\\0\\0", b"AMD Instinct MI210"
        return (0,)
"""


@pytest.fixture
def doctor(rocmbuild, fetched):
    def run(**variables):
        variables.setdefault("PYTHONPATH", str(fetched("install", "hip-python>=10")))
        return json.loads(rocmbuild("doctor", "--json", env=variables).stdout)

    return run


@pytest.fixture(scope="module")
def runtime(real_machine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    command = ["cc", "-shared", "-fPIC", "-D__HIP_PLATFORM_AMD__", f"-I{real_machine.rocm.include_dir}", "-xc", "-"]
    subprocess.run([*command, "-o", folder / "libamdhip64.so"], input=RUNTIME, text=True, check=True)
    return str(folder)


def test_the_real_package_on_the_real_runtime_reports_no_device(doctor):
    report = doctor()
    assert (report["gpus"], report["gpu_search"][1]) == ([], "hip-python: failed (hipErrorNoDevice)")


def test_the_real_package_reads_a_runtimes_devices(doctor, runtime):
    report = doctor(LD_LIBRARY_PATH=runtime)
    assert [(gpu["target"], gpu["name"], gpu["warp_size"], gpu["found_through"]) for gpu in report["gpus"]] == [
        ("gfx942", "AMD Instinct MI300X", 64, "hip-python"),
        ("gfx1201", "AMD Radeon RX 9070 XT", 32, "hip-python"),
    ]


def test_a_runtime_that_aborts_is_survived(doctor, runtime):
    assert "hip-python: crashed (Aborted)" in doctor(LD_LIBRARY_PATH=runtime, DRIVER_IS_BROKEN="1")["gpu_search"]


def test_the_older_calling_convention(doctor, write_project):
    (gpu,) = doctor(PYTHONPATH=str(write_project({"hip/__init__.py": OLD_API})))["gpus"]
    assert (gpu["target"], gpu["name"]) == ("gfx90a", "AMD Instinct MI210")
