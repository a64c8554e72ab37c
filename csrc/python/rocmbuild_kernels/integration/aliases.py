"""In-memory modules that offer our functions under upstream's import names."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec

from .. import attention
from ..attention_decode import flash_attn_with_kvcache
from ..conv import causal_conv1d_fn
from ..conv_decode import causal_conv1d_update, causal_conv1d_varlen_states
from ..mamba import mamba_inner_fn
from ..scan import selective_scan_fn
from ..scan_decode import selective_state_update
from . import conv_functions, padding

_ORIGIN = "rocmbuild_kernels.enable()"

# The releases whose signatures we follow.
PACKAGES = {"causal_conv1d": "1.7.0", "mamba_ssm": "2.3.2", "flash_attn": "2.8.3"}

_Functions = Sequence[Callable[..., object]]

_CONV: _Functions = [causal_conv1d_fn, causal_conv1d_update]
_SCAN: _Functions = [selective_scan_fn, mamba_inner_fn]
_ATTENTION: _Functions = [
    attention.flash_attn_func,
    attention.flash_attn_qkvpacked_func,
    attention.flash_attn_kvpacked_func,
    attention.flash_attn_varlen_func,
    attention.flash_attn_varlen_qkvpacked_func,
    attention.flash_attn_varlen_kvpacked_func,
    flash_attn_with_kvcache,
]

# Parents come before their children.
_MODULES: dict[str, _Functions] = {
    "causal_conv1d": _CONV,
    "causal_conv1d.causal_conv1d_interface": _CONV,
    "causal_conv1d.causal_conv1d_varlen": [causal_conv1d_varlen_states],
    "causal_conv1d.cpp_functions": [
        conv_functions.causal_conv1d_fwd_function,
        conv_functions.causal_conv1d_bwd_function,
        conv_functions.causal_conv1d_update_function,
    ],
    "mamba_ssm": [*_SCAN, selective_state_update],
    "mamba_ssm.ops": [],
    "mamba_ssm.ops.selective_scan_interface": _SCAN,
    "mamba_ssm.ops.triton": [],
    "mamba_ssm.ops.triton.selective_state_update": [selective_state_update],
    "flash_attn": _ATTENTION,
    "flash_attn.flash_attn_interface": _ATTENTION,
    "flash_attn.bert_padding": [padding.index_first_axis, padding.pad_input, padding.unpad_input],
}


def is_installed(package: str) -> bool:
    """Whether the name belongs to someone else. A bare folder, such as a source checkout, does not count."""
    spec = importlib.util.find_spec(package)
    return spec is not None and spec.origin not in (None, _ORIGIN)


def install(package: str) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
    for name, functions in _MODULES.items():
        if name.partition(".")[0] == package:
            _add_module(name, functions)
    vars(sys.modules[package])["__version__"] = PACKAGES[package]


def _add_module(name: str, functions: _Functions) -> None:
    module = importlib.util.module_from_spec(ModuleSpec(name, None, origin=_ORIGIN, is_package=True))
    vars(module).update({function.__name__: function for function in functions})
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
