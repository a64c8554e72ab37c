"""One step of the selective scan while decoding, against a state that is kept between calls."""

import torch
from torch import Tensor

from ._checks import FLOATS, check_leading, check_optional, check_tensor
from ._library import Entry
from ._operators import mark_written, operator

# Arguments in selective_scan/update.hip.
_RANKS = {"state": 3, "x": 2, "dt": 2, "z": 2, "out": 2, "A": 2, "B": 2, "C": 2, "D": 1, "dt_bias": 1}
_SHAPE = ("batch", "heads", "head_size", "states", "heads_per_group", "row_count")
_SIZES = dict.fromkeys((*_SHAPE, "softplus", "wide_rows", "lane_bits", "blocks"), "i")
_UPDATE = Entry("scan", "selective_state_update", {**_RANKS, "rows": 1}, _SIZES)
_UPDATE_HEADS = Entry(
    "scan", "selective_state_update_heads", {**{name: rank + 1 for name, rank in _RANKS.items()}, "rows": 1}, _SIZES
)


def selective_state_update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    state_batch_indices: Tensor | None = None,
) -> Tensor:
    """Advance `state` in place by one step of selective_scan_fn, and return that step's output. There is no gradient.

    Each tensor may have its own float dtype and any strides. With heads, `dim` stands for `nheads, headdim`.

    Args:
        state: (batch, dim, dstate).
        x: (batch, dim). The result has the same shape and dtype.
        dt: like x.
        A: (dim, dstate).
        B: (batch, dstate), or (batch, groups, dstate) with heads.
        C: like B.
        D: (dim,).
        z: like x.
        dt_bias: (dim,).
        dt_softplus: pass dt + dt_bias through softplus.
        state_batch_indices: (batch,) int32 or int64, rows of a larger state. An index outside it gives zeros and
            no write.
    """
    has_heads = isinstance(state, Tensor) and state.dim() > 3
    check_leading("state", state, ("batch", "nheads", "headdim", "dstate") if has_heads else ("batch", "dim", "dstate"))
    rows, *dim, states = state.shape
    device = state.device
    check_tensor("x", x, (rows if state_batch_indices is None else "batch", *dim), FLOATS, device)
    shape = tuple(x.shape)
    check_tensor("dt", dt, shape, FLOATS, device)
    check_optional("z", z, shape, FLOATS, device)
    check_tensor("A", A, (*dim, states), FLOATS, device)
    check_optional("D", D, shape[1:], FLOATS, device)
    check_optional("dt_bias", dt_bias, shape[1:], FLOATS, device)
    check_optional("state_batch_indices", state_batch_indices, shape[:1], (torch.int32, torch.int64), device)
    grouped = has_heads and isinstance(B, Tensor) and B.dim() != 2
    check_tensor("B", B, (shape[0], "groups", states) if grouped else (shape[0], states), FLOATS, device)
    check_tensor("C", C, tuple(B.shape), FLOATS, device)
    if grouped and (B.shape[1] == 0 or dim[0] % B.shape[1]):
        raise ValueError(f"B has {B.shape[1]} groups, which must divide the {dim[0]} heads")
    if has_heads and not grouped:
        B, C = B.unsqueeze(1), C.unsqueeze(1)
    return _update(state, x, dt, A, B, C, D, z, dt_bias, bool(dt_softplus), state_batch_indices)


@operator("selective_state_update", mutates=["state"], no_grad=True)
def _update(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    dt_bias: Tensor | None,
    softplus: bool,
    rows: Tensor | None,
) -> Tensor:
    out = torch.empty_like(x)
    entry, heads, groups = (_UPDATE, 1, 1) if x.dim() == 2 else (_UPDATE_HEADS, x.shape[1], B.shape[1])
    sizes = (x.shape[0], heads, x.shape[-1], state.shape[-1], heads // groups, state.shape[0])
    wide_rows = rows is not None and rows.dtype == torch.int64
    entry((state, x, dt, z, out, A, B, C, D, dt_bias, rows), *sizes, softplus, wide_rows, 0, 0)
    mark_written((state,))
    return out


_update.register_fake(lambda state, x, *_: torch.empty_like(x))
