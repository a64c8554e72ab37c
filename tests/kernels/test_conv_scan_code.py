"""What the compiler made of the conv and scan kernels, read from the installed libraries."""

from pathlib import Path

import pytest
import torch

import rocmbuild_kernels


@pytest.mark.skipif(torch.version.cuda is not None and torch.cuda.is_available(), reason="reads AMD code objects")
@pytest.mark.parametrize("library", ["lib_conv.so", "lib_scan.so"])
def test_no_kernel_uses_scratch_memory(library):
    from rocmbuild.binary import read_library

    kernels = read_library(Path(rocmbuild_kernels.__file__).with_name(library)).kernels
    assert kernels
    assert [(kernel.target, kernel.name) for kernel in kernels if kernel.scratch_bytes] == []
