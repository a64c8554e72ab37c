"""The selective scan written from its definition in double precision, and inputs to compare it on."""

import torch
import torch.nn.functional as F

# Of the largest entry. Results are computed in fp32 and rounded once.
TOLERANCE = {torch.float32: 3e-5, torch.complex64: 3e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def wide(tensor):
    if not isinstance(tensor, torch.Tensor) or not (tensor.is_floating_point() or tensor.is_complex()):
        return tensor
    return tensor.detach().to(torch.complex128 if tensor.is_complex() else torch.float64).requires_grad_()


def recurrence(decay, drive):
    """x[t] = decay[t]·x[t - 1] + drive[t] along the last axis, by doubling the steps that each entry covers."""
    covered = 1
    while covered < drive.shape[-1]:
        drive = torch.cat(
            [drive[..., :covered], decay[..., covered:] * drive[..., :-covered] + drive[..., covered:]], -1
        )
        decay = torch.cat([decay[..., :covered], decay[..., covered:] * decay[..., :-covered]], -1)
        covered *= 2
    return drive


def per_channel(coefficients, A):
    """B or C in a form that broadcasts to (batch, dim, dstate, seqlen)."""
    if coefficients.dim() == 2:
        return coefficients[..., None]
    if A.is_complex():
        coefficients = torch.complex(coefficients[..., 0::2], coefficients[..., 1::2])
    if coefficients.dim() == 3:
        return coefficients[:, None]
    return coefficients.repeat_interleave(len(A) // coefficients.shape[1], dim=1)


def reference_scan(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False):
    """Return the output and the last state."""
    size = delta if delta_bias is None else delta + delta_bias[:, None]
    size = (F.softplus(size) if delta_softplus else size)[:, :, None]
    x = recurrence(torch.exp(size * A[..., None]), size * u[:, :, None] * per_channel(B, A))
    y = (per_channel(C, A) * x).sum(2)
    y = 2 * y.real if A.is_complex() else y
    y = y if D is None else y + D[:, None] * u
    return y if z is None else y * F.silu(z), x[..., -1]


def scan_inputs(device, batch, dim, length, states=16, dtype=torch.float32, B=(), C=(), is_complex=False, without=()):
    """Keyword arguments for a scan. B and C give their group axis, or are "constant".

    Step sizes run from 1e-3 to 1 across the channels, so that some forget within a chunk and others hardly at all.
    """

    def normal(*shape, dtype=dtype):
        return torch.randn(shape, device=device, dtype=dtype)

    def coefficients(form):
        if form == "constant":
            return normal(dim, states, dtype=A.dtype)
        return normal(batch, *form, states, 2 * length if is_complex else length)

    A = -0.05 - 2 * torch.rand(dim, states, device=device)
    A = torch.complex(A, 3 * torch.randn_like(A)) if is_complex else A
    inputs = {
        "u": normal(batch, dim, length),
        "delta": 0.5 * normal(batch, dim, length),
        "A": A,
        "B": coefficients(B),
        "C": coefficients(C),
        "D": normal(dim, dtype=torch.float32),
        "z": normal(batch, dim, length),
        "delta_bias": torch.linspace(-7, 0.5, dim, device=device),
        "delta_softplus": True,
    }
    if "delta_softplus" in without:
        inputs["delta"] = 0.1 * inputs["delta"].abs()
        inputs["delta_bias"] = 0.1 * inputs["delta_bias"].exp()
    return {name: value for name, value in inputs.items() if name not in without}


def assert_near(actual, expected, name, slack=1):
    assert actual.shape == expected.shape, name
    error, scale = (actual - expected).abs().max().item(), expected.abs().max().item()
    assert error <= slack * TOLERANCE[actual.dtype] * scale, f"{name}: error {error:.3g} beside values of {scale:.3g}"


def with_gradients(function, inputs, dout=None):
    """Return a function's results, the gradient of each tensor input by name, and the output gradient used."""
    leaves = {name: value.detach().requires_grad_() for name, value in inputs.items() if torch.is_tensor(value)}
    results = function(**{**inputs, **leaves})
    out = results[0] if isinstance(results, tuple) else results
    dout = torch.randn_like(out) if dout is None else dout
    grads = torch.autograd.grad(out, list(leaves.values()), dout.to(out.dtype), materialize_grads=True)
    return results, dict(zip(leaves, grads, strict=True)), dout
