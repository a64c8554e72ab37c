"""The six flash_attn_*func functions against the definition of attention, forward and backward."""

import itertools
import random
from functools import partial

import pytest
import torch
from attention_reference import assert_matches, assert_within_bar, attend, attend_varlen

import rocmbuild_kernels as kernels

BF16, FP16 = torch.bfloat16, torch.float16
HEAD_SIZES = [32, 40, 59, 64, 80, 96, 111, 128, 160, 192, 224, 256]
LENGTHS = [(1, 147), (113, 203), (128, 217), (108, 256), (512, 256), (239, 1), (1023, 1024), (1024, 1023), (2048, 2048)]


def random_tensor(device, dtype, *shape):
    return torch.randn(shape, device=device, dtype=dtype, requires_grad=True)


def with_slopes(options, device, batch, heads):
    """Turns alibi=1 or 2 into slopes with that many axes."""
    options = dict(options)
    if axes := options.pop("alibi", 0):
        options["alibi_slopes"] = 0.3 * torch.rand((batch, heads)[-axes:], device=device)
    return options


def kept_by(results):
    return ~results[2].signbit() if results[2].numel() else None


def check_dense(device, dtype, batch, lengths, heads, size, **options):
    options = with_slopes(options, device, batch, heads[0])
    q = random_tensor(device, dtype, batch, lengths[0], heads[0], size)
    k, v = (random_tensor(device, dtype, batch, lengths[1], heads[1], size) for _ in range(2))
    if options.get("softcap"):
        q.data *= options["softcap"] / 2  # Or the cap would hardly bend the scores.
    results = kernels.flash_attn_func(q, k, v, return_attn_probs=True, **options)
    assert_matches(results, (q, k, v), partial(attend, kept=kept_by(results), **options))


def starts_of(lengths, device):
    starts = [0, *itertools.accumulate(lengths)]
    return starts, torch.tensor(starts, dtype=torch.int32, device=device)


def check_varlen(device, dtype, query_lengths, key_lengths, heads, size, packed=False, **options):
    options = with_slopes(options, device, len(query_lengths), heads[0])
    (query_starts, cu_q), (key_starts, cu_k) = starts_of(query_lengths, device), starts_of(key_lengths, device)
    q = random_tensor(device, dtype, query_starts[-1], heads[0], size)
    kv = random_tensor(device, dtype, key_starts[-1], 2, heads[1], size)
    layout = (cu_q, cu_k, max(query_lengths), max(key_lengths))
    if packed:
        results = kernels.flash_attn_varlen_kvpacked_func(q, kv, *layout, return_attn_probs=True, **options)
    else:
        results = kernels.flash_attn_varlen_func(q, *kv.unbind(1), *layout, return_attn_probs=True, **options)
    kept = kept_by(results)
    assert_matches(
        results, (q, kv), lambda q, kv: attend_varlen(q, *kv.unbind(1), query_starts, key_starts, kept=kept, **options)
    )


@pytest.mark.parametrize("dtype", [BF16, FP16], ids=str)
@pytest.mark.parametrize(
    ("size", "alibi"), [(24, 0), (64, 0), (64, 1), (80, 0), (128, 0), (128, 1), (192, 0), (256, 0)]
)
def test_every_kernel(device, dtype, size, alibi):
    check_dense(device, dtype, 1, (37, 131), (2, 1), size, causal=True, alibi=alibi)


@pytest.mark.parametrize(
    ("lengths", "options"),
    [
        ((150, 150), {}),
        ((150, 70), {"causal": True}),
        ((70, 200), {"window_size": (21, 9)}),
        ((140, 40), {"window_size": (-1, 17)}),
        ((60, 20), {"window_size": (3, 20)}),
        ((45, 90), {"softcap": 20.0}),
        ((45, 90), {"alibi": 1, "causal": True}),
        ((45, 90), {"dropout_p": 0.17}),
        ((45, 90), {"dropout_p": 0.3, "softcap": 5.0, "alibi": 2, "window_size": (50, 4), "softmax_scale": 0.2}),
        ((20, 33), {"softmax_scale": -0.3, "causal": True}),
        ((20, 33), {"softmax_scale": 0.0, "alibi": 1, "causal": True}),
        ((1, 147), {}),
        ((40, 1), {"dropout_p": 0.2}),
    ],
    ids=str,
)
def test_options(device, lengths, options):
    check_dense(device, BF16, 2, lengths, (3, 1), 59, **options)


