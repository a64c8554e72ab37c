"""Bad arguments raise an error that names them, and never reach a kernel."""

import pytest
import torch

import rocmbuild_kernels as kernels
from rocmbuild_kernels._library import Entry


@pytest.fixture(autouse=True)
def _no_launch(monkeypatch):
    monkeypatch.setattr(Entry, "launch", lambda *_: pytest.fail("a kernel was launched"))


def half(*shape):
    return torch.zeros(shape, dtype=torch.float16)


def index(*shape):
    return torch.zeros(shape, dtype=torch.int32)


NEW = {"k": half(2, 1, 2, 16), "v": half(2, 1, 2, 16), "cache_seqlens": 3}
VARLEN = {"cu_seqlens_q": index(3), "cu_seqlens_k": index(3), "max_seqlen_q": 4, "max_seqlen_k": 4}
GOOD = {
    "func": {"q": half(2, 5, 4, 16), "k": half(2, 7, 2, 16), "v": half(2, 7, 2, 16)},
    "qkvpacked_func": {"qkv": half(2, 5, 3, 4, 16)},
    "kvpacked_func": {"q": half(2, 5, 4, 16), "kv": half(2, 7, 2, 2, 16)},
    "varlen_func": {"q": half(5, 4, 16), "k": half(7, 2, 16), "v": half(7, 2, 16), **VARLEN},
    "varlen_qkvpacked_func": {"qkv": half(5, 3, 4, 16), "cu_seqlens": index(3), "max_seqlen": 4},
    "with_kvcache": {"q": half(2, 1, 4, 16), "k_cache": half(2, 8, 2, 16), "v_cache": half(2, 8, 2, 16)},
}
BAD = [
    ("func", "q", {"q": half(2, 5, 4, 16).float()}),
    ("func", "q", {"q": half(5, 4, 16)}),
    ("func", "q", {"q": half(2, 5, 4, 264)}),
    ("func", "q", {"q": half(2, 5, 4, 16).to("meta")}),
    ("func", "k", {"k": half(2, 7, 2, 16).bfloat16()}),
    ("func", "k", {"k": half(2, 7, 2, 16).to("meta")}),
    ("func", "k", {"k": half(3, 7, 2, 16)}),
    ("func", "k", {"k": half(2, 7, 3, 16), "v": half(2, 7, 3, 16)}),
    ("func", "v", {"v": half(2, 7, 2, 8)}),
    ("func", "v", {"v": None}),
    ("func", "dropout_p", {"dropout_p": 1.0}),
    ("func", "softmax_scale", {"softmax_scale": float("nan")}),
    ("func", "softcap", {"softcap": "50"}),
    ("func", "window_size", {"window_size": 128}),
    ("func", "window_size", {"window_size": (1.5, 0)}),
    ("func", "alibi_slopes", {"alibi_slopes": half(4)}),
    ("func", "alibi_slopes", {"alibi_slopes": torch.zeros(3, 4)}),
    ("qkvpacked_func", "qkv", {"qkv": half(2, 5, 2, 4, 16)}),
    ("kvpacked_func", "kv", {"kv": half(2, 7, 2, 2, 8)}),
    ("varlen_func", "cu_seqlens_q", {"cu_seqlens_q": index(3).long()}),
    ("varlen_func", "cu_seqlens_k", {"cu_seqlens_k": index(4)}),
    ("varlen_func", "max_seqlen_q", {"max_seqlen_q": -1}),
    ("varlen_func", "max_seqlen_k", {"max_seqlen_k": None}),
    ("varlen_func", "k", {"block_table": index(2, 1)}),
    ("varlen_qkvpacked_func", "cu_seqlens", {"cu_seqlens": index(0)}),
    ("with_kvcache", "v_cache", {"v_cache": half(2, 9, 2, 16)}),
    ("with_kvcache", "k_cache", {"q": half(3, 1, 4, 16)}),
    ("with_kvcache", "k and v", {"k": NEW["k"]}),
    ("with_kvcache", "k", NEW | {"k": half(2, 1, 4, 16)}),
    ("with_kvcache", "cache_seqlens", NEW | {"cache_seqlens": None}),
    ("with_kvcache", "cache_seqlens", NEW | {"cache_seqlens": 8}),
    ("with_kvcache", "cache_seqlens", {"cache_seqlens": index(3)}),
    ("with_kvcache", "cache_leftpad", {"cache_leftpad": index(2).long()}),
    ("with_kvcache", "cache_batch_idx", {"cache_batch_idx": index(2), "block_table": index(2, 1)}),
    ("with_kvcache", "block_table", {"block_table": index(1, 1)}),
    ("with_kvcache", "rotary_cos", {"rotary_cos": half(8, 8), "rotary_sin": half(8, 8)}),
    ("with_kvcache", "rotary_cos", NEW | {"rotary_cos": half(3, 8), "rotary_sin": half(3, 8)}),
    ("with_kvcache", "rotary_cos", NEW | {"rotary_cos": half(8, 16), "rotary_sin": half(8, 16)}),
    ("with_kvcache", "num_splits", NEW | {"num_splits": 129}),
]


@pytest.mark.parametrize(("function", "name", "changes"), BAD, ids=[f"{function}-{name}" for function, name, _ in BAD])
def test_the_error_names_the_argument(device, function, name, changes):
    arguments = {
        key: value.to(device) if isinstance(value, torch.Tensor) and value.is_cpu else value
        for key, value in (GOOD[function] | changes).items()
    }
    with pytest.raises((TypeError, ValueError), match=rf"^{name}\b"):
        getattr(kernels, f"flash_attn_{function}")(**arguments)
