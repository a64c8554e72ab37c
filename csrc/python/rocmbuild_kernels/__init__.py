"""Selective scan, causal conv1d and fused attention for AMD GPUs, under the names their CUDA originals have."""

__version__ = "0.1.0"
