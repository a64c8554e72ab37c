"""An emulated GPU of each target, and test kernels compiled for it."""

import functools
import os
import subprocess
from pathlib import Path

import pytest
from emulated_gpu import EmulatedGpu
from emulated_targets import TARGETS

from rocmbuild import flags
from rocmbuild.detect import detect
from rocmbuild.errors import Findings
from rocmbuild.settings import Request

KERNELS = Path(__file__).with_name("kernels")


@pytest.fixture(scope="session")
def rocm():
    found = detect(Request(command_line={"targets": ["gfx942"]}).settings(), Findings()).rocm
    assert found, "these tests need ROCm: run them with ./dev test"
    return found


@pytest.fixture(scope="session")
def compile_hip(rocm, tmp_path_factory):
    """compile_hip("lanes.hip", "gfx942 gfx1100", *flags) gives a shared library, compiling it once."""

    @functools.cache
    def attempt(source, targets, *options):
        library = tmp_path_factory.mktemp("library") / "libkernels.so"
        architectures = [f"--offload-arch={target}" for target in targets.split()]
        command = [*flags.clang(rocm), "-std=c++17", "-O3", "-shared", "-fPIC", "-no-hip-rt", *architectures, *options]
        command += ["-x", "hip", KERNELS / source, "-x", "none", rocm.runtime, "-o", library]
        return library, subprocess.run(command, capture_output=True, text=True)

    def build(*arguments):
        library, result = attempt(*arguments)
        assert result.returncode == 0, result.stderr
        return library

    return build


@pytest.fixture(scope="session")
def start_gpu(session_cache):
    """start_gpu("gfx942", *options) gives an EmulatedGpu that lasts for the session."""
    started = []

    @functools.cache
    def start(target, *options):
        started.append(EmulatedGpu(target, *options, env={**os.environ, "XDG_CACHE_HOME": str(session_cache)}))
        return started[-1]

    yield start
    for gpu in started:
        gpu.close()


@pytest.fixture(params=TARGETS)
def gpu(request, start_gpu):
    return start_gpu(request.param, "--max-instructions", "3,000,000")


@pytest.fixture
def launch(request, gpu, compile_hip):
    """launch("name", *arguments, block=...) runs a kernel from the test module's SOURCE."""
    return functools.partial(gpu.launch, compile_hip(request.module.SOURCE, gpu.target))