def test_groups_that_are_added_up_outside_the_kernel(device):
    check_dense(device, FP16, 1, (30, 50), (4, 2), 128, dropout_p=0.2, alibi=1)


def test_a_few_queries_over_split_keys(device):
    check_dense(device, FP16, 1, (3, 900), (2, 1), 40, dropout_p=0.1, causal=True)


def test_scores_that_keep_growing(device):
    q, v = random_tensor(device, FP16, 1, 20, 1, 64), random_tensor(device, FP16, 1, 400, 1, 64)
    k = torch.randn_like(v) * torch.linspace(0, 30, 400, device=device, dtype=FP16)[:, None, None]
    inputs = (q, k.requires_grad_(), v)
    assert_matches(kernels.flash_attn_func(*inputs, return_attn_probs=True), inputs, attend)


@pytest.mark.parametrize("packed", [False, True])
def test_varlen_with_empty_sequences(device, packed):
    options = {"causal": True} if packed else {"alibi": 2, "dropout_p": 0.2}
    check_varlen(device, BF16, [70, 0, 5, 33, 0, 1], [40, 9, 0, 130, 0, 77], (4, 2), 32, packed, **options)


def test_packed_inputs_get_packed_gradients(device):
    qkv = random_tensor(device, FP16, 2, 40, 3, 2, 32)
    results = kernels.flash_attn_qkvpacked_func(qkv, causal=True, return_attn_probs=True)
    assert_matches(results, (qkv,), lambda qkv: attend(*qkv.unbind(2), causal=True))

    q, kv = random_tensor(device, FP16, 2, 21, 2, 32), random_tensor(device, FP16, 2, 40, 2, 1, 32)
    results = kernels.flash_attn_kvpacked_func(q, kv, return_attn_probs=True)
    assert_matches(results, (q, kv), lambda q, kv: attend(q, *kv.unbind(2)))

    qkv, (starts, cu_seqlens) = random_tensor(device, FP16, 60, 3, 2, 32), starts_of([41, 19], device)
    longest = torch.tensor(41, device=device)  # As transformers passes it.
    results = kernels.flash_attn_varlen_qkvpacked_func(qkv, cu_seqlens, longest, return_attn_probs=True)
    assert_matches(results, (qkv,), lambda qkv: attend_varlen(*qkv.unbind(1), starts, starts))


def test_numbers_may_come_as_tensors(device):
    q = torch.randn(1, 20, 1, 16, device=device, dtype=FP16)
    out = kernels.flash_attn_func(q, q, q, 0, torch.tensor(0.5), window_size=torch.tensor([3, 1]))
    assert torch.equal(out, kernels.flash_attn_func(q, q, q, 0.0, 0.5, window_size=(3, 1)))


def test_varlen_over_pages(device):
    (query_starts, cu_q), (key_starts, cu_k) = starts_of([9, 30], device), starts_of([100, 41], device)
    q, pages = random_tensor(device, FP16, 39, 2, 64), torch.randn(2, 6, 48, 1, 64, device=device, dtype=FP16)
    table = torch.tensor([[4, 0, 3], [1, 5, 2]], dtype=torch.int32, device=device)
    out = kernels.flash_attn_varlen_func(q, *pages, cu_q, cu_k, 30, 100, causal=True, block_table=table)
    rows = pages[:, table].flatten(2, 3)
    inputs = (q, *torch.cat([rows[:, 0, :100], rows[:, 1, :41]], 1))
    reference = partial(attend_varlen, query_starts=query_starts, key_starts=key_starts, causal=True)
    assert_within_bar("out", out, reference(*(tensor.float() for tensor in inputs))[0], reference(*inputs)[0])
    with pytest.raises(NotImplementedError, match="block_table"):
        out.sum().backward()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.view(2, 2, 40, 66)[..., :32].transpose(1, 2),
        lambda x: x[:5120].view(2, 2, 40, 32).transpose(1, 2),
        lambda x: x[1:5121].view(2, 40, 2, 32),
        lambda x: x[:10240].view(2, 40, 2, 64)[..., ::2],
        lambda x: x[:1280].view(1, 40, 1, 32).expand(2, 40, 2, 32),
    ],
    ids=["odd strides", "heads first", "unaligned", "spaced columns", "expanded"],
)
def test_strides_change_nothing(device, view):
    q, k, v, dout = (view(random_tensor(device, BF16, 10560)) for _ in range(4))
    copies = [tensor.clone(memory_format=torch.contiguous_format) for tensor in (q, k, v)]
    out, expected = kernels.flash_attn_func(q, k, v), kernels.flash_attn_func(*copies)
    assert torch.equal(out, expected)
    gradients = torch.autograd.grad(out, (q, k, v), dout)
    assert all(map(torch.equal, gradients, torch.autograd.grad(expected, copies, dout.contiguous())))


