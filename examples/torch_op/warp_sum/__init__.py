"""A torch operator written in CUDA, for AMD and NVIDIA GPUs."""

import torch

from warp_sum import _C  # noqa: F401 (loading it registers the operator)

row_sums = torch.ops.warp_sum.row_sums
