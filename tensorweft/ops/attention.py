"""Attention, in memory that grows linearly with the sequence."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.engine.shapes import Shape, broadcast_shapes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import Attention, StopGradient
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import backend_of, cast, common_operands, convert_to_tensor
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import exp, minimum, where
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import reshaped
from tensorweft.ops.random.samplers import uniform

__all__ = ["scaled_dot_product_attention"]

_SCORES_AT_ONCE = 2**22
_FEWEST_QUERIES = 32


@op
def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    key_lengths: TensorLike | None = None,
) -> Tensor:
    """``softmax(scale * query @ key.mT + attn_mask) @ value``, without ever holding all the scores.

    `query` is (..., heads, L, D), `key` (..., heads, S, D) and `value` (..., heads, S, E). With `enable_gqa`, groups of
    query heads share a head of the others. `scale` defaults to ``D ** -0.5``.

    Three things hide keys, and they combine. `attn_mask` (..., L, S) is added to the scores, or if boolean says which
    count. `is_causal` hides those after a query's own position. `key_lengths` (..., L) says how many each query sees;
    the GPU skips the rest, so a cache of fixed size costs only what is filled. A query that sees nothing gives zeros.
    A float32 query reads a 16-bit cache in place. Dropout holds all the scores.

    >>> x = tw.array([[0.0], [0.0], [0.0]])
    >>> tw.nn.scaled_dot_product_attention(x, x, [[2.0], [4.0], [6.0]], is_causal=True).tolist()
    [[2.0], [3.0], [4.0]]
    """
    backend = backend_of([query, key, value, attn_mask, key_lengths])
    query = query if isinstance(query, Tensor) else convert_to_tensor(query, "query", backend=backend)
    operands = _operands(query, key, value)
    check.kind(operands["query"].dtype, "biuf", "real", "query, key and value")
    check.rank(at_least=3 if enable_gqa else 2, at_most=check.MAX_RANK - 1, **operands)
    q, k, v = (cast(x, inexact(x.dtype)) for x in operands.values())
    batch, groups = _batch_and_groups(q.shape, k.shape, v.shape, enable_gqa)
    rows = (*batch, q.shape[-2])
    mask = lengths = None
    if attn_mask is not None:
        mask = convert_to_tensor(attn_mask, "attn_mask", backend=q._value.backend)
        check.kind(mask.dtype, "bf", "boolean or floating", "attn_mask")
        check.broadcasts_to(mask.shape, (*rows, k.shape[-2]), "attn_mask")
        if mask.dtype.kind == "f" and mask.dtype is not q.dtype:
            mask = cast(mask, working_dtype(q.dtype))
    if key_lengths is not None:
        lengths = convert_to_tensor(key_lengths, "key_lengths", backend=q._value.backend)
        check.integer(key_lengths=lengths)
        check.broadcasts_to(lengths.shape, rows, "key_lengths")
        lengths = cast(lengths, dtypes.int32)[..., None]
    if is_causal:
        causal = arange(1, rows[-1] + 1, dtype=dtypes.int32, device=q.device)[:, None]
        lengths = causal if lengths is None else minimum(lengths, causal)
    if not (isinstance(dropout_p, int | float) and 0 <= dropout_p <= 1):
        raise invalid(ValueError, f"dropout_p must be from 0 to 1, but got {brief(dropout_p)}. Use 0 for no dropout.")
    factor = max(q.shape[-1], 1) ** -0.5 if scale is None else float(scale)
    q, k, v = (_grouped(x, len(batch), groups) for x in (q, k, v))
    mask, lengths = (x if x is None else _grouped(x, len(batch), groups) for x in (mask, lengths))
    if dropout_p:
        weights = softmax_of(q, k, mask, lengths, factor).weights
        kept = uniform(broadcast_shapes(weights.shape, (*v.shape[:-2], 1, 1)), device=q.device) >= dropout_p
        y = cast(where(kept, weights / (1 - dropout_p or 1), 0) @ v, q.dtype)
    else:
        y = ENGINE.run_kernel(Attention, {"q": q, "k": k, "v": v, "mask": mask, "lengths": lengths}, {"scale": factor})
    return reshaped(y, (*rows, v.shape[-1]))


def _operands(query: Tensor, key: TensorLike, value: TensorLike) -> dict[str, Tensor]:
    """In their common dtype, except that a 16-bit cache stays as it is where the kernel can read that."""
    backend = query._value.backend
    if query.dtype is dtypes.float32 and backend._attends_to_halves and not backend._kernels[Attention].from_plugin:
        cache = {"key": key, "value": value}
        halves = {name: x for name, x in cache.items() if isinstance(x, Tensor) and x.dtype in dtypes.HALVES}
        if len(halves) == len(cache):
            return {"query": query, **halves}
    return common_operands({"query": query, "key": key, "value": value})


def _batch_and_groups(q: Shape, k: Shape, v: Shape, enable_gqa: bool) -> tuple[Shape, int | None]:
    shapes = f"query (shape {q}), key (shape {k}) and value (shape {v})"
    if q[-1] != k[-1] or k[-2] != v[-2]:
        raise invalid(ValueError, f"{shapes} must be (..., L, D), (..., S, D) and (..., S, E). Transpose or reshape.")
    groups = k[-3] if enable_gqa and 1 != k[-3] != q[-3] else None
    if groups is not None and (not groups or q[-3] % groups or v[-3] != groups):
        message = f"in {shapes}, the heads of key and value must be equally many, and divide those of query."
        raise invalid(ValueError, f"{message} Put the heads on the third axis from the end.")
    try:
        return broadcast_shapes(q[:-2], *((*x[:-3], 1) if groups else x[:-2] for x in (k, v))), groups
    except ValueError:
        message = f"{shapes} cannot be broadcast together before their last two axes."
        raise invalid(ValueError, f"{message} Pass enable_gqa=True if query has more heads.") from None


def _grouped(x: Tensor, batch_rank: int, groups: int | None) -> Tensor:
    """`x` with the batch's full rank. With `groups`, its axis of heads is split into (groups, heads per group)."""
    shape = (1,) * (batch_rank + 2 - x.ndim) + x.shape
    if groups:
        count = min(groups, shape[-3])
        shape = (*shape[:-3], count, shape[-3] // (count or 1), *shape[-2:])
    return reshaped(x, shape)


class Softmax(NamedTuple):
    """The softmax of some scores, in float32 or wider."""

    weights: Tensor
    largest: Tensor
    """Each query's largest score, or 0 if it sees nothing."""
    total: Tensor
    """The sum that its weights were divided by, or 0."""


def softmax_of(q: Tensor, k: Tensor, mask: Tensor | None, lengths: Tensor | None, scale: float) -> Softmax:
    wide = working_dtype(q.dtype)
    scores = cast(q, wide) @ cast(k, wide).mT * scale
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype.kind == "b" else scores + mask
    if lengths is not None:
        scores = where(arange(k.shape[-2], dtype=dtypes.int32, device=q.device) < lengths, scores, -math.inf)
    if not scores.size:
        nothing = scores.sum(-1, keepdims=True)
        return Softmax(scores, nothing, nothing)
    row_max: Tensor = ENGINE.run_kernel(StopGradient, {"x": scores}, {}).max(-1, keepdims=True)
    largest = where(row_max == -math.inf, 0, row_max)
    weights = exp(scores - largest)
    total = weights.sum(-1, keepdims=True)
    return Softmax(weights / where(total == 0, 1, total), largest, total)


def query_blocks(q: Tensor, *others: Tensor | None) -> Iterator[slice]:
    """Split the queries into blocks whose scores are small enough to hold. The first of `others` must be the keys."""
    shapes = [x.shape for x in (q, *others) if x is not None]
    scores = math.prod(broadcast_shapes(*(shape[:-2] for shape in shapes))) * shapes[1][-2]
    step = max(_SCORES_AT_ONCE // max(scores, 1), _FEWEST_QUERIES)
    return (slice(start, start + step) for start in range(0, max(q.shape[-2], 1), step))


def block_softmax(
    rows: slice, q: Tensor, k: Tensor, mask: Tensor | None, lengths: Tensor | None, scale: float
) -> Softmax:
    mask, lengths = (x if x is None or x.shape[-2] == 1 else x[..., rows, :] for x in (mask, lengths))
    return softmax_of(q[..., rows, :], k, mask, lengths, scale)


def over_blocks(
    terms: Callable[[slice], Iterable[tuple[str, Tensor]]],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
) -> dict[str, Tensor]:
    """Whole cotangents, from the `terms` that each block of queries gives them by name."""
    by_block: dict[str, list[Tensor]] = {}
    summed: dict[str, Tensor] = {}
    for rows in query_blocks(q, k, v, mask, lengths):
        for name, term in terms(rows):
            if name in ("k", "v"):
                summed[name] = summed[name] + term if name in summed else term
            else:
                is_one_row = name == "mask" and mask is not None and mask.shape[-2] == 1
                by_block.setdefault(name, []).append(term.sum(-2, keepdims=True) if is_one_row else term)
    return summed | {name: concatenate(blocks, -2) for name, blocks in by_block.items()}


def cotangents_by_blocks(
    needed: Collection[str],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    y: Tensor,
    dy: Tensor,
    scale: float,
) -> dict[str, Tensor]:
    """The gradient of attention in other ops, for the inputs that are `needed`."""

    def terms(rows: slice) -> Iterator[tuple[str, Tensor]]:
        weights = block_softmax(rows, q, k, mask, lengths, scale).weights
        incoming = cast(dy[..., rows, :], working_dtype(dy.dtype))
        if set(needed) != {"v"}:
            of_scores = weights * (incoming @ v.mT - (incoming * y[..., rows, :]).sum(-1, keepdims=True))
            if "q" in needed:
                yield "q", of_scores @ k * scale
            if "k" in needed:
                yield "k", of_scores.mT @ q[..., rows, :] * scale
            if "mask" in needed:
                yield "mask", of_scores
        if "v" in needed:
            yield "v", weights.mT @ incoming

    return over_blocks(terms, q, k, v, mask, lengths)
