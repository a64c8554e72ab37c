"""Attention written out from its definition, and the error bar that the kernels are held to."""

import torch


def attend(q, k, v, *, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None,
           dropout_p=0.0, kept=None):  # fmt: skip
    """(output, log-sum-exp) for (batch, position, head, column) tensors, computed in their own dtype."""
    queries, keys, group = q.shape[1], k.shape[1], q.shape[2] // k.shape[2]
    k, v = k.repeat_interleave(group, 2), v.repeat_interleave(group, 2)
    scores = torch.einsum("bihd,bjhd->bhij", q * (q.shape[3] ** -0.5 if softmax_scale is None else softmax_scale), k)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    ahead = torch.arange(keys, device=q.device) - torch.arange(keys - queries, keys, device=q.device)[:, None]
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[..., None, None] * ahead.abs()
    left, right = window_size[0], 0 if causal else window_size[1]
    visible = ((ahead >= -left) | (not 0 <= left < keys)) & ((ahead <= right) | (not 0 <= right < keys))
    has_key = visible.any(1)
    scores = scores.masked_fill(~visible & has_key[:, None], -torch.inf)
    weights = scores.softmax(3).to(v.dtype) * has_key[:, None]
    if kept is not None:
        weights = weights * kept / (1 - dropout_p)
    lse = scores.detach().float().logsumexp(3).masked_fill(~has_key, torch.inf)
    return torch.einsum("bhij,bjhd->bihd", weights, v), lse


def attend_varlen(q, k, v, query_starts, key_starts, *, alibi_slopes=None, kept=None, **options):
    """The same for sequences that lie end to end."""
    outs, lses = [], []
    for i in range(len(query_starts) - 1):
        rows, columns = slice(*query_starts[i : i + 2]), slice(*key_starts[i : i + 2])
        out, lse = attend(
            q[None, rows],
            k[None, columns],
            v[None, columns],
            alibi_slopes=alibi_slopes if alibi_slopes is None or alibi_slopes.dim() == 1 else alibi_slopes[i],
            kept=None if kept is None else kept[i, :, : rows.stop - rows.start, : columns.stop - columns.start],
            **options,
        )
        outs.append(out[0])
        lses.append(lse[0])
    return torch.cat(outs), torch.cat(lses, 1)


def rotate(x, cos, sin, positions, interleaved):
    """Rotary embedding of x (batch, token, head, column) at positions (batch, token), computed in float."""
    pairs = torch.arange(cos.shape[1], device=x.device)
    first, second = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    cos, sin = cos[positions][:, :, None].float(), sin[positions][:, :, None].float()
    rotated = x.clone()
    rotated[..., first] = (x[..., first] * cos - x[..., second] * sin).to(x.dtype)
    rotated[..., second] = (x[..., first] * sin + x[..., second] * cos).to(x.dtype)
    return rotated


def assert_within_bar(name, actual, exact, plain, factor=2):
    """The largest error is at most `factor` times that of plain torch in the same dtype, plus 1e-5."""
    assert actual.shape == exact.shape and actual.dtype == plain.dtype
    if actual.numel():
        error, allowed = (actual - exact).abs().max().item(), factor * (plain - exact).abs().max().item() + 1e-5
        assert error <= allowed, f"{name} is off by {error:.3g}, and may be off by {allowed:.3g}"


def assert_matches(results, inputs, reference):
    """Hold (output, lse, ...), and the gradients of `inputs`, to reference(*inputs)."""
    out, lse = results[:2]
    widened = [tensor.detach().float().requires_grad_() for tensor in inputs]
    (exact, exact_lse), (plain, _) = reference(*widened), reference(*inputs)
    assert_within_bar("out", out, exact, plain)
    torch.testing.assert_close(lse, exact_lse, rtol=1e-4, atol=1e-4)
    dout = torch.randn_like(out)
    gradients = zip(
        torch.autograd.grad(out, inputs, dout),
        torch.autograd.grad(exact, widened, dout.float()),
        torch.autograd.grad(plain, inputs, dout),
        strict=True,
    )
    for index, three in enumerate(gradients):
        assert_within_bar(f"the gradient of input {index}", *three, factor=3)
