"""What several families' tests share, to hold a function to the same results under torch's own machinery.

A `function` takes tensors and returns several, of which the first two have gradients.
"""

import pytest
import torch
from torch.autograd import forward_ad


def with_gradients(function, tensors):
    results = function(*tensors)
    gradients = torch.autograd.grad(results[:2], tensors, [result.detach() for result in results[:2]])
    return [tensor.detach() for tensor in (*results, *gradients)]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_autograd_notices(state, step):
    """`step` changes `state`, so a gradient that needs the old values would be wrong."""
    loss = (state * torch.ones_like(state, requires_grad=True)).sum()
    step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def assert_refuses_forward_mode(function, tensor):
    with pytest.raises(NotImplementedError, match=r"forward.mode"):
        torch.func.jvp(function, (tensor,), (tensor,))
    with forward_ad.dual_level():
        function(tensor)
        with pytest.raises(NotImplementedError, match=r"forward.mode"):
            function(forward_ad.make_dual(tensor, tensor.clone()))


def assert_in_order_on_a_side_stream(function, tensors):
    """The first tensor gets its values late, so a kernel that ran on another stream would read zeros."""
    expected = with_gradients(function, tensors)
    late = torch.zeros_like(tensors[0])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        late.copy_(tensors[0].detach())
        actual = with_gradients(function, [late.requires_grad_(), *tensors[1:]])
    torch.cuda.synchronize()
    assert_identical(actual, expected)
