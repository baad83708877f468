"""Reductions.

``axis`` is one axis, several, or None for all. ``keepdims`` leaves the reduced axes in the result with length 1.
``where`` is a mask of the elements that count, and ``initial`` a number that counts as one more.
"""

import builtins
import functools
import math
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import accumulated, inexact, promote, working_dtype
from tensorweft.engine.shapes import Axes, with_unit_axes, without_axes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops import elementwise
from tensorweft.ops._shared import check, overflow
from tensorweft.ops._shared.along_axis import detached
from tensorweft.ops._shared.convert import (
    backend_of,
    cast,
    classify,
    common_operands,
    convert_to_tensor,
    convert_toward,
    realize,
    scalar_beside,
    shape_of,
)
from tensorweft.ops._shared.views import deliver
from tensorweft.ops.creation.basic import full
from tensorweft.ops.manipulation.reshaping import broadcast_to, reshaped

__all__ = [
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "array_equal",
    "count_nonzero",
    "logsumexp",
    "max",
    "mean",
    "min",
    "prod",
    "ptp",
    "sum",
]

_COMBINERS = {names.Sum: names.Add, names.Prod: names.Multiply, names.Max: names.Maximum, names.Min: names.Minimum}


def mask_for(x: Tensor, where: Any) -> Tensor | None:
    """A ``where=`` argument in the shape of `x`, or None if every element counts."""
    if where is True or where is None:
        return None
    mask = convert_to_tensor(where, "where", backend=x._value.backend)
    if hasattr(where, "dtype"):
        check.kind(mask.dtype, "b", "of dtype bool", "where")
    check.broadcasts_to(mask.shape, x.shape, "where")
    return broadcast_to(cast(mask, dtypes.bool_), x.shape)


def masked(x: Tensor, mask: Tensor | None, filler: complex) -> Tensor:
    """`x`, with `filler` outside the mask. Its dtype stays, even bool."""
    return x if mask is None else elementwise.where(mask, x, scalar_beside(x, filler, "filler"))


def beside(x: Any, *options: Any, dtype: DTypeLike | None = None) -> Tensor:
    """`x` as a tensor. If it is host data, it goes to the device of any tensor among `options`."""
    return x if type(x) is Tensor else convert_toward(x, "x", dtype, backend_of(options))


def _initial(initial: Any, dtype: DType, x: Tensor) -> Tensor:
    number = realize(classify(initial, "initial", dtype), "initial", dtype, x._value.backend, operand=True)
    if number.ndim:
        raise invalid(TypeError, f"initial must be one number, but has shape {number.shape}. Combine it afterwards.")
    return number


def total_dtype(default: DType, dtype: DTypeLike | None, out: Tensor | None) -> DType:
    """The dtype in which a sum or product is computed. As in NumPy, an integer `out` sets it for integer totals."""
    if dtype is not None:
        return as_dtype(dtype, default)
    return out.dtype if isinstance(out, Tensor) and {default.kind, out.dtype.kind} <= {"i", "u"} else default


def _finish(result: Tensor, x: Tensor, axes: tuple[int, ...], out: Tensor | None, keepdims: bool) -> Tensor:
    return deliver(reshaped(result, with_unit_axes(x.shape, axes)) if keepdims else result, out)


def _accumulate(
    name: str, x: Any, axis: Any, dtype: DTypeLike | None, out: Tensor | None, keepdims: bool, initial: Any, where: Any
) -> Tensor:
    x = beside(x, out, initial, where, dtype=dtype)
    axes = check.axes(axis, x.ndim)
    wanted = total_dtype(default := accumulated(x.dtype), dtype, out)
    # The kernels widen as they read. Any other conversion may change the elements, so it comes first.
    terms = x if x.dtype is wanted or promote([x.dtype, wanted]) is wanted else cast(x, wanted)
    if where is not True:
        terms = masked(terms, mask_for(x, where), int(name == names.Prod))
    start = None if initial is None else _initial(initial, wanted, x)
    is_count = terms.dtype is dtypes.bool_ and start is None and x.size < 2**31
    if (
        wanted.kind == "f"
        or is_count
        or not (overflow.is_watched(default, wanted, dtype) and (axes or initial is not None))
    ):
        return _finish(_total(name, terms, axes, start, wanted), x, axes, out, keepdims)
    total_in = functools.partial(_total, name, terms, axes, start)
    if name == names.Prod:
        total = overflow.checked_by_estimate(total_in, wanted)
    else:
        count = math.prod([x.shape[axis] for axis in axes]) + (start is not None)
        total = overflow.checked_sum(total_in, terms if start is None else start, count, wanted)
    return _finish(total, x, axes, out, keepdims)


