"""Ops whose result has the row splits of their ragged operand."""

from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.ops import activation
from tensorweft.ops._shared import check
from tensorweft.ops._shared.along_axis import detached
from tensorweft.ops._shared.convert import shape_of
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import exp, log
from tensorweft.ops.indexing.gathering import take
from tensorweft.ops.manipulation.reshaping import with_rank
from tensorweft.ops.segments.sorted_segments import rows_at
from tensorweft.ops.sorting.searching import digitize
from tensorweft.ops.weights import embedding, linear
from tensorweft.sparse._checks import raise_where
from tensorweft.sparse._coo.elementwise import ELEMENTWISE_OPS, dense_operand
from tensorweft.sparse._dispatch import Op, is_composite, no_rule, rule
from tensorweft.sparse._ragged.tensor import RaggedTensor


def check_same_rows(x: RaggedTensor, other: RaggedTensor) -> None:
    if (len(x), x.ndim) != (len(other), other.ndim):
        message = f"ragged operands must have the same rows, but have shapes {x.shape} and {other.shape}."
        raise invalid(ValueError, f"{message} Convert with .to_dense() to broadcast them.")

    def describe(at: int, one: int, two: int) -> str:
        return f"ragged operands must have the same rows, but row {at} has lengths {one} and {two}. Pad or cut them."

    if x._splits is not other._splits:
        lengths = x.row_lengths(), other.row_lengths()
        raise_where("RaggedTensor", lengths[0] != lengths[1], describe, *lengths)


def aligned_values(x: RaggedTensor, other: Any) -> Any:
    """Another operand, broadcast so that it lines up with ``x.values``."""
    if isinstance(other, RaggedTensor):
        check_same_rows(x, other)
        if len(other.values) == len(x.values):  # their padding may differ
            return other.values
        options: dict[str, Any] = {} if is_composite(other.values) else {"fill_value": 0}
        return take(other.values, arange(len(x.values), device=x.device), 0, mode="fill", **options)
    if not check.holds_several(other) or len(shape_of(other)) < x.ndim - 1:
        return other
    dense = with_rank(dense_operand(x, other), x.ndim)
    if dense.ndim > x.ndim or dense.shape[1] != 1 or len(dense) not in (1, len(x)):
        message = f"shape {shape_of(other)} cannot be broadcast to the ragged shape {x.shape}."
        raise invalid(ValueError, f"{message} Give it length 1 on each ragged axis, as keepdims does.")
    return dense[0] if len(dense) == 1 else rows_at(dense[:, 0], x.row_ids())


@rule(RaggedTensor, *ELEMENTWISE_OPS)
def _elementwise(function: Op, /, *operands: Any, **options: Any) -> RaggedTensor:
    x = max(filter(is_composite, [*operands, *options.values()]), key=lambda each: each.ragged_rank)

    def along(other: Any) -> Any:
        values = aligned_values(x, other)
        return values if is_composite(other) or is_composite(x.values) else x._mask_gradient(values)

    named = {name: along(each) for name, each in options.items()}
    result: RaggedTensor = x._with_values(function(*map(along, operands), **named))
    return result


@rule(RaggedTensor, digitize, embedding, linear)
def _of_each(function: Op, x: Any, other: Any, /, **options: Any) -> Any:
    if is_composite(other) or not is_composite(x) or (function is linear and x.flat_values.ndim < 2):
        raise no_rule("a ragged axis in this place")
    return x._with_elements(function(x._flat_indices(0) if function is embedding else x.flat_values, other, **options))


@rule(RaggedTensor, activation.log_softmax, activation.softmax)
def _softmax(function: Op, x: Any, /, axis: int = -1) -> Any:
    axis = check.axis(axis, x.ndim)
    if axis > x.ragged_rank:
        return x._with_elements(function(x.flat_values, axis - x.ragged_rank))
    if axis < x.ragged_rank:
        raise no_rule("a softmax across the rows of a RaggedTensor")
    wide = x.astype(working_dtype(x.dtype))
    shifted = wide - wide._with_elements(detached(wide.flat_values)).max(axis, keepdims=True)
    powers: Any = exp(shifted)
    totals = powers.sum(axis, keepdims=True)
    return (powers / totals if function is activation.softmax else shifted - log(totals)).astype(inexact(x.dtype))
