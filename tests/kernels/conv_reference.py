"""The causal convolution as its definition reads, in float64, and inputs to compare the kernels on."""

import torch
import torch.nn.functional as F

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
# Results are rounded once, from float32 sums.
RTOL = {torch.float32: 2e-5, torch.float16: 6e-4, torch.bfloat16: 4.1e-3}


def convolve(x, weight, bias=None, seq_idx=None, initial_states=None, activation=None):
    """Return the output and the final states."""
    length, width = x.shape[2], weight.shape[1]
    x, weight = x.double(), weight.double()
    inputs = F.pad(x, (width - 1, 0)) if initial_states is None else torch.cat([initial_states.double(), x], 2)
    out = torch.zeros_like(x) if bias is None else bias.double()[:, None].expand_as(x)
    for tap in range(width):
        taken = inputs[:, :, tap : tap + length]
        if seq_idx is not None:
            source = (torch.arange(length, device=x.device) + tap - (width - 1)).clamp(min=0)
            taken = torch.where((seq_idx[:, source] == seq_idx)[:, None], taken, 0)
        out = out + weight[:, tap, None] * taken
    if seq_idx is not None:
        out = torch.where((seq_idx >= 0)[:, None], out, 0)
    return F.silu(out) if activation else out, inputs[:, :, length:]


def assert_matches(actual, expected, name="result"):
    scale = expected.abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(
        actual.double(),
        expected.double(),
        rtol=RTOL[actual.dtype],
        atol=1e-5 * scale + 1e-7,
        msg=lambda m: f"{name}: {m}",
    )


def random_input(shape, layout, dtype, device):
    """A (batch, channels, length) tensor. Views lie among NaNs, so that a stray read shows."""
    batch, channels, length = shape

    def nans(*size):
        return torch.full(size, torch.nan, dtype=dtype, device=device)

    view = {
        "time": lambda: nans(batch, channels, length),
        "time-half": lambda: nans(batch, 2 * channels, length)[:, channels:],
        "time-offset": lambda: nans(batch, channels, length + 6)[:, :, 1 : length + 1],
        "channel": lambda: nans(batch, length, channels).transpose(1, 2),
        "channel-half": lambda: nans(batch, length, 2 * channels)[:, :, channels:].transpose(1, 2),
        "channel-offset": lambda: nans(batch, length, channels + 3)[:, :, 1 : channels + 1].transpose(1, 2),
        "strided": lambda: nans(batch, channels, 2 * length)[:, :, ::2],
    }[layout]()
    return view.copy_(torch.randn(shape, device=device))


def random_seq_idx(batch, length, device):
    """Sequences from one step long upwards, whose ids come back later, with padding among them."""
    return ((torch.rand(batch, length, device=device) < 0.3).cumsum(1) % 4 - 1).int()
