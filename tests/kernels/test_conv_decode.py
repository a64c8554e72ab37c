"""causal_conv1d_update and causal_conv1d_varlen_states against their definitions."""

import pytest
import torch
import torch.nn.functional as F
from conv_reference import DTYPES, assert_matches, convolve, random_input

from rocmbuild_kernels import causal_conv1d_update, causal_conv1d_varlen_states, conv_decode


def random_filter(channels, width, device):
    return torch.randn(channels, width, device=device), torch.randn(channels, device=device)


def expected_output(x, history, weight, bias):
    return convolve(x, weight, bias, initial_states=history[:, :, 1 - weight.shape[1] :], activation="silu")[0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("width", "slots", "length"), [(2, 1, 1), (3, 2, 5), (4, 3, 1), (4, 4, 4), (4, 9, 2)])
@pytest.mark.parametrize("layout", ["time-offset", "channel"])
def test_state_shifts(device, dtype, width, slots, length, layout):
    x, state = (random_input((2, 131, steps), layout, dtype, device) for steps in (length, slots))
    weight, bias = random_filter(131, width, device)
    before = state.clone()
    assert_matches(causal_conv1d_update(x, state, weight, bias, "silu"), expected_output(x, before, weight, bias))
    assert torch.equal(state, torch.cat([before, x], 2)[:, :, -slots:])


@pytest.mark.parametrize(("width", "slots", "length"), [(2, 1, 3), (3, 5, 1), (4, 3, 7), (4, 6, 4)])
def test_ring(device, width, slots, length):
    counts = [0, 1, 5, 1000, -2]
    x, state = (random_input((5, 9, steps), "channel", torch.float16, device) for steps in (length, slots))
    weight, bias = random_filter(9, width, device)
    oldest_first = torch.stack([row.roll(-count, 1) for row, count in zip(state, counts, strict=True)])
    cache_seqlens = torch.tensor(counts, dtype=torch.int32, device=device)

    out = causal_conv1d_update(x, state, weight, bias, "swish", cache_seqlens)

    assert_matches(out, expected_output(x, oldest_first, weight, bias))
    for row, count, newest in zip(state, counts, torch.cat([oldest_first, x], 2)[:, :, -slots:], strict=True):
        assert torch.equal(row, newest.roll(count + length, 1))


@pytest.mark.parametrize("ring", [False, True])
def test_indices_pick_rows_and_skip_those_outside(device, ring):
    x, state = torch.randn(4, 9, device=device), torch.randn(6, 9, 4, device=device)
    weight, bias = random_filter(9, 4, device)
    indices = torch.tensor([5, -1, 2, 6], dtype=torch.int32, device=device)
    counts = torch.tensor([1, 2, 3, 4], dtype=torch.int32, device=device) if ring else None
    expected_state, picked = state.clone(), state[[5, 2]]
    expected = torch.zeros_like(x)
    expected[::2] = causal_conv1d_update(x[::2], picked, weight, bias, None, counts[::2] if ring else None)
    expected_state[[5, 2]] = picked

    assert torch.equal(causal_conv1d_update(x, state, weight, bias, None, counts, indices), expected)
    assert torch.equal(state, expected_state)


def test_steps_add_up_to_the_whole_sequence_and_have_no_gradient(device):
    x, state = torch.randn(2, 8, 6, device=device), torch.zeros(2, 8, 4, device=device)
    weight = torch.randn(8, 3, device=device, requires_grad=True)
    out = torch.stack([causal_conv1d_update(step, state, weight) for step in x.unbind(2)], 2)
    assert_matches(out, convolve(x, weight)[0])
    assert not out.requires_grad
    assert not state.requires_grad


@pytest.mark.parametrize("shape", [(3, 8), (3, 8, 2)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_repeated_layout_is_planned_once_and_gives_the_same(device, shape, transposed):
    def arguments():
        x = torch.randn(shape, device=device)
        x = x.transpose(0, 1).contiguous().transpose(0, 1) if transposed else x
        counts, indices = (torch.randperm(5, device=device)[:3].int() for _ in range(2))
        return x, torch.randn(5, 8, 4, device=device), *random_filter(8, 4, device), "silu", counts, indices

    conv_decode._PLANS.clear()
    x, state, *rest = arguments()
    expected_state = state.clone()
    expected = causal_conv1d_update(x, expected_state, *rest)
    conv_decode._PLANS.clear()
    causal_conv1d_update(*arguments())

    assert torch.equal(causal_conv1d_update(x, state, *rest), expected)
    assert torch.equal(state, expected_state)
    assert (conv_decode._PLANS.count, state._version) == (1, 1)
    for wrong in (state.half(), state[:, :4], [state]):
        with pytest.raises((TypeError, ValueError), match=r"^conv_state must"):
            causal_conv1d_update(x, wrong, *rest)


@pytest.mark.parametrize("shape", [(0, 8, 1), (2, 0, 1), (2, 8, 0)])
def test_empty_update(device, shape):
    state = torch.randn(*shape[:2], 3, device=device)
    before = state.clone()
    out = causal_conv1d_update(torch.randn(shape, device=device), state, *random_filter(shape[1], 4, device))
    assert out.shape == shape
    assert torch.equal(state, before)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "error"),
    [
        ("conv_state", (2, 8, 2), torch.float32, ValueError),
        ("conv_state", (3, 8, 4), torch.float32, ValueError),
        ("conv_state", (2, 8, 4), torch.float16, TypeError),
        ("cache_seqlens", (2,), torch.int64, TypeError),
        ("conv_state_indices", (3,), torch.int32, ValueError),
    ],
)
def test_update_errors_name_the_argument(device, name, shape, dtype, error):
    shapes = {"x": (2, 8), "conv_state": (2, 8, 4), "weight": (8, 4)}
    arguments = {key: torch.zeros(size, device=device) for key, size in shapes.items()}
    with pytest.raises(error, match=f"^{name} "):
        causal_conv1d_update(**{**arguments, name: torch.zeros(shape, dtype=dtype, device=device)})


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("lengths", [[1, 0, 9, 4, 3], [0], []], ids=str)
def test_varlen_states(device, dtype, index_dtype, lengths):
    x = torch.randn(sum(lengths), 140, device=device, dtype=dtype)[:, 3:]
    cu_seqlens = torch.tensor([0, *lengths], device=device).cumsum(0).to(index_dtype)
    states = causal_conv1d_varlen_states(x, cu_seqlens, 4)
    assert states.shape == (len(lengths), 137, 4)
    for state, end, length in zip(states, cu_seqlens[1:].tolist(), lengths, strict=True):
        assert torch.equal(state, F.pad(x[end - length : end].T, (4, 0))[:, -4:])


@pytest.mark.parametrize(("state_len", "error"), [(-1, ValueError), (3.0, TypeError), (None, TypeError)])
def test_a_wrong_state_len_is_named(device, state_len, error):
    with pytest.raises(error, match=r"^state_len must"):
        causal_conv1d_varlen_states(torch.zeros(4, 8, device=device), torch.tensor([0, 4], device=device), state_len)


@pytest.mark.gpu
def test_batch_larger_than_a_grid(device):
    x, state = torch.randn(70_000, 4, 1, device=device), torch.randn(70_000, 4, 3, device=device)
    weight, bias = random_filter(4, 4, device)
    expected = expected_output(x, state, weight, bias)
    assert_matches(causal_conv1d_update(x, state, weight, bias, "silu"), expected)
    assert torch.equal(causal_conv1d_varlen_states(x[:, :, 0], torch.arange(70_001, device=device), 1), x)
