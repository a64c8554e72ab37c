"""enable(): upstream's import names, and the helpers that come with them."""

import importlib
import subprocess
import sys

import pytest
import torch
from conv_reference import assert_matches, convolve

import rocmbuild_kernels

PACKAGES = ("causal_conv1d", "mamba_ssm", "flash_attn")


@pytest.fixture(autouse=True)
def _fresh_names(monkeypatch):
    """Start without the aliases, take them away afterwards, and leave transformers to its own tests."""

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in PACKAGES]:
            del sys.modules[name]

    monkeypatch.setitem(sys.modules, "transformers", None)
    forget()
    yield
    forget()


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("causal_conv1d", "causal_conv1d_fn"),
        ("causal_conv1d.causal_conv1d_interface", "causal_conv1d_update"),
        ("causal_conv1d.causal_conv1d_varlen", "causal_conv1d_varlen_states"),
        ("mamba_ssm", "selective_scan_fn"),
        ("mamba_ssm.ops.selective_scan_interface", "mamba_inner_fn"),
        ("mamba_ssm.ops.triton.selective_state_update", "selective_state_update"),
        ("flash_attn", "flash_attn_with_kvcache"),
        ("flash_attn.flash_attn_interface", "flash_attn_varlen_func"),
    ],
)
def test_upstream_imports_give_our_functions(module, name):
    rocmbuild_kernels.enable(replace=True)
    assert getattr(importlib.import_module(module), name) is getattr(rocmbuild_kernels, name)


def test_what_we_lack_fails_to_import():
    rocmbuild_kernels.enable(replace=True)
    with pytest.raises(ImportError):
        importlib.import_module("mamba_ssm.ops.triton.ssd_combined")


def test_an_installed_package_is_kept_unless_asked(tmp_path, monkeypatch):
    (tmp_path / "flash_attn.py").write_text("REAL = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match=r"flash_attn is installed.*replace=True"):
        rocmbuild_kernels.enable()
    assert importlib.import_module("flash_attn").REAL
    rocmbuild_kernels.enable(replace=True)
    assert importlib.import_module("flash_attn").flash_attn_func is rocmbuild_kernels.flash_attn_func


def test_an_old_transformers_still_leaves_the_aliases(tmp_path, monkeypatch):
    (tmp_path / "transformers.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["transformers"]
    monkeypatch.delitem(sys.modules, "rocmbuild_kernels.integration.huggingface", raising=False)
    monkeypatch.delattr(rocmbuild_kernels.integration, "huggingface", raising=False)
    with pytest.warns(UserWarning, match="transformers is too old"):
        rocmbuild_kernels.enable(replace=True)
    assert importlib.import_module("causal_conv1d").causal_conv1d_fn is rocmbuild_kernels.causal_conv1d_fn


@pytest.mark.filterwarnings("error")
def test_enabling_again_is_quiet():
    rocmbuild_kernels.enable(replace=True)
    rocmbuild_kernels.enable()
    assert importlib.import_module("causal_conv1d").__version__ == "1.7.0"


def test_conv_backward_fills_half_of_a_larger_gradient(device):
    rocmbuild_kernels.enable(replace=True)
    from causal_conv1d.cpp_functions import causal_conv1d_bwd_function, causal_conv1d_fwd_function

    x, weight = (torch.randn(shape, device=device, requires_grad=True) for shape in [(2, 8, 21), (8, 4)])
    dout, dxz = torch.randn_like(x), torch.zeros(2, 16, 21, device=device)
    expected = convolve(x, weight, activation="silu")[0]
    assert_matches(causal_conv1d_fwd_function(x, weight, None, None, None, None, True), expected)

    _, dweight, *absent = causal_conv1d_bwd_function(x, weight, None, dout, None, None, None, dxz[:, :8], False, True)

    expected_dx, expected_dweight = torch.autograd.grad(expected, (x, weight), dout.double())
    assert_matches(dxz, torch.cat([expected_dx, torch.zeros_like(x)], 1))
    assert_matches(dweight, expected_dweight)
    assert absent == [None, None]


def test_padding_round_trip():
    rocmbuild_kernels.enable(replace=True)
    from flash_attn.bert_padding import pad_input, unpad_input

    states, mask = torch.randn(2, 3, 4), torch.tensor([[0, 1, 1], [1, 0, 0]])
    tokens, indices, cu_seqlens, longest, lengths = unpad_input(states, mask)
    assert (indices.tolist(), cu_seqlens.tolist(), longest, lengths.tolist()) == ([1, 2, 3], [0, 2, 3], 2, [2, 1])
    assert cu_seqlens.dtype == torch.int32
    assert torch.equal(pad_input(tokens, indices, 2, 3), states * mask[:, :, None])


def test_too_old_a_torch_is_named():
    script = "import torch; torch.__version__ = type(torch.__version__)('2.4.1+rocm6.1'); import rocmbuild_kernels"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "needs torch 2.5 or newer, and this is 2.4.1+rocm6.1" in done.stderr
