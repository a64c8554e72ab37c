"""One suite serves the emulator and a real GPU. Tests marked `gpu` are too large for the emulator, or need a device."""

import os

import pytest
import torch

from rocmbuild_kernels.scan_eager import BACKWARD_PLANS, FORWARD_PLANS

EMULATED = bool(os.environ.get("ROCMBUILD_EMULATE"))


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU; deselected under the emulator")


def pytest_collection_modifyitems(config, items):
    if EMULATED:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


@pytest.fixture(scope="session")
def device():
    if EMULATED:
        return "cpu"
    if not torch.cuda.is_available():
        pytest.fail("No GPU is visible. Run these tests with `rocmbuild emulate --target gfx942 -m pytest`.")
    return "cuda"


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.manual_seed(0)
    for plans in (FORWARD_PLANS, BACKWARD_PLANS):  # Tests change the thresholds that plans follow.
        plans.clear()


@pytest.fixture
def deterministic():
    """This mode also fills new tensors with NaN, so it shows any entry that a kernel leaves unwritten."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
