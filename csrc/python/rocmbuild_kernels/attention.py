"""Fused attention for training and prefill, under the names and signatures that flash-attn has.

Each function returns the output, or with `return_attn_probs` (output, log-sum-exp, probabilities). The backward pass is
always deterministic, so `deterministic` changes nothing. docs/kernels-attention.md describes every option.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._checks import HALVES, check_leading, check_tensor, integer, number
from .attention_checks import INDEX, autocast, check_block_table, check_keys, checked_scoring, checked_slopes
from .attention_ops import attention, attention_probabilities

Result = Tensor | tuple[Tensor, Tensor, Tensor]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """Attention of q (batch, queries, heads, size) over k and v (batch, keys, key heads, size)."""
    options = _Options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    return _dense(q, k, v, options)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """Self-attention of qkv (batch, length, 3, heads, size)."""
    options = _Options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    q, k, v = _unpacked("qkv", qkv, ("batch", "length", "3", "heads", "head size"))
    return _dense(q, k, v, options)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """Attention of q (batch, queries, heads, size) over kv (batch, keys, 2, key heads, size)."""
    options = _Options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    k, v = _unpacked("kv", kv, ("batch", "keys", "2", "key heads", "head size"))
    return _dense(q, k, v, options, names=("kv[:, :, 0]", "kv[:, :, 1]"))


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Result:
    """Attention within each of the sequences that lie end to end in q (tokens, heads, size), k and v.

    Sequence i runs from cu_seqlens[i] to cu_seqlens[i + 1]. With block_table (batch, pages), k and v are pages of a
    cache, (pages, page size, key heads, size), and there is no backward pass.
    """
    options = _Options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    queries, keys = _sequences("_q", cu_seqlens_q, max_seqlen_q), _sequences("_k", cu_seqlens_k, max_seqlen_k)
    return _varlen(q, k, v, queries, keys, options, block_table)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """Self-attention within each of the sequences that lie end to end in qkv (tokens, 3, heads, size)."""
    options = _Options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    q, k, v = _unpacked("qkv", qkv, ("tokens", "3", "heads", "head size"))
    sequences = _sequences("", cu_seqlens, max_seqlen)
    return _varlen(q, k, v, sequences, sequences, options)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """flash_attn_varlen_func with keys and values in one tensor, kv (tokens, 2, key heads, size)."""
    options = _Options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, return_attn_probs)
    k, v = _unpacked("kv", kv, ("tokens", "2", "key heads", "head size"))
    queries, keys = _sequences("_q", cu_seqlens_q, max_seqlen_q), _sequences("_k", cu_seqlens_k, max_seqlen_k)
    return _varlen(q, k, v, queries, keys, options, names=("kv[:, 0]", "kv[:, 1]"))


class _Options(NamedTuple):
    dropout: float
    scale: float | None
    causal: bool
    window: Sequence[int]
    softcap: float
    slopes: Tensor | None
    return_probabilities: bool


class _Sequences(NamedTuple):
    """Where the queries or the keys of each sequence are. A dense batch has no starts."""

    longest: int
    starts: Tensor | None = None
    name: str = ""


def _sequences(suffix: str, starts: Tensor, longest: int) -> _Sequences:
    check_leading(f"cu_seqlens{suffix}", starts, ("batch + 1",), INDEX)
    if starts.shape[0] == 0:
        raise ValueError(f"cu_seqlens{suffix} must have batch + 1 entries, starting with 0, but is empty")
    longest = integer(f"max_seqlen{suffix}", longest)
    if longest < 0:
        raise ValueError(f"max_seqlen{suffix} must not be negative, but is {longest}")
    return _Sequences(longest, starts, f"cu_seqlens{suffix}")


def _unpacked(name: str, packed: Tensor, axes: tuple[str, ...]) -> tuple[Tensor, ...]:
    packed = autocast(packed)
    check_leading(name, packed, axes, HALVES)
    if packed.shape[-3] != int(axes[-3]):
        raise ValueError(f"{name} must have shape ({', '.join(axes)}), but has {tuple(packed.shape)}")
    return packed.unbind(-3)


def _dense(q: Tensor, k: Tensor, v: Tensor, options: _Options, names: tuple[str, str] = ("k", "v")) -> Result:
    q, k, v = autocast(q), autocast(k), autocast(v)
    check_leading("q", q, ("batch", "queries", "heads", "head size"), HALVES)
    check_keys(q, names, k, v, (q.shape[0], "keys"))
    out, lse, probabilities = _attend(q, k, v, _Sequences(q.shape[1]), _Sequences(k.shape[1]), options)
    return out if probabilities is None else (out, lse, probabilities)


def _varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    queries: _Sequences,
    keys: _Sequences,
    options: _Options,
    block_table: Tensor | None = None,
    names: tuple[str, str] = ("k", "v"),
) -> Result:
    q, k, v = autocast(q), autocast(k), autocast(v)
    check_leading("q", q, ("tokens", "heads", "head size"), HALVES)
    check_keys(q, names, k, v, ("tokens",) if block_table is None else ("pages", "page size"))
    assert queries.starts is not None and keys.starts is not None
    check_tensor(queries.name, queries.starts, ("batch + 1",), INDEX, q.device)
    check_tensor(keys.name, keys.starts, tuple(queries.starts.shape), INDEX, q.device)
    if block_table is None:
        k, v = k.unsqueeze(0), v.unsqueeze(0)
    else:
        check_block_table(block_table, queries.starts.shape[0] - 1, k)
    out, lse, probabilities = _attend(q.unsqueeze(0), k, v, queries, keys, options, block_table)
    return out.squeeze(0) if probabilities is None else (out.squeeze(0), lse.squeeze(0), probabilities)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    queries: _Sequences,
    keys: _Sequences,
    options: _Options,
    block_table: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    dropout = number("dropout_p", options.dropout)
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout_p must be at least 0 and below 1, but is {dropout}")
    q, scoring = checked_scoring(q, options.scale, options.causal, options.window, options.softcap)
    slopes = checked_slopes(options.slopes, q.shape[0] if queries.starts is None else queries.starts.shape[0] - 1, q)
    # The seed stays on the device, so that each replay of a captured graph draws a new one.
    seed = torch.randint(1 << 62, (1,), device=q.device) if dropout else None
    tensors = (q, k, v, slopes, queries.starts, keys.starts, block_table, seed)
    problem = (*tensors, queries.longest, keys.longest, *scoring, dropout)
    out, lse = attention(*problem)
    if not options.return_probabilities:
        return out, lse, None
    return out, lse, attention_probabilities(lse, *problem) if dropout else q.new_empty(0)
