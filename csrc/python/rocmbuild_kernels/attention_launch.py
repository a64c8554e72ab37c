"""Launches of the attention kernels: their argument structs, the layouts they need, and how work is split."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ._library import EMULATED, Entry

# Positions stay below this, so that adding a window to one cannot overflow 32 bits.
MAX_POSITIONS = 1 << 30
# A step of 64 rows must span less than 4 GiB.
MAX_ROW_STRIDE = 1 << 25
MAX_SPLITS = 128

_DECODE_ROWS = 16  # Up to this many rows for each key head take the decode kernel.
_SPLIT_COST = 256  # What a block's start and end cost, in keys.

_VIEWS = {"q": 4, "k": 4, "v": 4, "lse": 3, "slopes": 2, "block_table": 2} | dict.fromkeys(
    ["query_starts", "key_starts", "cache_lengths", "cache_rows", "cache_padding", "seed"], 0
)
_SIZES = ["batch", "heads", "key_heads", "head_size", "max_queries", "max_keys", "query_capacity", "key_capacity"]
_SCALARS = dict.fromkeys([*_SIZES, "key_batch", "page_size", "appended", "left", "right"], "i") | dict.fromkeys(
    ["scale", "softcap", "dropout"], "f"
)


def _entry(name: str, views: dict[str, int], integers: list[str]) -> Entry:
    """An entry whose struct is its own tensors, a Problem, then its own integers."""
    return Entry("attention", f"attention_{name}", views | _VIEWS, _SCALARS | dict.fromkeys(integers, "i"))


_GRADIENTS = {"out": 4, "dout": 4, "dq": 4, "dk": 4, "dv": 4, "minus_delta": 0}
_FORWARD = _entry("forward", {"out": 4, "split_out": 5, "split_lse": 4}, ["splits"])
_QUERY_GRADIENTS = _entry("query_gradients", _GRADIENTS, ["gradient_heads"])
_KEY_GRADIENTS = _entry("key_gradients", _GRADIENTS, ["gradient_heads"])
PROBABILITIES = _entry("probabilities", {"probabilities": 4}, [])
APPEND = _entry(
    "append",
    {"new_k": 4, "new_v": 4, "rotated_q": 4, "cos": 2, "sin": 2},
    ["rotary_size", "rotary_positions", "interleaved", "queries_advance"],
)


class Problem(NamedTuple):
    """Problem in attention/problem.h. Tensors have four axes: packed sequences come as a batch of one."""

    q: Tensor
    k: Tensor
    v: Tensor
    slopes: Tensor | None
    query_starts: Tensor | None
    key_starts: Tensor | None
    block_table: Tensor | None
    seed: Tensor | None
    max_queries: int
    max_keys: int
    left: int = -1
    right: int = -1
    scale: float = 1.0
    softcap: float = 0.0
    dropout: float = 0.0
    cache_lengths: Tensor | None = None
    cache_rows: Tensor | None = None
    cache_padding: Tensor | None = None
    appended: int = 0

    @property
    def batch(self) -> int:
        return self.q.shape[0] if self.query_starts is None else self.query_starts.shape[0] - 1

    def launch(self, entry: Entry, tensors: tuple[Tensor | None, ...], lse: Tensor | None, *integers: int) -> None:
        _, query_capacity, heads, head_size = self.q.shape
        key_batch, page_size, key_heads, _ = self.k.shape
        key_capacity = page_size if self.block_table is None else page_size * self.block_table.shape[1]
        key_capacity = key_capacity if key_batch else 0
        indices = (self.query_starts, self.key_starts, self.cache_lengths, self.cache_rows, self.cache_padding)
        entry(
            (*tensors, self.q, self.k, self.v, lse, self.slopes, self.block_table, *map(_dense, indices), self.seed),
            *(self.batch, heads, key_heads, head_size),
            *(min(self.max_queries, query_capacity), min(self.max_keys, key_capacity), query_capacity, key_capacity),
            *(key_batch, page_size, self.appended, self._side(self.left), self._side(self.right)),
            *(self.scale, self.softcap, self.dropout),
            *integers,
        )

    def _side(self, side: int) -> int:
        """As upstream has it, a side of the window that is as long as the keys is open."""
        return side if 0 <= side < min(self.max_keys, MAX_POSITIONS) else MAX_POSITIONS


def new_results(q: Tensor) -> tuple[Tensor, Tensor]:
    """Room for the output and the log-sum-exp."""
    batch, queries, heads, _ = q.shape
    return q.new_empty(q.shape), q.new_empty((batch, heads, queries), dtype=torch.float32)


def run_forward(problem: Problem, splits: int = 0) -> tuple[Tensor, Tensor]:
    """The output and the log-sum-exp. With `splits` at 0, the number of splits of the keys is chosen here."""
    head_size = problem.q.shape[3]
    if not problem.q.numel():
        return new_results(problem.q)
    problem = _with_aligned_inputs(problem)
    out, lse = new_results(problem.q)
    splits = splits or _choose_splits(problem)
    split_out = split_lse = None
    if splits > 1:
        split_lse = lse.new_empty((splits, *out.shape[:3]))
        split_out = lse.new_empty((*split_lse.shape, _ceil_div(head_size, 32) * 32))
    problem.launch(_FORWARD, (out, split_out, split_lse), lse, splits)
    return _cropped(out, head_size), lse


def run_backward(problem: Problem, dout: Tensor, out: Tensor, lse: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of q, k and v."""
    q, k, v = problem[:3]
    head_size = q.shape[3]
    if not q.numel() or not k.numel():
        return q.new_zeros(q.shape), k.new_zeros(k.shape), v.new_zeros(v.shape)
    problem = _with_aligned_inputs(problem)
    q, k, v = problem[:3]
    lse = lse.contiguous()
    gradient_heads = _choose_gradient_heads(problem)
    dq = q.new_empty(q.shape)
    dk, dv = (k.new_empty((*k.shape[:2], gradient_heads, k.shape[3])) for _ in range(2))
    tensors = (_aligned(out), _aligned(dout), dq, dk, dv, lse.new_empty(lse.shape))
    problem.launch(_QUERY_GRADIENTS, tensors, lse, gradient_heads)
    problem.launch(_KEY_GRADIENTS, tensors, lse, gradient_heads)
    if gradient_heads != k.shape[2]:
        dk, dv = (
            torch.sum(torch.unflatten(part, 2, (k.shape[2], -1)), 3, out=k.new_empty(k.shape)) for part in (dk, dv)
        )
    return _cropped(dq, head_size), _cropped(dk, head_size), _cropped(dv, head_size)


