"""The conv operators under torch's own machinery: compilation, autocast, graphs, streams and deterministic mode."""

import pytest
import torch
from conv_reference import assert_matches, convolve, random_input
from torch_checks import assert_autograd_notices, assert_identical, assert_in_order_on_a_side_stream, with_gradients

from rocmbuild_kernels import causal_conv1d_fn, causal_conv1d_update, causal_conv1d_varlen_states


def inputs(device, layout="channel", shape=(2, 8, 40)):
    """By default too short for blocks to share a channel, so gradients repeat bit for bit in any mode."""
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


def test_autocast_keeps_float_weights(device):
    x, weight, bias = inputs(device)
    with torch.autocast(device, torch.bfloat16):
        out = causal_conv1d_fn(x, weight, bias)
    assert out.dtype == torch.bfloat16
    assert_matches(out, convolve(x, weight, bias)[0])


def test_a_second_derivative_is_refused(device):
    """As a gradient penalty asks for one. The other term gives the loss a gradient whatever dx has."""
    x, weight, bias = inputs(device)
    out = causal_conv1d_fn(x, weight, bias, activation="silu")
    (dx,) = torch.autograd.grad(out.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        (out.sum() + dx.square().sum()).backward()


def test_a_batch_of_gradients(device):
    tensors = inputs(device)
    out = causal_conv1d_fn(*tensors, activation="silu")
    douts = torch.randn(2, *out.shape, device=device, dtype=out.dtype)
    batched = torch.autograd.grad(out, tensors, douts, retain_graph=True, is_grads_batched=True)
    assert_identical([gradient[1] for gradient in batched], torch.autograd.grad(out, tensors, douts[1]))


def test_autograd_notices_a_step_on_a_state_that_it_saved(device):
    x, weight, _ = inputs(device)
    state = torch.randn(2, 8, 3, device=device, dtype=x.dtype)
    assert_autograd_notices(state, lambda: causal_conv1d_update(x[:, :, 0], state, weight))


@pytest.mark.long
@pytest.mark.parametrize("layout", ["time", "channel"])
def test_operators_keep_their_schemas_and_fakes(device, layout):
    x, weight, bias = inputs(device, layout)
    state = torch.randn(2, 8, 3, device=device, dtype=x.dtype)
    operators = torch.ops.rocmbuild
    torch.library.opcheck(operators.causal_conv1d.default, (x, weight, bias, None, state, True, True))
    x, weight = x.detach(), weight.detach()
    torch.library.opcheck(operators.causal_conv1d_update.default, (x, state, weight, None, None, None, True))
    backward = (x, weight, None, None, state, True, torch.randn_like(x), None)
    torch.library.opcheck(operators.causal_conv1d_backward.default, backward)
    torch.library.opcheck(operators.causal_conv1d_backward_into.default, (torch.zeros_like(x), *backward))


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
    assert_in_order_on_a_side_stream(prefill_and_step, inputs(device))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["time", "channel"])
@pytest.mark.parametrize("switch", ["torch", "variable"])
def test_deterministic_gradients_repeat_bit_for_bit(device, request, monkeypatch, layout, switch):
    if switch == "torch":
        request.getfixturevalue("deterministic")
    else:
        monkeypatch.setenv("CAUSAL_CONV1D_DETERMINISTIC", "1")
    tensors = inputs(device, layout, (4, 64, 30000))
    first = with_gradients(prefill_and_step, tensors)
    for _ in range(3):
        assert_identical(with_gradients(prefill_and_step, tensors), first)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_backward_pass_takes_no_more_than_a_float_filter_of_workspace(device, dtype):
    x, weight, bias = inputs(device, shape=(4, 1024, 1024))
    tensors = x, weight.to(dtype), bias.to(dtype)
    out = causal_conv1d_fn(*tensors)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    gradients = torch.autograd.grad(out, tensors, out.detach())
    assert torch.cuda.max_memory_allocated() - before <= sum(each.nbytes for each in gradients) + weight.nbytes
