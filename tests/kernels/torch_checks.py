"""What the conv and attention tests share, to hold a function to the same results under torch's own machinery.

The function takes tensors and returns several, of which the first two have gradients.
"""

import torch


def with_gradients(function, tensors):
    results = function(*tensors)
    gradients = torch.autograd.grad(results[:2], tensors, [result.detach() for result in results[:2]])
    return [tensor.detach() for tensor in (*results, *gradients)]


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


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
