"""Selective scan, causal conv1d and fused attention for AMD GPUs, under the names their CUDA originals have."""

from .attention import (
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)
from .attention_decode import flash_attn_with_kvcache
from .conv import causal_conv1d_fn
from .conv_decode import causal_conv1d_update, causal_conv1d_varlen_states
from .integration import enable
from .mamba import mamba_inner_fn
from .scan import selective_scan_fn
from .scan_decode import selective_state_update

__version__ = "0.1.0"

__all__ = [
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "causal_conv1d_varlen_states",
    "enable",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "mamba_inner_fn",
    "selective_scan_fn",
    "selective_state_update",
]
