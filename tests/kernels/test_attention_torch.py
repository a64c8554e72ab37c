"""The attention operators under torch's own machinery, and at sizes that 32-bit offsets cannot reach."""

import pytest
import torch
from attention_reference import assert_within_bar, attend
from torch_checks import assert_autograd_notices, assert_identical, assert_in_order_on_a_side_stream, with_gradients

from rocmbuild_kernels import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache


def inputs(device, length=40, size=32, dtype=torch.bfloat16):
    return [torch.randn(2, length, heads, size, device=device, dtype=dtype, requires_grad=True) for heads in (4, 2, 2)]


def every_function(q, k, v):
    length = q.shape[1]
    starts = torch.arange(3, device=q.device, dtype=torch.int32) * length
    dense = flash_attn_func(q, k, v, causal=True, softmax_scale=0.2)
    varlen = flash_attn_varlen_func(*(x.flatten(0, 1) for x in (q, k, v)), starts, starts, length, length, softcap=9.0)
    caches, table = (k.detach().clone(), v.detach().clone()), k[0, :, 0, :8].detach()
    step = flash_attn_with_kvcache(q[:, :1], *caches, v[:, :1], k[:, :1], table, table, starts[:2] // 2, num_splits=2)
    return dense, varlen, step, *caches


def test_autocast_takes_float_inputs(device):
    tensors = inputs(device, dtype=torch.float32)
    cache = tensors[1].detach().half()
    with torch.autocast(device, torch.bfloat16):
        out = flash_attn_func(*tensors)
        step = flash_attn_with_kvcache(tensors[0], cache, cache)
        assert [gradient.dtype for gradient in torch.autograd.grad(out.sum(), tensors)] == [torch.float32] * 3
    assert_identical(out, flash_attn_func(*(tensor.bfloat16() for tensor in tensors)))
    assert_identical(step, flash_attn_with_kvcache(tensors[0].half(), cache, cache))


def test_a_batch_of_gradients(device):
    tensors = inputs(device, length=8)
    out = flash_attn_func(*tensors)
    douts = torch.randn(2, *out.shape, device=device, dtype=out.dtype)
    (batched,) = torch.autograd.grad(out, tensors[0], douts, retain_graph=True, is_grads_batched=True)
    assert_identical(batched[1], torch.autograd.grad(out, tensors[0], douts[1])[0])


def test_a_second_derivative_is_refused(device):
    tensors = inputs(device, length=8)
    (dq,) = torch.autograd.grad(flash_attn_func(*tensors).sum(), tensors[0], create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        dq.sum().backward()


@pytest.mark.parametrize("saved", [0, 1], ids=["keys", "values"])
def test_autograd_notices_a_step_on_a_cache_that_it_saved(device, saved):
    q, k, v = inputs(device, length=1)
    caches = [tensor.detach().repeat(1, 4, 1, 1) for tensor in (k, v)]
    assert_autograd_notices(caches[saved], lambda: flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=2))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "dynamic", [pytest.param(False, marks=pytest.mark.gpu), pytest.param(True, marks=pytest.mark.long)]
)
def test_compiles_as_one_graph(device, backend, dynamic):
    tensors = inputs(device)
    compiled = torch.compile(every_function, fullgraph=True, dynamic=dynamic, backend=backend)
    assert_identical(with_gradients(compiled, tensors), with_gradients(every_function, tensors))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [32, 59])
def test_operators_keep_their_schemas_and_fakes(device, size):
    tensors, operators = inputs(device, size=size), torch.ops.rocmbuild
    q, k, v = (tensor.detach() for tensor in tensors)
    rest = (None, None, None, None, torch.tensor([7], device=device), 40, 40, -1, 0, 0.2, 0.0, 0.1)
    torch.library.opcheck(operators.attention.default, (*tensors, *rest))
    out, lse = operators.attention(q, k, v, *rest)
    torch.library.opcheck(operators.attention_backward.default, (out.clone(), out, lse, q, k, v, *rest))
    torch.library.opcheck(operators.attention_probabilities.default, (lse, q, k, v, *rest))
    torch.library.opcheck(operators.attention_decode.default, (q, k, v, *[None] * 5, 30, 0, -1, 0, 0.2, 0.0, 2))
    new, table = k[:, :2].clone(), torch.rand(40, 8, device=device)
    torch.library.opcheck(
        operators.attention_append.default, (q, k, v, new, new, table, table, *[None] * 3, 9, True, False)
    )


@pytest.mark.gpu
def test_graph_replays_on_new_data_with_new_dropout(device):
    tensors = inputs(device)
    with_gradients(every_function, tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = with_gradients(every_function, tensors)
        dropped = flash_attn_func(*tensors, dropout_p=0.5).detach()
    tensors[0].detach().normal_()
    graph.replay()
    assert_identical(captured, with_gradients(every_function, tensors))
    first = dropped.clone()
    graph.replay()
    assert not torch.equal(first, dropped)


@pytest.mark.gpu
def test_runs_in_order_on_a_side_stream(device):
    assert_in_order_on_a_side_stream(every_function, inputs(device))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128])
def test_results_repeat_bit_for_bit(device, request, size):
    tensors = inputs(device, 3001, size)
    first = with_gradients(every_function, tensors)
    request.getfixturevalue("deterministic")
    for _ in range(5):
        assert_identical(with_gradients(every_function, tensors), first)


@pytest.mark.gpu
def test_memory_is_linear_in_length(device):
    tensors = inputs(device, 32768, 64)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = flash_attn_func(*tensors, causal=True)
    torch.autograd.grad(out, tensors, out.detach())
    assert torch.cuda.max_memory_allocated() - before < 6 * tensors[0].nbytes


@pytest.mark.gpu
def test_more_than_two_billion_elements(device):
    """One sequence that long, whose window lets the last rows be checked against a short one."""
    x = torch.randn(1, 2**20 + 256, 16, 128, device=device, dtype=torch.bfloat16, requires_grad=True)
    tail = x[:, -256:].detach().requires_grad_()
    results = []
    for tensor in (x, tail):
        out = flash_attn_func(tensor, tensor[:, :, :2], tensor[:, :, 2:4], causal=True, window_size=(63, 0))
        results.append([part[:, -128:].clone() for part in (out, *torch.autograd.grad(out, tensor, tensor.detach()))])
    torch.testing.assert_close(*results, rtol=2e-2, atol=2e-2)

    cache, q = x.detach(), tail[:, :1].detach()
    out = flash_attn_with_kvcache(q, cache, cache, q, q, cache_seqlens=cache.shape[1] - 1, window_size=(99, 0))
    assert torch.equal(cache[:, -1:], q)
    last = (q, cache[:, -100:], cache[:, -100:])
    assert_within_bar("out", out, attend(*(tensor.float() for tensor in last))[0], attend(*last)[0])
