"""What the compiler made of the attention kernels, read from the installed library."""

import itertools
from pathlib import Path

import pytest
import torch

import rocmbuild_kernels

pytestmark = pytest.mark.skipif(
    torch.version.cuda is not None and torch.cuda.is_available(), reason="reads AMD code objects"
)


def test_no_scratch_memory_up_to_head_size_128():
    from rocmbuild.binary import read_library

    library = read_library(Path(rocmbuild_kernels.__file__).with_name("lib_attention.so"))
    kernels = [kernel for kernel in library.kernels if "Li256E" not in kernel.name]
    for target, size in itertools.product(library.targets, (64, 96, 128)):
        assert any(kernel.target == target and f"Li{size}E" in kernel.name for kernel in kernels)
    assert kernels
    assert [(kernel.target, kernel.name) for kernel in kernels if kernel.scratch_bytes] == []