def _total(name: str, terms: Tensor, axes: tuple[int, ...], start: Tensor | None, dtype: DType) -> Tensor:
    if start is None:
        return ENGINE.run_kernel(name, {"x": terms}, {"axes": axes, "dtype": dtype})
    wide = promote([dtype, dtypes.float32]) if dtype.kind == "f" else dtype
    total = ENGINE.run_kernel(name, {"x": terms}, {"axes": axes, "dtype": wide})
    return cast(ENGINE.run_kernel(_COMBINERS[name], {"a": total, "b": cast(start, wide)}, {}), dtype)


def _extreme(name: str, x: Any, axis: Any, out: Tensor | None, keepdims: bool, initial: Any, where: Any) -> Tensor:
    x = beside(x, out, initial, where)
    mask = mask_for(x, where)
    if initial is None:
        if mask is not None:
            message = f"where (shape {mask.shape}) may leave no element, so it needs a value to start from."
            raise invalid(ValueError, f"{message} Pass initial= too.")
        axes = _nonempty_axes(x, axis)
        return _finish(ENGINE.run_kernel(name, {"x": x}, {"axes": axes}), x, axes, out, keepdims)
    axes, start = check.axes(axis, x.ndim), _initial(initial, x.dtype, x)
    if x.size == 0:
        return _finish(full(without_axes(x.shape, axes), start), x, axes, out, keepdims)
    result = ENGINE.run_kernel(name, {"x": x if mask is None else elementwise.where(mask, x, start)}, {"axes": axes})
    return _finish(ENGINE.run_kernel(_COMBINERS[name], {"a": result, "b": start}, {}), x, axes, out, keepdims)


def _position(name: str, x: Any, axis: Any, out: Tensor | None, keepdims: bool) -> Tensor:
    x = beside(x, out)
    axes = _nonempty_axes(x, None if axis is None else check.whole_number(axis, "axis"))
    searched, along = (x, axes[0]) if len(axes) == 1 else (reshaped(x, (x.size,)), 0)
    return _finish(ENGINE.run_kernel(name, {"x": searched}, {"axis": along}), x, axes, out, keepdims)


def _nonempty_axes(x: Tensor, axis: Any) -> tuple[int, ...]:
    axes = check.axes(axis, x.ndim)
    if builtins.any(x.shape[each] == 0 for each in axes):
        message = f"an empty axis has no largest or smallest element, but x has shape {x.shape} and axes are {axes}."
        raise invalid(ValueError, f"{message} Check x.size first, or reduce another axis.")
    return axes


