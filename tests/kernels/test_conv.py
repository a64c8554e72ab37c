"""causal_conv1d_fn and its gradients against the definition."""

import pytest
import torch
from conv_reference import DTYPES, assert_matches, convolve, random_input, random_seq_idx

from rocmbuild_kernels import causal_conv1d_fn

LAYOUTS = ["time", "channel"]
VIEWS = ["time-half", "time-offset", "channel-half", "channel-offset", "strided"]


def check(
    device, shape, layout, dtype=torch.bfloat16, width=4, *, options=("bias", "silu"), weight_dtype=None, dout=None
):
    batch, channels, length = shape
    inputs = {
        "x": random_input(shape, layout, dtype, device),
        "weight": torch.randn(channels, width, device=device, dtype=weight_dtype),
    }
    if "unaligned" in options:  # Such a filter keeps a small input from the kernels of small.hip.
        inputs["weight"] = torch.randn(channels * width + 1, device=device, dtype=weight_dtype)[1:].view(-1, width)
    if "bias" in options:
        inputs["bias"] = torch.randn(channels, device=device, dtype=weight_dtype)
    if "initial" in options:
        inputs["initial_states"] = random_input((batch, channels, width - 1), layout, dtype, device)
    exact = {name: tensor.double().requires_grad_() for name, tensor in inputs.items()}
    inputs = {name: tensor.requires_grad_() for name, tensor in inputs.items()}
    shared = {
        "seq_idx": random_seq_idx(batch, length, device) if "seq_idx" in options else None,
        "activation": "silu" if "silu" in options else None,
    }

    results = causal_conv1d_fn(**inputs, **shared, return_final_states="final" in options)
    results = results if "final" in options else (results,)
    expected = convolve(**exact, **shared)[: len(results)]
    for result, reference in zip(results, expected, strict=True):
        assert result.dtype == dtype
        assert_matches(result, reference)

    douts = [random_input(result.shape, dout or layout, dtype, device) for result in results]
    gradients = torch.autograd.grad(results, list(inputs.values()), douts)
    references = torch.autograd.grad(expected, list(exact.values()), [d.double() for d in douts])
    for name, gradient, reference in zip(inputs, gradients, references, strict=True):
        assert_matches(gradient, reference, f"gradient of {name}")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [2, 3, 4])
def test_widths_and_dtypes(device, layout, dtype, width):
    check(device, (2, 12, 77), layout, dtype, width)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("length", [1, 2, 3, 4, 8, 255, 256, 513, 1024, 1027, 4500])
def test_lengths_around_chunk_and_span_ends(device, layout, length):
    check(device, (2, 4, length), layout, options=("bias", "silu", "initial", "final"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(5, 2, 8), (3, 2, 1032), (1, 2, 17000)])
