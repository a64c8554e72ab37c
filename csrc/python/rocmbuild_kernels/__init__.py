"""Selective scan, causal conv1d and fused attention for AMD GPUs, under the names their CUDA originals have."""

from .conv import causal_conv1d_fn
from .conv_decode import causal_conv1d_update, causal_conv1d_varlen_states

__version__ = "0.1.0"

__all__ = [
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "causal_conv1d_varlen_states",
]
