"""selective_scan_fn and its gradients against the definition.

The kernels work in chunks of 32 or 64 steps, tiles of 16 states and blocks of 16 to 64 channels, so sizes sit on
both sides of those.
"""

from functools import partial

import pytest
import torch
from scan_reference import assert_near, recurrence, reference_scan, scan_inputs, wide, with_gradients

from rocmbuild_kernels import scan_launch, selective_scan_fn

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
SEQUENCES = ("u", "delta", "z", "B", "C")
scan = partial(selective_scan_fn, return_last_state=True)


def check(inputs, dout=None, slack=1):
    before = {name: value.clone() for name, value in inputs.items() if torch.is_tensor(value)}
    (out, state), grads, dout = with_gradients(scan, inputs, dout)
    expected, expected_grads, _ = with_gradients(reference_scan, {k: wide(v) for k, v in inputs.items()}, dout)
    assert (out.dtype, state.dtype) == (inputs["u"].dtype, inputs["A"].dtype)
    assert_near(out, expected[0], "out")
    assert_near(state, expected[1], "last state")
    for name, grad in grads.items():
        assert grad.dtype == inputs[name].dtype
        assert_near(grad, expected_grads[name], f"d{name}", slack)
        assert torch.equal(inputs[name], before[name])


@pytest.fixture(params=["whole", "in segments"])
def either_cut(request, monkeypatch):
    """Run as if there were plenty of sequences for this GPU, and as if there were far too few."""
    few = 0 if request.param == "whole" else 10**6
    monkeypatch.setattr(scan_launch, "_WORTH_WIDENING", few)
    monkeypatch.setattr(scan_launch, "_WORTH_CUTTING", [(few, 0)] * 2)
    monkeypatch.setattr(scan_launch, "_ENOUGH_SEQUENCES", 10**6)


def test_the_reference_is_the_recurrence():
    decay, drive = torch.rand(3, 21, dtype=torch.float64), torch.randn(3, 21, dtype=torch.float64)
    x = 0
    for t, doubled in enumerate(recurrence(decay, drive).unbind(1)):
        x = decay[:, t] * x + drive[:, t]
        torch.testing.assert_close(doubled, x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [256, 275])
def test_dtypes(device, either_cut, dtype, length):
    check(scan_inputs(device, 2, 5, length, dtype=dtype))


@pytest.mark.parametrize("length", [1, 2, 7, 8, 17, 63, 64, 65, 127, 129])
def test_short_sequences(device, length):
    check(scan_inputs(device, 1, 3, length, states=4, dtype=torch.bfloat16))


@pytest.mark.parametrize("states", [1, 3, 17, 37])
def test_state_sizes(device, either_cut, states):
    check(scan_inputs(device, 1, 3, 150, states))


def test_the_most_states(device):
    check(scan_inputs(device, 1, 2, 70, 256))


def test_segments_of_several_chunks(device, monkeypatch):
    monkeypatch.setattr(scan_launch, "_cut_time", lambda *_, backward: (3, 256))
    monkeypatch.setattr(scan_launch, "_WORTH_WIDENING", 0)
    check(scan_inputs(device, 1, 6, 650, states=3))


@pytest.mark.parametrize("without", [("D",), ("z",), ("delta_bias",), ("delta_softplus",), ("D", "z", "delta_bias")])
def test_options_left_out(device, either_cut, without):
    check(scan_inputs(device, 1, 4, 140, states=2, without=without))


@pytest.mark.parametrize(
    ("dim", "B", "C"), [(70, (), ()), (70, (2,), (2,)), (6, (6,), (6,)), (6, (2,), (3,)), (4, (), (2,))]
)
def test_groups_and_blocks(device, dim, B, C):
    check(scan_inputs(device, 2, dim, 70, states=3, B=B, C=C))


@pytest.mark.parametrize(
    ("is_complex", "B", "C"),
    [
        (False, "constant", ()),
        (False, (2,), "constant"),
        (False, "constant", "constant"),
        (True, (), ()),
        (True, "constant", (2,)),
        (True, (), "constant"),
        (True, "constant", "constant"),
    ],
)
def test_complex_and_constant(device, either_cut, is_complex, B, C):
    check(scan_inputs(device, 2, 4, 139, states=3, B=B, C=C, is_complex=is_complex))