def test_rows_of_whole_chunks(device, dtype, shape):
    check(device, shape, "time", dtype, options=("bias", "silu", "unaligned"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_channel_last_tiles_with_no_mask(device, dtype):
    check(device, (2, 12, 77), "channel", dtype, options=("bias", "silu", "unaligned"))


@pytest.mark.parametrize(
    ("layout", "length"), [("time", 8), ("time-half", 200), ("channel", 2), ("channel", 5), ("channel-half", 403)]
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_small_inputs(device, layout, length, dtype):
    check(device, (2, 12, length), layout, dtype, options=("final",))
    check(device, (2, 12, length), layout, dtype, weight_dtype=dtype)


@pytest.mark.parametrize(("layout", "shape"), [("time", (2, 3, 2100)), ("channel", (2, 12, 520))])
@pytest.mark.parametrize("width", [2, 3, 4])
@pytest.mark.parametrize("weight_dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("atomics", "options"), [(True, ()), (True, ("bias",)), (False, ("bias",))])
def test_blocks_that_share_a_channel(
    device, deterministic, monkeypatch, layout, shape, width, weight_dtype, atomics, options
):
    """Torch's mode stays on with atomics too, so that a sum that was not cleared starts from NaN."""
    monkeypatch.setenv("CAUSAL_CONV1D_DETERMINISTIC", "0" if atomics else "1")
    check(device, shape, layout, torch.float16, width, options=options, weight_dtype=weight_dtype)


@pytest.mark.parametrize("shape", [(1, 1, 9), (3, 5, 20), (1, 260, 40), (37, 8, 5)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_uneven_batches_and_channels(device, layout, shape):
    check(device, shape, layout, torch.float16)


@pytest.mark.parametrize("layout", VIEWS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_views(device, layout, dtype):
    check(device, (2, 4, 1061), layout, dtype, options=("bias", "silu", "initial", "final"))


@pytest.mark.parametrize(("layout", "dout"), [("time", "channel"), ("channel", "time"), ("time", "time-offset")])
def test_gradient_arrives_in_another_layout(device, layout, dout):
    check(device, (2, 8, 70), layout, dout=dout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [2, 3, 4])
@pytest.mark.parametrize(
    "options",
    [(), ("initial",), ("final", "silu"), ("seq_idx", "bias"), ("seq_idx", "initial", "bias", "silu")],
    ids="+".join,
)
def test_options(device, layout, width, options):
    check(device, (2, 4, 600), layout, torch.float32, width, options=options)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("weight_dtype", [torch.float16, torch.bfloat16])
def test_half_weights(device, layout, weight_dtype):
    check(device, (2, 8, 100), layout, weight_dtype=weight_dtype, options=("bias", "silu", "seq_idx"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(0, 8, 5), (2, 0, 5), (2, 8, 0)])
def test_empty_inputs(device, layout, shape):
    check(device, shape, layout, options=("bias", "silu", "initial", "final"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_output_keeps_the_layout(device, layout):
    x = random_input((2, 8, 10), layout, torch.float32, device)
    assert causal_conv1d_fn(x, torch.randn(8, 4, device=device)).stride() == x.stride()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nan_reaches_only_its_own_window_and_sequence(device, layout):
    x = random_input((1, 4, 16), layout, torch.float32, device)
    x[:, :, 7] = torch.nan
    seq_idx = (torch.arange(16, device=device) // 8).int()[None]
    narrow = causal_conv1d_fn(x, torch.randn(4, 2, device=device))
    packed = causal_conv1d_fn(x, torch.randn(4, 4, device=device), seq_idx=seq_idx)
    assert narrow.isnan().any(1)[0].nonzero().flatten().tolist() == [7, 8]
    assert packed.isnan().any(1)[0].nonzero().flatten().tolist() == [7]


def test_chunked_prefill_through_one_state_buffer(device):
    x, weight = random_input((2, 8, 20), "channel", torch.float32, device), torch.randn(8, 4, device=device)
    state = torch.zeros(2, 8, 3, device=device)
    pieces = []
    for piece in x.split([9, 2, 9], 2):
        out, final = causal_conv1d_fn(
            piece, weight, initial_states=state, return_final_states=True, final_states_out=state
        )
        assert final is state
        pieces.append(out)
    assert_matches(torch.cat(pieces, 2), convolve(x, weight)[0])


@pytest.mark.parametrize(
    ("name", "spoil", "error"),
    [
        ("x", lambda x: x[0], ValueError),
        ("x", torch.Tensor.double, TypeError),
        ("x", lambda x: x.to("meta"), ValueError),
        ("x", lambda x: x[:, :, :1].expand(-1, -1, 2**31), ValueError),
        ("weight", lambda w: w[:5], ValueError),
        ("weight", lambda w: w.repeat(1, 2), ValueError),
        ("weight", lambda w: w.to("meta"), ValueError),
        ("weight", lambda w: None, TypeError),
        ("bias", torch.Tensor.half, TypeError),
        ("seq_idx", torch.Tensor.long, TypeError),
        ("seq_idx", lambda ids: ids[:, 1:], ValueError),
        ("initial_states", lambda states: states[:, :, 1:], ValueError),
        ("activation", lambda _: "relu", NotImplementedError),
        ("return_final_states", lambda _: True, ValueError),
    ],
)
def test_errors_name_the_argument(device, name, spoil, error):
    arguments = {
        "x": torch.randn(2, 8, 10, device=device),
        "weight": torch.randn(8, 4, device=device),
        "bias": torch.randn(8, device=device),
        "seq_idx": random_seq_idx(2, 10, device),
        "initial_states": torch.randn(2, 8, 3, device=device),
    }
    with pytest.raises(error, match=f"^{name} "):
        causal_conv1d_fn(**{**arguments, name: spoil(arguments.get(name))})


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["time", "channel", "time-half", "channel-half"])
@pytest.mark.parametrize("shape", [(3, 2056, 4099), (1, 8, 300_000), (70_000, 8, 6)])
@pytest.mark.parametrize("options", [("bias", "silu", "initial", "final"), ("seq_idx", "silu")], ids="+".join)
def test_large_shapes(device, layout, shape, options):
    check(device, shape, layout, options=options)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
def test_more_than_2_to_the_31_elements(device, layout):
    channels, length = 1024, 2**21 + 4096
    shape = (1, channels, length) if layout == "time" else (1, length, channels)
    x = torch.randn(shape, device=device, dtype=torch.bfloat16)
    x = (x if layout == "time" else x.transpose(1, 2)).requires_grad_()
    weight = torch.randn(channels, 4, device=device)
    out = causal_conv1d_fn(x, weight)
    (dx,) = torch.autograd.grad(out, x, x.detach())

    corner = x.detach()[:, -8:, -64:].double().requires_grad_()
    expected = convolve(corner, weight[-8:])[0]
    assert_matches(out[:, -8:, -61:], expected[:, :, 3:])
    assert_matches(dx[:, -8:, -64:], torch.autograd.grad(expected, corner, corner.detach())[0])
