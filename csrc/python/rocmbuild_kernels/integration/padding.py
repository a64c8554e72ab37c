"""`flash_attn.bert_padding`: between padded batches and the packed tokens that variable-length attention takes."""

import torch
import torch.nn.functional as F
from torch import Tensor


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    return input.index_select(0, indices)


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Pack the (batch, seqlen, ...) tokens that either mask keeps.

    Returns the tokens, their indices in the flattened batch, cu_seqlens, the longest sequence's length, and each
    sequence's length by attention_mask alone.
    """
    kept = attention_mask.bool() if unused_mask is None else attention_mask.bool() | unused_mask.bool()
    indices, cu_seqlens = locate_tokens(kept)
    tokens = index_first_axis(hidden_states.flatten(0, 1), indices)
    return tokens, indices, cu_seqlens, int(cu_seqlens.diff().max()), attention_mask.sum(1, dtype=torch.int32)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undo unpad_input, with zeros for the padding."""
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    return padded.index_copy_(0, indices, hidden_states).view(batch, seqlen, *padded.shape[1:])


def locate_tokens(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The flat indices of a (batch, seqlen) mask's tokens, and their cu_seqlens."""
    return mask.flatten().nonzero().flatten(), F.pad(mask.sum(1).cumsum(0, dtype=torch.int32), (1, 0))
