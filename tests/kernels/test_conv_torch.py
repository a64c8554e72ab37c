"""The conv operators under torch's own machinery: compilation, autocast, graphs, streams and deterministic mode."""

import pytest
import torch
from conv_reference import assert_matches, convolve, random_input

from rocmbuild_kernels import causal_conv1d_fn, causal_conv1d_update, causal_conv1d_varlen_states


def inputs(device, layout="channel", shape=(2, 8, 40)):
    tensors = (
        random_input(shape, layout, torch.bfloat16, device),
        torch.randn(shape[1], 4, device=device),
        torch.randn(shape[1], device=device),
    )
    return [tensor.requires_grad_() for tensor in tensors]


def prefill_and_step(x, weight, bias):
    out, final_states = causal_conv1d_fn(x, weight, bias, return_final_states=True, activation="silu")
    state = final_states.detach().clone()
    step = causal_conv1d_update(x[:, :, 0], state, weight, bias)
    tails = causal_conv1d_varlen_states(x[0].T, torch.arange(0, 21, 10, device=x.device), 3)
    return out, final_states, state, step, tails


def with_gradients(function, tensors):
    results = function(*tensors)
    gradients = torch.autograd.grad(results[:2], tensors, [result.detach() for result in results[:2]])
    return [tensor.detach() for tensor in (*results, *gradients)]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_autocast_keeps_float_weights(device):
    x, weight, bias = inputs(device)
    with torch.autocast(device, torch.bfloat16):
        out = causal_conv1d_fn(x, weight, bias)
    assert out.dtype == torch.bfloat16
    assert_matches(out, convolve(x, weight, bias)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["time", "channel"])
def test_operators_keep_their_schemas_and_fakes(device, layout):
    x, weight, bias = inputs(device, layout)
    state = torch.randn(2, 8, 3, device=device, dtype=x.dtype)
    operators = torch.ops.rocmbuild
    torch.library.opcheck(operators.causal_conv1d.default, (x, weight, bias, None, state, True, True))
    x, weight = x.detach(), weight.detach()
    torch.library.opcheck(operators.causal_conv1d_update.default, (x, state, weight, None, None, None, True))


@pytest.mark.gpu
@pytest.mark.parametrize(("layout", "dynamic"), [("time", False), ("channel", True)])
def test_compiles_as_one_graph(device, layout, dynamic):
    tensors = inputs(device, layout)
    compiled = torch.compile(prefill_and_step, fullgraph=True, dynamic=dynamic)
    assert_identical(with_gradients(compiled, tensors), with_gradients(prefill_and_step, tensors))


@pytest.mark.gpu
def test_graph_replays_on_new_data(device):
    tensors = inputs(device)
    with_gradients(prefill_and_step, tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = with_gradients(prefill_and_step, tensors)
    tensors[0].detach().normal_()
    graph.replay()
    assert_identical(captured, with_gradients(prefill_and_step, tensors))


@pytest.mark.gpu
def test_runs_in_order_on_a_side_stream(device):
    tensors = inputs(device)
    expected = with_gradients(prefill_and_step, tensors)
    late = torch.zeros_like(tensors[0])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        late.copy_(tensors[0].detach())
        actual = with_gradients(prefill_and_step, [late.requires_grad_(), *tensors[1:]])
    torch.cuda.synchronize()
    assert_identical(actual, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["time", "channel"])
def test_gradients_repeat_bit_for_bit(device, layout):
    tensors = inputs(device, layout, (4, 512, 3000))
    first = with_gradients(prefill_and_step, tensors)
    torch.use_deterministic_algorithms(True)  # This also fills fresh memory with NaN.
    try:
        for _ in range(3):
            assert_identical(with_gradients(prefill_and_step, tensors), first)
    finally:
        torch.use_deterministic_algorithms(False)
