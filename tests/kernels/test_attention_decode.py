"""flash_attn_with_kvcache against the definition of attention."""

import random

import pytest
import torch
from attention_reference import assert_within_bar, attend, rotate

from rocmbuild_kernels import flash_attn_with_kvcache

BF16, FP16 = torch.bfloat16, torch.float16


class Cache:
    """Keys and values as plain rows, and the same scattered as a call's options ask. Unused positions hold NaN."""

    def __init__(self, rows, lengths, page_size, picks_rows):
        self.rows, self.lengths, self.page_size, self.options = rows, lengths, page_size, {}
        batch = rows.shape[1]
        for sequence, length in enumerate(lengths):
            rows[:, sequence, length:] = torch.nan
        units = batch * (rows.shape[2] // page_size if page_size else 1)
        shuffled = page_size or picks_rows
        self.places = torch.randperm(units + 2)[:units] if shuffled else torch.arange(units)
        if shuffled:
            places = self.places.to(rows.device, torch.int32)
            self.options = {"block_table": places.view(batch, -1)} if page_size else {"cache_batch_idx": places}

    def scattered(self):
        units = self.rows.flatten(1, 2).unflatten(1, (len(self.places), -1))
        caches = units.new_full((2, len(self.places) + 2, *units.shape[2:]), torch.nan)
        caches[:, self.places] = units
        return caches


def check_decode(device, dtype, queries, room, heads, size, *, new=0, rotary=0, interleaved=True, page_size=0,
                 picks_rows=False, padded=False, alibi=False, length=None, num_splits=0, **options):  # fmt: skip
    batch = 2
    room = -(-room // page_size) * page_size if page_size else room
    lengths = [room - new, int(torch.randint(room - new + 1, ()))] if length is None else [length] * batch
    first = [int(torch.randint(length + 1, ())) if padded else 0 for length in lengths]
    q = torch.randn(batch, queries, heads[0], size, device=device, dtype=dtype)
    k, v = torch.randn(2, batch, new, heads[1], size, device=device, dtype=dtype)
    rows = torch.randn(2, batch, room, heads[1], size, device=device, dtype=dtype)
    cache = Cache(rows, lengths, page_size, picks_rows)
    caches, seqlens = cache.scattered(), torch.tensor(lengths, dtype=torch.int32, device=device)
    angles = 6.3 * torch.rand(room + queries, rotary // 2, device=device)
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
    slopes = 0.3 * torch.rand(batch, heads[0], device=device) if alibi else None

    out, lse = flash_attn_with_kvcache(
        q,
        *caches,
        *((k, v) if new else ()),
        *((cos, sin) if rotary else ()),
        cache_seqlens=seqlens if length is None else length,
        cache_leftpad=torch.tensor(first, dtype=torch.int32, device=device) if padded else None,
        rotary_interleaved=interleaved,
        alibi_slopes=slopes,
        num_splits=num_splits,
        return_softmax_lse=True,
        **cache.options,
        **options,
    )

    advances = options.get("causal", False) or max(options.get("window_size", [-1])) >= 0
    q = rotate(q, cos, sin, seqlens[:, None] + torch.arange(queries, device=device) * advances, interleaved)
    k = rotate(k, cos, sin, seqlens[:, None] + torch.arange(new, device=device), interleaved)
    exact, plain = [], []
    for i, end in enumerate(lengths):
        rows[0, i, end : end + new], rows[1, i, end : end + new] = k[i], v[i]
        inputs = (q[i, None], *rows[:, i, None, first[i] : end + new])
        own = options | {"alibi_slopes": slopes[i] if alibi else None}
        exact.append(attend(*(tensor.float() for tensor in inputs), **own))
        plain.append(attend(*inputs, **own)[0])
    assert_within_bar("out", out, torch.cat([out for out, _ in exact]), torch.cat(plain), factor=3)
    torch.testing.assert_close(lse, torch.cat([lse for _, lse in exact]), rtol=1e-3, atol=1e-3)
    expected, rounding = cache.scattered(), torch.finfo(dtype).eps if rotary else 0
    torch.testing.assert_close(caches[0], expected[0], rtol=rounding, atol=rounding / 100, equal_nan=True)
    torch.testing.assert_close(caches[1], expected[1], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"num_splits": 3, "queries": 20, "alibi": True},
        {"num_splits": 7, "size": 200, "length": 70},
        {"num_splits": 2, "length": 0},
        {"new": 1, "length": 0},
        {"new": 1, "length": 99, "rotary": 64},
        {"new": 5, "queries": 5, "rotary": 32, "interleaved": False, "causal": True, "picks_rows": True},
        {"new": 2, "queries": 4, "rotary": 16, "padded": True, "size": 59},
        {"new": 3, "queries": 3, "rotary": 32, "window_size": (40, 1), "page_size": 16, "num_splits": 2},
        {"new": 40, "queries": 40, "causal": True, "page_size": 100, "alibi": True, "softcap": 1.5, "padded": True},
    ],
    ids=str,
)
def test_options(device, case):
    check_decode(device, **{"dtype": FP16, "queries": 1, "room": 200, "heads": (6, 2), "size": 64} | case)


@pytest.mark.parametrize("dtype", [BF16, FP16], ids=str)
@pytest.mark.parametrize("size", [64, 88, 128, 256])
def test_every_kernel(device, dtype, size):
    check_decode(device, dtype, 2, 150, (8, 1), size, causal=True, num_splits=11)


def test_without_lengths_the_whole_cache_counts(device):
    q, k, v = torch.randn(3, 2, 30, 2, 32, device=device, dtype=FP16)
    exact, plain = attend(q.float(), k.float(), v.float())[0], attend(q, k, v)[0]
    assert_within_bar("out", flash_attn_with_kvcache(q, k, v), exact, plain)


@pytest.mark.parametrize("name", ["block_table", "cache_batch_idx"])
def test_wrong_indices_stay_inside_the_cache(device, name):
    memory = torch.full((2, 4, 32, 1, 32), torch.nan, device=device, dtype=FP16)
    memory[:, 1:3] = 1
    q = torch.ones(2, 1, 1, 32, device=device, dtype=FP16)
    wrong = torch.tensor([-1, 2], dtype=torch.int32, device=device)
    indices = {name: wrong[:, None] if name == "block_table" else wrong}
    assert flash_attn_with_kvcache(q, *memory[:, 1:3], q, q, cache_seqlens=20 * wrong, **indices).eq(1).all()
    assert memory[:, ::3].isnan().all()


@pytest.mark.gpu
@pytest.mark.parametrize("size", [32, 59, 64, 80, 128, 256])
@pytest.mark.parametrize(
    ("queries", "room"),
    [(1, 128), (1, 339), (3, 1024), (64, 800), (64, 256), (3, 799), (128, 128), (16, 20000), (1, 131072), (16, 131072)],
)
def test_grid(device, queries, room, size):
    """Each shape with four sets of options, drawn from a fixed seed."""
    draw = random.Random(f"{queries}{room}{size}")
    for _ in range(4):
        new, page_size = draw.choice([0, queries, draw.randint(1, queries)]), draw.choice([0, 0, 256, 16])
        check_decode(
            device,
            draw.choice([FP16, FP16, BF16]),
            queries,
            room,
            (6, draw.choice([6, 3, 1])),
            size,
            new=new,
            rotary=draw.choice([0, size // 32 * 16, size // 16 * 16]) if new else 0,
            interleaved=draw.random() < 0.5,
            page_size=page_size,
            picks_rows=not page_size and draw.random() < 0.5,
            padded=draw.random() < 0.3,
            alibi=draw.random() < 0.3,
            num_splits=draw.choice([0, 0, 1, 128]),
            causal=draw.random() < 0.5,
            window_size=draw.choice([(-1, -1), (draw.randrange(room), -1)]),
        )
