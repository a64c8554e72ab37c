"""Attention over a key and value cache, for decoding. It has no backward pass."""

from collections.abc import Sequence

from torch import Tensor

from ._checks import FLOATS, HALVES, check_leading, check_optional, check_tensor, integer
from ._operators import mark_written, operator
from .attention_checks import INDEX, autocast, check_block_table, check_keys, checked_scoring, checked_slopes
from .attention_launch import APPEND, MAX_SPLITS, Problem, new_results, run_forward


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention of q (batch, queries, heads, size) over the first cache_seqlens positions of the caches.

    The caches are (rows, positions, key heads, size), or with block_table (pages, page size, key heads, size). New k
    and v are first written into them from position cache_seqlens on, and are attended to as well. The caller advances
    cache_seqlens.
    """
    q = autocast(q, getattr(k_cache, "dtype", None))
    check_leading("q", q, ("batch", "queries", "heads", "head size"), HALVES)
    batch = q.shape[0]
    capacity = _check_caches(q, k_cache, v_cache, cache_batch_idx, block_table)
    check_optional("cache_leftpad", cache_leftpad, (batch,), INDEX, q.device)
    slopes = checked_slopes(alibi_slopes, batch, q)
    q, scoring = checked_scoring(q, softmax_scale, causal, window_size, softcap)
    splits = integer("num_splits", num_splits)
    if not 0 <= splits <= MAX_SPLITS:
        raise ValueError(f"num_splits must be from 1 to {MAX_SPLITS}, or 0 to have it chosen, but is {splits}")
    new = _checked_new_keys(q, k_cache, k, v, cache_seqlens)
    appended = new[0].shape[1] if new is not None else 0
    lengths, max_keys = _checked_lengths(q, cache_seqlens, appended, capacity)
    _check_rotary(q, rotary_cos, rotary_sin, max_keys, has_new_keys=new is not None)

    cache = (block_table, lengths, cache_batch_idx, max_keys)
    if new is not None:
        advance = scoring.left >= 0 or scoring.right >= 0
        k, v = new
        rotated = _append(q, k_cache, v_cache, k, v, rotary_cos, rotary_sin, *cache, bool(rotary_interleaved), advance)
        q = q if rotary_cos is None else rotated
    out, lse = _decode(q, k_cache, v_cache, slopes, cache_leftpad, *cache, appended, *scoring, splits)
    return (out, lse) if return_softmax_lse else out


def _check_caches(q: Tensor, k_cache: Tensor, v_cache: Tensor, rows: Tensor | None, block_table: Tensor | None) -> int:
    """Returns how many positions a sequence has room for."""
    batch = q.shape[0]
    leading = ("rows", "positions") if block_table is None else ("pages", "page size")
    check_keys(q, ("k_cache", "v_cache"), k_cache, v_cache, leading)
    check_optional("cache_batch_idx", rows, (batch,), INDEX, q.device)
    if block_table is not None:
        if rows is not None:
            raise ValueError("cache_batch_idx cannot go with block_table: pass block_table[cache_batch_idx] instead")
        check_block_table(block_table, batch, k_cache)
        return block_table.shape[1] * k_cache.shape[1]
    if rows is None and k_cache.shape[0] < batch:
        raise ValueError(f"k_cache must have a row for each of the {batch} sequences of q, but has {k_cache.shape[0]}")
    return k_cache.shape[1]


def _checked_new_keys(
    q: Tensor, k_cache: Tensor, k: Tensor | None, v: Tensor | None, cache_seqlens: int | Tensor | None
) -> tuple[Tensor, Tensor] | None:
    if k is None and v is None:
        return None
    if k is None or v is None:
        raise ValueError("k and v must be given together")
    if cache_seqlens is None:
        raise ValueError("cache_seqlens must say where in the cache the new k and v go")
    k, v = autocast(k, q.dtype), autocast(v, q.dtype)
    check_tensor("k", k, (q.shape[0], "new keys", *k_cache.shape[2:]), (q.dtype,), q.device)
    check_tensor("v", v, tuple(k.shape), (q.dtype,), q.device)
    return k, v


def _checked_lengths(
    q: Tensor, cache_seqlens: int | Tensor | None, appended: int, capacity: int
) -> tuple[Tensor | None, int]:
    """Each sequence's length if they may differ, and the most keys that one can have after the new ones are in."""
    if cache_seqlens is None:
        return None, capacity
    if isinstance(cache_seqlens, Tensor):
        check_tensor("cache_seqlens", cache_seqlens, (q.shape[0],), INDEX, q.device)
        if appended > capacity:
            raise ValueError(f"k has {appended} new keys, but the cache has room for {capacity}")
        return cache_seqlens, capacity
    length = integer("cache_seqlens", cache_seqlens)
    if not 0 <= length <= capacity - appended:
        raise ValueError(f"cache_seqlens is {length}, with {appended} new keys, but the cache has room for {capacity}")
    return None, length + appended