@op
def sum(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The sum. Bools and small integers sum to 32 bits; 16-bit floats are added in float32.

    >>> tw.sum([[1, 2], [3, 4]], axis=0).tolist()
    [4, 6]
    """
    return _accumulate(names.Sum, x, axis, dtype, out, keepdims, initial, where)


@op
def prod(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The product, with the dtypes of `sum`.

    >>> tw.prod([[1, 2], [3, 4]], axis=1).tolist()
    [2, 12]
    """
    return _accumulate(names.Prod, x, axis, dtype, out, keepdims, initial, where)


@op
def mean(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """The average. Integers give floats, and an empty axis gives NaN.

    >>> tw.mean([1, 2]).tolist()
    1.5
    """
    x = beside(x, out, where, dtype=dtype)
    axes = check.axes(axis, x.ndim)
    wanted = inexact(x.dtype) if dtype is None else as_dtype(dtype, x.dtype)
    mask = mask_for(x, where)
    count = math.prod(x.shape[each] for each in axes) if mask is None else sum(mask, axes, keepdims=keepdims)
    x = masked(x, mask, 0)
    if wanted.kind in "fc":
        average = sum(x, axes, promote([wanted, dtypes.float32]), keepdims=keepdims) / count
    else:  # NumPy truncates, and a float32 quotient would lose digits
        wide = dtypes.uint64 if wanted.kind == "u" else dtypes.int64
        total = cast(sum(x, axes, wide if dtype is int else wanted, keepdims=keepdims), wide)
        count = count if isinstance(count, int) else cast(count, total.dtype)
        average = total // count + ((total < 0) & (total % count != 0))
    return deliver(cast(average, wanted), out)


@op
def max(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The largest element, or NaN if there is one. Equal largest elements share the gradient.

    >>> tw.max([[1, 5], [3, 2]], axis=1).tolist()
    [5, 3]
    """
    return _extreme(names.Max, x, axis, out, keepdims, initial, where)


@op
def min(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The smallest element, or NaN if there is one. Equal smallest elements share the gradient.

    >>> tw.min([[1, 5], [3, 2]], axis=1).tolist()
    [1, 2]
    """
    return _extreme(names.Min, x, axis, out, keepdims, initial, where)


amax, amin = max, min


@op
def argmax(x: TensorLike, /, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False) -> Tensor:
    """The position, as int32, of the first largest element or the first NaN. With no axis, `x` is flattened.

    >>> tw.argmax([1, 7, 7]).tolist()
    1
    """
    return _position(names.ArgMax, x, axis, out, keepdims)


@op
def argmin(x: TensorLike, /, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False) -> Tensor:
    """The position, as int32, of the first smallest element or the first NaN. With no axis, `x` is flattened.

    >>> tw.argmin([[4, 2], [1, 3]], axis=1).tolist()
    [1, 0]
    """
    return _position(names.ArgMin, x, axis, out, keepdims)


@op
def any(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """Whether some element is nonzero.

    >>> tw.any([[0, 0], [0, 3]], axis=1).tolist()
    [False, True]
    """
    return _accumulate(names.Sum, x, axis, dtypes.bool_, out, keepdims, None, where)


@op
def all(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """Whether every element is nonzero.

    >>> tw.all([[1, 2], [0, 3]], axis=1).tolist()
    [True, False]
    """
    return _accumulate(names.Prod, x, axis, dtypes.bool_, out, keepdims, None, where)


@op
def ptp(x: TensorLike, /, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
    """The largest element minus the smallest. Integers wrap around.

    >>> tw.ptp([[1, 5], [3, 2]], axis=1).tolist()
    [4, 1]
    """
    x = beside(x, out)
    return deliver(max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims), out)


@op
def count_nonzero(x: TensorLike, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, as int32.

    >>> tw.count_nonzero([[0, 5], [3, 2]], axis=1).tolist()
    [1, 2]
    """
    return sum(cast(convert_toward(x, "x", dtypes.bool_), dtypes.bool_), axis, keepdims=keepdims)


@op
def allclose(a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds everywhere, as a 0-d tensor.

    >>> tw.allclose([1.0, 2.0], [1.0, 2.000001]).item()
    True
    """
    return all(elementwise.isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan))


@op
def array_equal(a1: TensorLike, a2: TensorLike, equal_nan: bool = False) -> Tensor:
    """Whether the shapes and all elements are equal, as a 0-d tensor.

    >>> tw.array_equal([1, 2], [1.0, 2.0]).item()
    True
    """
    backend = backend_of([a1, a2])
    sources = [classify(a1, "a1"), classify(a2, "a2")]
    first, second = (each if isinstance(each, Tensor) else each.given for each in sources)
    if shape_of(sources[0]) != shape_of(sources[1]):
        return realize(classify(False, "result"), "result", dtypes.bool_, backend)
    same = elementwise.equal(first, second)
    if equal_nan:
        a, b = (each if isinstance(each, Tensor) else np.asarray(each) for each in (first, second))
        same = same | elementwise.logical_and(a != a, b != b)
    return all(same)


@op
def logsumexp(a: TensorLike, axis: Axes | None = None, b: TensorLike | None = None, keepdims: bool = False) -> Tensor:
    """``log(sum(b * exp(a)))``, without overflow. A term whose `b` is zero is left out, even an infinite one.

    >>> tw.logsumexp([1000.0, -1000.0]).tolist()
    1000.0
    """
    operands = common_operands({"a": a} if b is None else {"a": a, "b": b}, inexact)
    shape, dtype = check.broadcastable(operands), operands["a"].dtype
    x, *factors = (cast(each, working_dtype(dtype)) for each in operands.values())
    axes = check.axes(axis, len(shape))
    counted = elementwise.where(factors[0] == 0, -math.inf, x) if factors else x
    peak = max(elementwise.real(detached(counted)), axes, keepdims=True, initial=-math.inf)
    peak = elementwise.where(elementwise.isfinite(peak), peak, 0)
    terms = elementwise.exp(x - peak)
    if factors:
        # Terms that do not count keep their value if it is finite, since `b` still needs a gradient there.
        terms = elementwise.exp(elementwise.where(elementwise.isfinite(terms), x, counted) - peak)
        logarithm = elementwise.log(sum(factors[0] * terms, axes, keepdims=True))
    else:
        # The largest term is 1, which would swallow the digits of the small ones.
        largest = x == peak
        rest = sum(terms - largest, axes, keepdims=True) + (sum(largest, axes, keepdims=True) - 1)
        logarithm = elementwise.log1p(rest)
    result = cast(logarithm + peak, dtype)
    return result if keepdims else reshaped(result, without_axes(shape, axes))
