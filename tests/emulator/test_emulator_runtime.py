"""The stand-in HIP runtime, as a library's host code sees it."""

import numpy as np
import pytest
from emulated_gpu import LaunchError

from rocmbuild.binary import Elf, read_bundle
from rocmbuild.emulator.device import choose_code, emulated_device


@pytest.fixture(params=["gfx942", "gfx1100"])
def gpu(request, start_gpu):
    return start_gpu(request.param, "--max-instructions", "3,000,000")


@pytest.fixture
def library(compile_hip):
    return compile_hip("host.hip", "gfx942 gfx1100")


def test_device_properties(gpu, library):
    name, figures = np.zeros(256, np.uint8), np.zeros(4, np.int32)
    gpu.call(library, "describe", name, figures)
    assert name.tobytes().rstrip(b"\0") == {"gfx942": b"gfx942:sramecc+:xnack-", "gfx1100": b"gfx1100"}[gpu.target]
    assert figures.tolist() == [gpu.lanes, 65536, 8, 1]


def test_copies_streams_events_and_variables(gpu, library):
    data = np.arange(300, dtype=np.int32)
    gpu.call(library, "round_trip", data, 300)
    assert data.tolist() == [0, 0, *range(10, 1500, 5)]


def test_wrong_calls_return_errors(gpu, library):
    """The checks are in host.hip, and `call` raises if one fails."""
    gpu.call(library, "wrong_calls")


def test_a_function_that_the_emulator_lacks_says_so(gpu, library):
    with pytest.raises(LaunchError, match=r"hipErrorNotSupported\n.*the emulator has no hipGraphCreate"):
        gpu.call(library, "make_graph")


def test_host_memory_must_be_registered(gpu, library):
    data = np.ones(100, np.int32)
    gpu.call(library, "scale_in_place", data, 100, 100)
    assert (data == data[0]).all() and data[0] > 1
    with pytest.raises(LaunchError, match=r"(?s)4 bytes past the end.*kernel: void demo::scale<int>\(int\*, int\)"):
        gpu.call(library, "scale_in_place", data, 99, 100)
    with pytest.raises(LaunchError, match="hipErrorIllegalAddress"):
        gpu.call(library, "scale_in_place", data, 0, 100)


def test_host_memory_can_be_allowed(start_gpu, library):
    gpu, data = start_gpu("gfx1100", "--allow-host-memory"), np.ones(100, np.int32)
    gpu.call(library, "scale_in_place", data, 0, 100)
    assert (data == 3).all()
    with pytest.raises(LaunchError, match="null pointer"):
        gpu.call(library, "scale_in_place", 0, 0, 100)


def test_modules_load_from_a_bundle_or_a_bare_code_object(gpu, library):
    elf = Elf(library.read_bytes())
    bundle = elf.section_data(elf.section(".hip_fatbin"))
    images = {target: np.frombuffer(image, np.uint8).copy() for target, image in read_bundle(bundle).entries}
    for image in (np.frombuffer(bundle, np.uint8).copy(), images.pop(gpu.target)):
        out = np.zeros(1, np.int32)
        gpu.call(library, "launch_from_module", image, out)
        assert out == gpu.lanes
    with pytest.raises(LaunchError, match="hipErrorNoBinaryForGpu"):
        gpu.call(library, "launch_from_module", *images.values(), out)


def test_a_library_with_no_code_for_the_target(start_gpu, library):
    with pytest.raises(LaunchError, match=r"InvalidDeviceFunction\n.*code for gfx1100, gfx942, and none for gfx1101"):
        start_gpu("gfx1101").launch(library, "lanes", np.zeros(1, np.int32))


@pytest.mark.parametrize(
    ("device", "available", "chosen"),
    [
        ("gfx1100", ["gfx11-generic", "gfx1101", "gfx1100"], 2),
        ("gfx1151", ["gfx1100", "gfx11-generic"], 1),
        ("gfx90a", ["gfx90a:xnack+", "gfx90a:xnack-"], 1),
        ("gfx90a:xnack+", ["gfx90a:xnack+", "gfx90a:xnack-"], 0),
        ("gfx90a", ["gfx90a:sramecc-", "gfx9-generic", "gfx908"], None),
        ("gfx1201", ["gfx1200", "amdgcnspirv"], None),
    ],
)
def test_code_is_chosen_by_the_real_runtimes_rules(device, available, chosen):
    assert choose_code(emulated_device(device), available) == chosen
