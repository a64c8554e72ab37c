"""mamba_inner_fn against autograd through its parts, written out in double precision."""

import pytest
import torch
import torch.nn.functional as F
from scan_reference import assert_near, reference_scan, scan_inputs, wide, with_gradients

from rocmbuild_kernels import mamba_inner_fn


def reference_block(xz, conv1d_weight, x_proj_weight, delta_proj_weight, out_proj_weight, A, **options):
    option = options.get
    x, z = xz.chunk(2, dim=1)
    padded = F.pad(x, (conv1d_weight.shape[2] - 1, 0))
    x = F.silu(F.conv1d(padded, conv1d_weight, option("conv1d_bias"), groups=len(A)))
    features = x.mT @ x_proj_weight.T  # (batch, seqlen, features)
    rank, states = delta_proj_weight.shape[1], A.shape[1]
    width = 2 * states if A.is_complex() else states

    def normalised(rows, weight):
        return rows if weight is None else F.rms_norm(rows, weight.shape, weight, option("b_c_dt_rms_eps", 1e-6))

    def coefficients(name, rows):
        if option(name) is not None:
            return option(name)
        rows = rows + option(f"{name}_proj_bias", 0)
        if A.is_complex():
            rows = torch.stack([rows[..., 0::2], rows[..., 1::2]], dim=2).flatten(1, 2)
        return normalised(rows, option(f"{name.lower()}_rms_weight")).mT

    delta = normalised(features[..., :rank] @ delta_proj_weight.T, option("dt_rms_weight")).mT
    B, C = coefficients("B", features[..., rank : rank + width]), coefficients("C", features[..., -width:])
    y, _ = reference_scan(x, delta, A, B, C, option("D"), z, option("delta_bias"), True)
    return F.linear(y.mT, out_proj_weight, option("out_proj_bias"))


def block_inputs(device, batch=2, dim=6, length=70, states=4, is_complex=False, given=(), vectors=()):
    def normal(*shape):
        return torch.randn(shape, device=device) / shape[-1] ** 0.5

    scan = scan_inputs(device, batch, dim, length, states, B="constant", C="constant", is_complex=is_complex)
    rank, width = 3, 2 * states if is_complex else states
    sizes = {"dt_rms_weight": dim, "b_rms_weight": states, "c_rms_weight": states}
    return {
        "xz": torch.randn(batch, 2 * dim, length, device=device),
        "conv1d_weight": normal(dim, 1, 4),
        "conv1d_bias": normal(dim),
        "x_proj_weight": normal(rank + (2 - len(given)) * width, dim),
        "delta_proj_weight": normal(dim, rank),
        "out_proj_weight": normal(5, dim),
        "out_proj_bias": normal(5),
        **{name: scan[name] for name in ("A", "D", "delta_bias", *given)},
        **{name: torch.rand(sizes.get(name, width), device=device) for name in vectors},
    }


def check(inputs, function=mamba_inner_fn, slack=1):
    out, grads, dout = with_gradients(function, inputs)
    expected, expected_grads, _ = with_gradients(reference_block, {k: wide(v) for k, v in inputs.items()}, dout)
    assert_near(out, expected, "out", slack)
    for name, grad in grads.items():
        assert grad.dtype == inputs[name].dtype
        assert_near(grad.to(grad.dtype if grad.is_complex() else out.dtype), expected_grads[name], f"d{name}", slack)
    return out


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch": 1, "length": 1},
        {"vectors": ("B_proj_bias", "C_proj_bias")},
        {"vectors": ("b_rms_weight", "c_rms_weight", "dt_rms_weight")},
        {"is_complex": True, "vectors": ("B_proj_bias",)},
        {"given": ("B",)},
        {"given": ("B", "C"), "is_complex": True},
    ],
    ids=str,
)
def test_options(device, options, level):
    check({**block_inputs(device, **options), "checkpoint_lvl": level})


def test_without_biases(device):
    check(block_inputs(device) | dict.fromkeys(("conv1d_bias", "out_proj_bias", "D", "delta_bias")))


@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1)])
def test_layouts_that_input_projections_give(device, order):
    inputs = block_inputs(device)
    check({**inputs, "xz": inputs["xz"].permute(order).contiguous().permute(order)})


@pytest.mark.parametrize("vectors", [(), ("dt_rms_weight",)])
def test_autocast(device, vectors):
    inputs = block_inputs(device, vectors=vectors)
    function = torch.autocast(device, torch.bfloat16)(mamba_inner_fn)
    assert check({**inputs, "xz": inputs["xz"].bfloat16()}, function, slack=10).dtype == torch.bfloat16


@pytest.mark.parametrize("vectors", [(), ("B_proj_bias",)])
def test_checkpointing_keeps_less(device, vectors):
    def saved_bytes(level):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            mamba_inner_fn(**inputs, checkpoint_lvl=level)
        return sum(sizes)

    inputs = block_inputs(device, vectors=vectors)
    inputs["xz"].requires_grad_()
    assert saved_bytes(1) <= saved_bytes(0) - inputs["xz"].nbytes


@pytest.mark.parametrize("sizes", [{"batch": 0}, {"length": 0}], ids=str)
def test_empty_inputs(device, sizes):
    inputs = block_inputs(device, **sizes)
    out, grads, _ = with_gradients(mamba_inner_fn, inputs)
    assert out.shape == (len(inputs["xz"]), inputs["xz"].shape[2], 5)
    assert not any(grad.any() for grad in grads.values())


@pytest.mark.gpu
@pytest.mark.parametrize("length", [128, 1001])
def test_a_model_sized_block(device, length):
    check(block_inputs(device, dim=768, length=length, states=16), slack=3)
