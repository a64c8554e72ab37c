"""What transformers needs beyond the import aliases: an attention function, and a second look at loaded models."""

import inspect
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, integrations
from transformers.masking_utils import flash_attention_mask

from .._operators import needs_gradients
from ..attention import flash_attn_func, flash_attn_varlen_func
from ..attention_decode import flash_attn_with_kvcache
from .padding import locate_tokens, pad_input

# transformers would take a name with "flash" in it for a kernel to download.
ATTENTION_NAME = "rocmbuild"

# Reading a mask waits for the GPU. key_mask makes a new mask for each pass through a model, and under this attribute
# the first layer leaves what it read for the others.
_READINGS = "_rocmbuild_readings"

_T = TypeVar("_T")

# The globals through which modeling files call a kernel, each with upstream's function and package.
_MODEL_GLOBALS = {
    "causal_conv1d_fn": ("causal_conv1d_fn", "causal_conv1d"),
    "causal_conv1d_update": ("causal_conv1d_update", "causal_conv1d"),
    "mamba_inner_fn": ("mamba_inner_fn", "mamba_ssm"),
    "mamba_selective_scan": ("selective_scan_fn", "mamba_ssm"),
    "mamba_selective_state_update": ("selective_state_update", "mamba_ssm"),
    "mamba2_selective_state_update": ("selective_state_update", "mamba_ssm"),
}


def rebind_imported_models(packages: Collection[str]) -> None:
    """A modeling file looks for its kernels once, as it is imported. Repeat that for those imported before now."""
    resolve = getattr(integrations, "use_kernel_func_from_hub_with_fallback", None)
    if resolve is None:
        return
    for module_name, module in list(sys.modules.items()):
        if not (module_name.startswith("transformers.models.") and ".modeling_" in module_name):
            continue
        for name, (function, package) in _MODEL_GLOBALS.items():
            if package in packages and callable(current := vars(module).get(name)):
                setattr(module, name, resolve(function, package)(inspect.unwrap(current)))


def register_attention() -> None:
    AttentionInterface.register(ATTENTION_NAME, attention_forward)
    # Without a mask function of the same name, padding would be attended to.
    AttentionMaskInterface.register(ATTENTION_NAME, key_mask)


def key_mask(attention_mask: Tensor | None = None, **arguments: Any) -> Tensor | None:
    """Which keys count, as (batch, keys), or None for all of them. Keys beyond its width do not count."""
    first = int(arguments.get("kv_offset", 0))
    end = first + arguments["kv_length"]
    # transformers takes the end of a mask for the newest key, but one made for a static cache may go on beyond it.
    may_go_on = attention_mask is None or attention_mask.shape[1] >= end
    filled = _filled_slots(**arguments) if may_go_on else None
    if attention_mask is not None:
        mask = flash_attention_mask(attention_mask=attention_mask[:, : first + filled if filled else end], **arguments)
    elif filled:
        mask = torch.ones(arguments["batch_size"], filled, dtype=torch.bool, device=arguments.get("device"))
    else:
        mask = None
    if mask is not None and not torch.compiler.is_compiling():
        setattr(mask, _READINGS, {})
    return cast(Tensor | None, mask)