@pytest.mark.parametrize(("batch", "lengths"), [(0, (5, 5)), (2, (0, 5)), (2, (5, 0))])
def test_empty_inputs(device, batch, lengths):
    check_dense(device, BF16, batch, lengths, (2, 1), 32)


def test_dropout_is_fair_and_follows_the_seed(device):
    q = torch.randn(2, 96, 2, 8, device=device, dtype=FP16)

    def dropped(seed):
        torch.manual_seed(seed)
        return kernels.flash_attn_func(q, q, q, 0.25, return_attn_probs=True)[2].signbit()

    mask = dropped(1)
    assert torch.equal(mask, dropped(1))
    assert mask.float().mean().item() == pytest.approx(0.25, abs=0.01)
    for other in (dropped(2), *(mask.roll(1, axis) for axis in range(4)), mask.transpose(2, 3)):
        assert (mask & other).float().mean().item() == pytest.approx(0.25**2, abs=0.008)


def test_returned_probabilities_give_the_output(device):
    q, k, v = torch.randn(3, 1, 30, 2, 16, device=device, dtype=FP16)
    options = {"softcap": 2.0, "causal": True, "alibi_slopes": torch.rand(2, device=device)}
    out, _, probabilities = kernels.flash_attn_func(q, k, v, 0.5, return_attn_probs=True, **options)
    rebuilt = torch.einsum("bhij,bjhd->bihd", 2 * probabilities.float().relu(), v.float())
    torch.testing.assert_close(out.float(), rebuilt, rtol=5e-3, atol=5e-3)


def drawn_options(draw, keys):
    return {
        "causal": draw.random() < 0.5,
        "window_size": draw.choice([(-1, -1), (draw.randrange(keys), draw.randrange(keys))]),
        "alibi": draw.choice([0, 0, 1, 2]),
        "softcap": draw.choice([0.0, 0.0, 50.0]),
        "dropout_p": draw.choice([0.0, 0.0, 0.17]),
    }


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [BF16, FP16], ids=str)
@pytest.mark.parametrize("lengths", LENGTHS, ids=str)
@pytest.mark.parametrize("size", HEAD_SIZES)
def test_grid(device, dtype, lengths, size):
    """Each size and pair of lengths, plain and causal, then dense and varlen with options drawn from a fixed seed."""
    draw = random.Random(f"{dtype}{lengths}{size}")
    heads = partial(draw.choice, [(4, 4), (9, 9), (6, 1), (6, 2), (9, 3)])
    check_dense(device, dtype, 4, lengths, heads(), size)
    check_dense(device, dtype, 4, lengths, heads(), size, causal=True)
    check_dense(device, dtype, 4, lengths, heads(), size, **drawn_options(draw, lengths[1]))
    ragged = [draw.sample([0, most, draw.randint(0, most), max(most - 7, 1)], 4) for most in lengths]
    options = drawn_options(draw, lengths[1]) | {"window_size": (draw.choice([-1, lengths[1] // 3]), -1)}
    check_varlen(device, dtype, *ragged, heads(), size, draw.random() < 0.5, **options)
