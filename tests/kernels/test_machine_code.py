"""What the compiler made of the kernels, read from the installed libraries."""

import itertools
from pathlib import Path

import pytest
import torch

import rocmbuild_kernels

pytestmark = pytest.mark.skipif(
    torch.version.cuda is not None and torch.cuda.is_available(), reason="reads AMD code objects"
)


def installed(name):
    from rocmbuild.binary import read_library  # Only here, since a run on NVIDIA needs no rocmbuild.

    return read_library(Path(rocmbuild_kernels.__file__).with_name(f"lib_{name}.so"))


def assert_no_scratch_memory(kernels):
    assert kernels
    assert [(kernel.target, kernel.name) for kernel in kernels if kernel.scratch_bytes] == []


@pytest.mark.parametrize("name", ["conv", "scan"])
def test_no_kernel_uses_scratch_memory(name):
    assert_no_scratch_memory(installed(name).kernels)


def test_attention_uses_no_scratch_memory_up_to_head_size_128():
    """A mangled name spells the head size N as LiNE."""
    library = installed("attention")
    kernels = [kernel for kernel in library.kernels if "Li256E" not in kernel.name]
    for target, size in itertools.product(library.targets, (64, 96, 128)):
        assert any(kernel.target == target and f"Li{size}E" in kernel.name for kernel in kernels)
    assert_no_scratch_memory(kernels)