def _filled_slots(
    q_length: int,
    kv_length: int,
    mask_function: Callable[..., Tensor],
    q_offset: int = 0,
    kv_offset: int = 0,
    **rest: Any,
) -> int | None:
    """How much of a static cache is in use, if it has empty slots. Only a causal model has keys that lie ahead."""
    last_query, last_key = int(q_offset) + q_length - 1, int(kv_offset) + kv_length - 1
    if last_key <= last_query or mask_function(*torch.tensor([0, 0, last_query, last_key], device=rest.get("device"))):
        return None
    return last_query + 1 - int(kv_offset)


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    is_causal: bool | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Attend with (batch, heads, seqlen, head_dim) inputs, and return (batch, seqlen, heads, head_dim)."""
    _refuse_unsupported(attention_mask, kwargs)
    # Float32 norms and rotary tables widen the queries and keys of a half-precision model, but not its values.
    device_type = query.device.type
    dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else value.dtype
    q, k, v = (tensor.transpose(1, 2).to(dtype) for tensor in (query, key, value))
    if v.shape[3] < q.shape[3]:
        v = F.pad(v, (0, q.shape[3] - v.shape[3]))
    reach = -1 if sliding_window is None else sliding_window - 1
    options = {
        "dropout_p": dropout,
        "softmax_scale": scaling,
        "causal": getattr(module, "is_causal", True) if is_causal is None else is_causal,
        "window_size": (reach, reach),
        "softcap": softcap or 0.0,
    }
    if attention_mask is not None:
        out = _attend_padded(q, k, v, attention_mask, options)
    elif packing := _packing(q, k, kwargs):
        out = _attend_packed(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), *packing, **options).view_as(q)
    else:
        out = _attend(q, k, v, **options)
    return out if out.shape[3] == value.shape[3] else out[..., : value.shape[3]], None


# Their result is one tensor unless probabilities are asked for.
_attend: Any = flash_attn_func
_attend_packed: Any = flash_attn_varlen_func


def _refuse_unsupported(attention_mask: Tensor | None, kwargs: dict[str, Any]) -> None:
    fix = 'load this model with attn_implementation="sdpa" or "eager"'
    if attention_mask is not None and attention_mask.dim() != 2:
        raise ValueError(f"attention_mask must be (batch, seqlen), but has shape {tuple(attention_mask.shape)}: {fix}")
    for name in ("s_aux", "learnable_sink", "position_bias"):
        if kwargs.get(name) is not None:
            raise NotImplementedError(f"rocmbuild's attention has no {name}: {fix}")


class _Tokens(NamedTuple):
    """The tokens that a (batch, seqlen) mask keeps."""

    indices: Tensor
    places: tuple[Tensor, Tensor]  # The same as rows and columns.
    cu_seqlens: Tensor

    @classmethod
    def of(cls, mask: Tensor) -> "_Tokens":
        indices, cu_seqlens = locate_tokens(mask)
        return cls(indices, (indices // mask.shape[1], indices % mask.shape[1]), cu_seqlens)


def _attend_padded(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, options: dict[str, Any]) -> Tensor:
    batch, length = q.shape[:2]
    filled = mask.shape[1]  # A static cache is longer than what it holds so far.
    is_step = length == 1 and not options["dropout_p"] and not needs_gradients((q, k, v))
    if is_step and (padding := _once(_left_padding, mask)) is not None:
        scoring = {name: value for name, value in options.items() if name != "dropout_p"}
        return cast(Tensor, flash_attn_with_kvcache(q, k, v, cache_seqlens=filled, cache_leftpad=padding, **scoring))

    # Where position matters the queries are the last keys. Otherwise they may come from another sequence.
    by_position = bool(options["causal"]) or options["window_size"] != (-1, -1)
    queries, keys = _once(_queries_and_keys, mask, length, by_position)
    packed = q[queries.places], k[keys.places], v[keys.places]
    out = _attend_packed(*packed, queries.cu_seqlens, keys.cu_seqlens, length, filled, **options)
    return pad_input(out, queries.indices, batch, length)


def _once(read: Callable[..., _T], mask: Tensor, *arguments: int) -> _T:
    """read(mask, *arguments), or what it gave an earlier layer."""
    readings: dict[object, _T] = {} if torch.compiler.is_compiling() else getattr(mask, _READINGS, {})
    if (read, arguments) not in readings:
        readings[read, arguments] = read(mask.bool(), *arguments)
    return readings[read, arguments]


def _left_padding(mask: Tensor) -> Tensor | None:
    """How many keys each row skips, if they all come first. A decode step then reads the cache where it lies."""
    return (~mask).sum(1, dtype=torch.int32) if (mask[:, :-1] <= mask[:, 1:]).all() else None


def _queries_and_keys(mask: Tensor, length: int, by_position: bool) -> tuple[_Tokens, _Tokens]:
    return _Tokens.of(mask[:, -length:] if by_position else mask.new_ones(len(mask), length)), _Tokens.of(mask)


def _packing(q: Tensor, k: Tensor, kwargs: dict[str, Any]) -> tuple[Tensor, Tensor, int, int] | None:
    """cu_seqlens and longest lengths, where a row holds several sequences: as given, or from position_ids."""
    if kwargs.get("cu_seq_lens_q") is not None:
        longest_q, longest_k = kwargs.get("max_length_q") or q.shape[1], kwargs.get("max_length_k") or k.shape[1]
        return kwargs["cu_seq_lens_q"].int(), kwargs["cu_seq_lens_k"].int(), int(longest_q), int(longest_k)
    positions = kwargs.get("position_ids")
    batch, length = q.shape[:2]
    if positions is None or positions.shape != (batch, length) or length != k.shape[1]:
        return None
    # As on transformers' FlashAttention path, a sequence starts at the lowest position. A gap starts none.
    restarts = positions[:, 1:] == positions.amin(1, keepdim=True)
    starts = F.pad(restarts, (1, 0), value=True).flatten().nonzero().flatten()
    if len(starts) == batch:
        return None
    cu_seqlens = F.pad(starts.int(), (0, 1), value=batch * length)
    longest = int(cu_seqlens.diff().max())
    return cu_seqlens, cu_seqlens, longest, longest
