"""The torch operators behind the flash_attn_*func functions, with their gradients and fake implementations."""

from typing import Any

from torch import Tensor

from ._operators import operator
from .attention_launch import PROBABILITIES, Problem, new_results, run_backward, run_forward

# Each operator ends in the leading fields of a Problem, of which this many are tensors.
_TENSORS = 8


@operator("attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    slopes: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    block_table: Tensor | None,
    seed: Tensor | None,
    max_queries: int,
    max_keys: int,
    left: int,
    right: int,
    scale: float,
    softcap: float,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    """The output, and the log-sum-exp of each row."""
    tensors = (q, k, v, slopes, query_starts, key_starts, block_table, seed)
    problem = Problem(*tensors, max_queries, max_keys, left, right, scale, softcap, dropout)
    return run_forward(problem)


@operator("attention_backward")
def _attention_backward(
    dout: Tensor,
    out: Tensor,
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    slopes: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    block_table: Tensor | None,
    seed: Tensor | None,
    max_queries: int,
    max_keys: int,
    left: int,
    right: int,
    scale: float,
    softcap: float,
    dropout: float,
) -> tuple[Tensor, Tensor, Tensor]:
    tensors = (q, k, v, slopes, query_starts, key_starts, block_table, seed)
    problem = Problem(*tensors, max_queries, max_keys, left, right, scale, softcap, dropout)
    return run_backward(problem, dout, out, lse)


@operator("attention_probabilities", no_grad=True)
def attention_probabilities(
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    slopes: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    block_table: Tensor | None,
    seed: Tensor | None,
    max_queries: int,
    max_keys: int,
    left: int,
    right: int,
    scale: float,
    softcap: float,
    dropout: float,
) -> Tensor:
    """(batch, heads, max_queries, max_keys) probabilities before dropout, negative where they were dropped."""
    tensors = (q, k, v, slopes, query_starts, key_starts, block_table, seed)
    problem = Problem(*tensors, max_queries, max_keys, left, right, scale, softcap, dropout)
    probabilities = _new_probabilities(problem)
    if probabilities.numel():
        problem.launch(PROBABILITIES, (probabilities,), lse)
    return probabilities


def _new_probabilities(problem: Problem) -> Tensor:
    return problem.q.new_zeros((problem.batch, problem.q.shape[2], problem.max_queries, problem.max_keys))


def _fake_backward(dout: Tensor, out: Tensor, lse: Tensor, *problem: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in problem[:3])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:_TENSORS])
    ctx.numbers = inputs[_TENSORS:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, dout: Tensor | None, _dlse: Tensor | None) -> tuple[Tensor | None, ...]:
    out, lse, *tensors = ctx.saved_tensors
    inputs = (*tensors, *ctx.numbers)
    if Problem(*inputs).block_table is not None:
        raise NotImplementedError("attention with a block_table has no backward pass")
    gradients = () if dout is None else _attention_backward(dout, out, lse, *inputs)
    return (*gradients, *[None] * (len(inputs) - len(gradients)))


attention.register_fake(lambda q, *_: new_results(q))
_attention_backward.register_fake(_fake_backward)
attention_probabilities.register_fake(lambda _, *rest: _new_probabilities(Problem(*rest)))
attention.register_autograd(_differentiate, _save)
_attention_backward.refuse_gradients("attention")