def _check_rotary(q: Tensor, cos: Tensor | None, sin: Tensor | None, max_keys: int, has_new_keys: bool) -> None:
    if cos is None and sin is None:
        return
    if cos is None or sin is None:
        raise ValueError("rotary_cos and rotary_sin must be given together")
    if not has_new_keys:
        raise ValueError("rotary_cos and rotary_sin need new k and v to rotate")
    check_tensor("rotary_cos", cos, ("positions", "rotary size / 2"), FLOATS, q.device)
    check_tensor("rotary_sin", sin, tuple(cos.shape), FLOATS, q.device)
    if cos.shape[0] < max(max_keys, 1) or 2 * cos.shape[1] > q.shape[3]:
        raise ValueError(
            f"rotary_cos must have at least {max(max_keys, 1)} positions and at most {q.shape[3] // 2} columns, "
            f"but has shape {tuple(cos.shape)}"
        )


@operator("attention_append", mutates=["k_cache", "v_cache"], no_grad=True)
def _append(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor,
    v: Tensor,
    cos: Tensor | None,
    sin: Tensor | None,
    block_table: Tensor | None,
    lengths: Tensor | None,
    rows: Tensor | None,
    max_keys: int,
    interleaved: bool,
    queries_advance: bool,
) -> Tensor:
    """Writes k and v into the caches. Returns q rotated, or without cos an empty tensor."""
    rotated = _new_rotated(q, k_cache, v_cache, k, v, cos)
    tensors = (q, k_cache, v_cache, None, None, None, block_table, None)
    problem = Problem(*tensors, q.shape[1], max_keys, cache_lengths=lengths, cache_rows=rows, appended=k.shape[1])
    positions, pairs = (0, 0) if cos is None else cos.shape
    problem.launch(APPEND, (k, v, rotated, cos, sin), None, 2 * pairs, positions, interleaved, queries_advance)
    mark_written((k_cache, v_cache))
    return rotated


def _new_rotated(
    q: Tensor, _k_cache: Tensor, _v_cache: Tensor, _k: Tensor, _v: Tensor, cos: Tensor | None, *_: object
) -> Tensor:
    return q.new_empty((0, 0, 0, 0) if cos is None else q.shape)


@operator("attention_decode", no_grad=True)
def _decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    slopes: Tensor | None,
    padding: Tensor | None,
    block_table: Tensor | None,
    lengths: Tensor | None,
    rows: Tensor | None,
    max_keys: int,
    appended: int,
    left: int,
    right: int,
    scale: float,
    softcap: float,
    splits: int,
) -> tuple[Tensor, Tensor]:
    tensors = (q, k_cache, v_cache, slopes, None, None, block_table, None)
    problem = Problem(
        *tensors, q.shape[1], max_keys, left, right, scale, softcap, 0.0, lengths, rows, padding, appended
    )
    return run_forward(problem, splits)


_append.register_fake(_new_rotated)
_decode.register_fake(lambda q, *_: new_results(q))