def test_complex_with_half_inputs_and_two_tiles(device):
    check(scan_inputs(device, 1, 3, 70, states=18, dtype=torch.bfloat16, is_complex=True))


def shifted(tensor):
    """Rows that start at every alignment, with NaN around them."""
    length = tensor.shape[-1]
    return tensor.new_full((*tensor.shape[:-1], length + 3), torch.nan)[..., 1 : length + 1].copy_(tensor)


LAYOUTS = {
    "shifted": shifted,
    "channels first": lambda tensor: tensor.transpose(0, 1).contiguous().transpose(0, 1),
    "channels last": lambda tensor: tensor.mT.contiguous().mT,
    "half of a tensor": lambda tensor: torch.cat([tensor, tensor], 1).chunk(2, 1)[1],
    "one batch repeated": lambda tensor: tensor[:1].expand_as(tensor),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_views(device, layout, dtype):
    inputs = scan_inputs(device, 2, 9, 72, states=3, dtype=dtype)
    inputs |= {name: LAYOUTS[layout](inputs[name]) for name in SEQUENCES}
    inputs |= {"A": inputs["A"].mT.contiguous().mT, "D": inputs["D"].repeat_interleave(2)[::2]}
    check(inputs, LAYOUTS[layout](torch.randn_like(inputs["u"])))


@pytest.mark.parametrize("level", [-14.0, -4.0, 19.5, 60.0])
def test_softplus_keeps_its_precision(device, level):
    inputs = scan_inputs(device, 1, 4, 24, states=2, without=("D", "z"))
    inputs["A"] *= 0.05
    check({**inputs, "delta_bias": torch.full_like(inputs["delta_bias"], level)})


def test_inference_matches_training(device):
    inputs = scan_inputs(device, 1, 3, 200, states=2)
    assert torch.equal(selective_scan_fn(**inputs), with_gradients(scan, inputs)[0][0])


def test_a_nan_stays_in_its_channel_and_its_future(device):
    inputs = scan_inputs(device, 1, 4, 200, states=2)
    inputs["u"][0, 1, 90] = torch.nan
    expected = torch.zeros(1, 4, 200, dtype=torch.bool, device=device)
    expected[0, 1, 90:] = True
    assert torch.equal(selective_scan_fn(**inputs).isnan(), expected)


@pytest.mark.parametrize("shape", [(0, 4, 8), (2, 0, 8), (2, 4, 0)])
def test_empty_inputs(device, shape):
    inputs = scan_inputs(device, *shape)
    (out, state), grads, _ = with_gradients(scan, inputs)
    assert out.shape == shape
    assert state.shape == (*shape[:2], 16) and not state.any()
    assert all(grad.shape == inputs[name].shape and not grad.any() for name, grad in grads.items())


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [1, 131, 512, 1134, 2049])
@pytest.mark.parametrize("states", [1, 2, 8, 15, 16, 32, 64, 100, 256])
def test_wide_grid(device, either_cut, states, length, dtype):
    check(scan_inputs(device, 2, 38, length, states, dtype, B=(2,), C=(2,)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("length", "is_complex"), [(16384, False), (65537, False), (8191, True)])
def test_long_sequences(device, either_cut, length, is_complex, dtype):
    check(scan_inputs(device, 1, 8, length, 8, dtype, is_complex=is_complex), slack=3)


@pytest.mark.gpu
def test_a_model_sized_layer(device):
    check(scan_inputs(device, 4, 1536, 200, dtype=torch.bfloat16))


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements(device):
    """Every batch is the same one, so the last must come out as the first, and as it does alone."""
    batch, one = 33, scan_inputs(device, 1, 4096, 16384, dtype=torch.bfloat16, without=("z",))
    dout = torch.randn_like(one["u"])
    inputs = {**one, **{name: one[name].expand(batch, -1, -1) for name in ("delta", "B", "C")}}
    inputs["u"] = one["u"].repeat(batch, 1, 1)
    (out, state), grads, _ = with_gradients(scan, inputs, dout.expand(batch, -1, -1))
    (expected, expected_state), expected_grads, _ = with_gradients(scan, one, dout)
    assert out.numel() > 2**31
    assert_near(out[-1:], expected, "out")
    assert_near(state[-1:], expected_state, "last state")
    for name in ("u", "delta", "B", "C"):
        assert_near(grads[name][-1:], expected_grads[name], f"d{name}")
