"""selective_state_update against one step of the definition."""

import pytest
import torch
import torch.nn.functional as F
from scan_reference import assert_near, scan_inputs, wide

from rocmbuild_kernels import selective_scan_fn, selective_state_update

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def reference_step(state, x, dt, A, B, C, D=None, z=None, dt_bias=None, dt_softplus=False):
    """Return the output and the new state."""
    if B.dim() == 3:
        B, C = (tensor.repeat_interleave(x.shape[1] // tensor.shape[1], dim=1) for tensor in (B, C))
    while B.dim() < state.dim():
        B, C = B.unsqueeze(-2), C.unsqueeze(-2)
    size = dt if dt_bias is None else dt + dt_bias
    size = (F.softplus(size) if dt_softplus else size)[..., None]
    state = torch.exp(size * A) * state + size * x[..., None] * B
    y = (C * state).sum(-1) + (0 if D is None else D * x)
    return y if z is None else y * F.silu(z), state


def step_inputs(device, batch, dim, states, dtype=torch.float32, groups=()):
    shapes = {"state": (batch, *dim, states), "B": (batch, *groups, states), "C": (batch, *groups, states)}
    shapes |= dict.fromkeys(("x", "dt", "z"), (batch, *dim))
    inputs = {name: torch.randn(shape, device=device, dtype=dtype) for name, shape in shapes.items()}
    parameters = {"A": -torch.rand(*dim, states), "D": torch.randn(dim), "dt_bias": torch.rand(dim) - 3}
    return inputs | {name: value.to(device) for name, value in parameters.items()} | {"dt_softplus": True}


def check(inputs):
    expected, expected_state = reference_step(**{name: wide(value) for name, value in inputs.items()})
    out = selective_state_update(**inputs)
    assert out.dtype == inputs["x"].dtype
    assert_near(out, expected, "out")
    assert_near(inputs["state"], expected_state, "state")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("states", [1, 7, 16, 32, 64, 130, 256])
def test_without_heads(device, states, dtype):
    check(step_inputs(device, 2, (37,), states, dtype))


@pytest.mark.parametrize("groups", [(), (1,), (2,), (4,)])
def test_with_heads(device, groups):
    check(step_inputs(device, 2, (4, 5), 16, torch.bfloat16, groups))


@pytest.mark.parametrize("name", ["D", "z", "dt_bias", "dt_softplus"])
def test_options_left_out(device, name):
    inputs = step_inputs(device, 1, (6,), 16)
    del inputs[name]
    check(inputs)


def test_each_tensor_has_its_own_dtype(device):
    for turn in range(3):
        inputs = step_inputs(device, 2, (6,), 16)
        names = [name for name in inputs if name != "dt_softplus"]
        check(inputs | {name: inputs[name].to(DTYPES[(i + turn) % 3]) for i, name in enumerate(names)})


@pytest.mark.parametrize("states", [5, 16, 32, 64])
def test_values_shared_by_a_head(device, states):
    inputs = step_inputs(device, 2, (4, 6), states, torch.float16, (2,))
    shared = {name: inputs[name][..., :1].expand_as(inputs[name]) for name in ("dt", "D", "dt_bias")}
    check(inputs | shared | {"A": inputs["A"][:, :1, :1].expand(4, 6, states)})


def test_strided_views(device):
    inputs = step_inputs(device, 3, (6,), 8, torch.bfloat16)
    whole = torch.randn(3, 2, 9, 6, device=device)
    before = whole.clone()
    views = {name: inputs[name].mT.contiguous().mT for name in ("x", "dt", "z", "A", "B", "C")}
    check(inputs | views | {"state": whole[:, 1, 1:].mT})
    assert torch.equal(whole[:, 0], before[:, 0]) and torch.equal(whole[:, 1, 0], before[:, 1, 0])


@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("dim", "groups"), [((6,), ()), ((2, 3), (2,))])
def test_rows_of_a_larger_state(device, dim, groups, index_dtype):
    inputs = step_inputs(device, 4, dim, 16, groups=groups)
    pool = torch.randn(7, *dim, 16, device=device)
    before = pool.clone()
    expected, expected_state = reference_step(**{**inputs, "state": pool[[5, 0, 2, 0]]})
    rows = torch.tensor([5, -1, 2, 7], dtype=index_dtype, device=device)
    out = selective_state_update(**{**inputs, "state": pool}, state_batch_indices=rows)
    assert_near(out[::2], expected[::2], "out")
    assert_near(pool[[5, 2]], expected_state[::2], "state")
    assert not out[1::2].any()
    assert torch.equal(pool[[0, 1, 3, 4, 6]], before[[0, 1, 3, 4, 6]])


def test_steps_continue_a_scan(device):
    inputs = scan_inputs(device, 2, 5, 12)
    varying = ("u", "delta", "B", "C", "z")
    _, state = selective_scan_fn(**inputs | {name: inputs[name][..., :9] for name in varying}, return_last_state=True)
    whole = selective_scan_fn(**inputs)
    for t in range(9, 12):
        x, dt, B, C, z = (inputs[name][..., t] for name in varying)
        out = selective_state_update(state, x, dt, inputs["A"], B, C, inputs["D"], z, inputs["delta_bias"], True)
        assert_near(out, whole[..., t], f"step {t}")


@pytest.mark.parametrize(("batch", "dim"), [(0, (4,)), (2, (0,)), (2, (3, 0))])
def test_empty_inputs(device, batch, dim):
    assert selective_state_update(**step_inputs(device, batch, dim, 16)).shape == (batch, *dim)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("states", [16, 64, 128])
@pytest.mark.parametrize(("dim", "groups"), [((2064,), ()), ((64, 64), (4,))])
def test_model_sizes(device, dim, groups, states, dtype):
    check(step_inputs(device, 16, dim, states, dtype, groups))