def _choose_splits(problem: Problem) -> int:
    """Split the keys when a few queries would leave much of the GPU idle."""
    key_heads = problem.k.shape[2]
    rows = problem.max_queries * problem.q.shape[2] // key_heads
    blocks = problem.batch * key_heads * _ceil_div(rows, 128)
    slots = _block_slots(problem.q.get_device(), rows <= _DECODE_ROWS)
    if rows > 512 or not 0 < blocks < 2 * slots:
        return 1
    keys = problem.max_keys if problem.left < 0 else min(problem.max_keys, problem.left + problem.max_queries)
    return _cheapest_splits(blocks, slots, _ceil_div(keys, _SPLIT_COST))


@lru_cache(maxsize=4096)
def _cheapest_splits(blocks: int, slots: int, work: int) -> int:
    """Blocks run in rounds of `slots`. Each takes its share of the work, and one unit to start and end."""
    return min(
        range(1, min(max(work, 1), MAX_SPLITS) + 1),
        key=lambda splits: _ceil_div(blocks * splits, slots) * (work / splits + 1),
    )


def _choose_gradient_heads(problem: Problem) -> int:
    """A block adds up all the query heads of its keys, unless that leaves too few blocks to fill the GPU."""
    heads, key_heads = problem.q.shape[2], problem.k.shape[2]
    blocks = key_heads * problem.k.shape[0] * _ceil_div(problem.k.shape[1], 64)
    return key_heads if blocks >= 2 * _block_slots(problem.q.get_device()) else heads


@lru_cache
def _block_slots(device: int, decoding: bool = False) -> int:
    """About how many blocks run at once. The emulator stands for a tiny GPU, so that small tests take every path."""
    if EMULATED:
        return 2
    properties = torch.cuda.get_device_properties(device)
    # A decode block is one wave. RDNA's are half as wide, and what HIP counts there is a pair of CUs.
    is_rdna = torch.version.hip is not None and properties.gcnArchName.startswith("gfx1")
    return int(properties.multi_processor_count) * ((8 if is_rdna else 4) if decoding else 2)


def _with_aligned_inputs(problem: Problem) -> Problem:
    return Problem(_aligned(problem.q), _aligned(problem.k), _aligned(problem.v), *problem[3:])


def _aligned(tensor: Tensor) -> Tensor:
    """The tensor if its rows are whole, aligned runs of 16 bytes, and otherwise such a copy, padded with zeros."""
    batch, position, head, column = tensor.stride()
    size = tensor.shape[3]
    if column == 1 and position < MAX_ROW_STRIDE and not (size | batch | position | head | tensor.data_ptr() // 2) % 8:
        return tensor
    copy = tensor.new_zeros((*tensor.shape[:3], _ceil_div(size, 8) * 8))
    copy[..., :size] = tensor
    return copy


def _cropped(tensor: Tensor, head_size: int) -> Tensor:
    if tensor.shape[3] == head_size:
        return tensor
    return tensor[..., :head_size].clone(memory_format=torch.contiguous_format)


def _dense(indices: Tensor | None) -> Tensor | None:
    return None if indices is None else indices.contiguous()


def _ceil_div(count: int, size: int) -> int:
    return -(-count // size)
