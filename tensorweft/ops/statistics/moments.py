"""Weighted means, spreads and covariances."""

import math
from functools import partial
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, promote, real_dtype, working_dtype
from tensorweft.engine.shapes import Axes, with_unit_axes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops import elementwise
from tensorweft.ops._shared import check
from tensorweft.ops._shared.along_axis import detached
from tensorweft.ops._shared.argument_values import is_negative, refuse
from tensorweft.ops._shared.convert import (
    HostData,
    backend_of,
    cast,
    classify,
    common_operands,
    convert_to_tensor,
    host_array,
    shape_of,
)
from tensorweft.ops._shared.host_operands import on_host
from tensorweft.ops._shared.views import deliver
from tensorweft.ops.assertions import forbid
from tensorweft.ops.creation.basic import full, zeros
from tensorweft.ops.elementwise import clip, conj, from_parts, imag, maximum, real, sqrt
from tensorweft.ops.linalg.norms import scale_for_squares
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import broadcast_to, part, reshaped
from tensorweft.ops.reduction import basic
from tensorweft.ops.reduction.basic import beside, mask_for, masked

__all__ = ["average", "corrcoef", "cov", "std", "var"]


@op
def average(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    weights: TensorLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean, and with `returned` also the sum of the weights. They have the shape of `x`, or of its `axis`.

    >>> tw.average([1, 5], weights=[3, 1]).tolist()
    2.0
    """
    if weights is None:
        x = convert_to_tensor(x, "x")
        mean = basic.mean(x, axis, keepdims=keepdims)
        count = math.prod(x.shape[each] for each in check.axes(axis, x.ndim))
        return (mean, full(mean.shape, count, mean.dtype, device=x.device)) if returned else mean
    source = classify(weights, "weights")
    operands = common_operands({"x": x, "weights": weights}, inexact)
    dtype = operands["x"].dtype
    x, weights = (cast(each, working_dtype(dtype)) for each in operands.values())
    axes, summed = check.axes(axis, x.ndim), None
    if weights.shape == x.shape:
        summed = axes
    else:
        weights = _along_axes(weights, x, axis)
    if isinstance(source, HostData) and not np.all(host_array(source, "weights", dtypes.complex128).sum(summed)):
        raise invalid(ZeroDivisionError, f"weights must not sum to zero, but are {brief(source.data)}. Change one.")
    total = basic.sum(weights, axes, keepdims=keepdims)
    if isinstance(source, Tensor):
        forbid(total == 0, ZeroDivisionError, f"weights must not sum to zero over axes {axes}, but do. Change one.")
    mean = cast(basic.sum(x * weights, axes, keepdims=keepdims) / total, dtype)
    return (mean, broadcast_to(cast(total, dtype), mean.shape)) if returned else mean


def _along_axes(weights: Tensor, x: Tensor, axis: Axes | None) -> Tensor:
    if axis is None:
        message = f"weights (shape {weights.shape}) that differ in shape from x ({x.shape}) need an axis."
        raise invalid(TypeError, f"{message} Name it with axis=.")
    named = check.distinct_axes(axis, x.ndim)
    if weights.shape != tuple(x.shape[each] for each in named):
        message = f"weights (shape {weights.shape}) must have the shape of x ({x.shape}) or of its axes {named}."
        raise invalid(ValueError, f"{message} Reshape them.")
    others = tuple(each for each in range(x.ndim) if each not in named)
    return reshaped(weights.transpose([named.index(each) for each in sorted(named)]), with_unit_axes(x.shape, others))


def _from_least(x: Tensor, axes: tuple[int, ...], mask: Tensor | None = None) -> Tensor:
    """Subtract the minimum from wide integers, which could otherwise round to the same float.

    Other dtypes are unchanged.
    """
    if x.dtype.kind not in "iu" or x.dtype.itemsize < 4 or not x.size:
        return x
    least = basic.min(masked(x, mask, np.iinfo(x.dtype.name).max), axes, keepdims=True)
    return cast(x - least, dtypes.uint32 if x.dtype.itemsize == 4 else dtypes.uint64)


def spread(
    x: Tensor,
    axis: Axes | None,
    dtype: DTypeLike | None,
    ddof: float,
    correction: float | None,
    keepdims: bool,
    mask: Tensor | None,
    mean: TensorLike | None,
    *,
    root: bool,
    skips_nan: bool = False,
) -> Tensor:
    """The variance or its `root`, in two passes: the squares are of distances from the mean, so nothing cancels."""
    if correction is not None and (check.is_unknown(ddof) or ddof != 0):
        raise invalid(ValueError, f"ddof ({ddof}) and correction ({correction}) mean the same. Give only one.")
    ddof = on_host(float, ddof if correction is None else correction)
    axes = check.axes(axis, x.ndim)
    wanted = real_dtype(inexact(x.dtype)) if dtype is None else as_dtype(dtype, x.dtype)
    unit = 2.0**24 if x.dtype.kind in "iu" and x.dtype.itemsize == 8 else 1  # or their squares might overflow
    x = cast(_from_least(x, axes, mask) if mean is None else x, promote([working_dtype(x.dtype), wanted]))
    if mean is None:
        mean = basic.mean(x, axes, keepdims=True, where=True if mask is None else mask)
    else:
        check.broadcasts_to(shape_of(mean, "mean"), x.shape, "mean")
    distances = masked(x - mean if unit == 1 else (x - mean) / unit, mask, 0)
    parts = [real(distances), imag(distances)] if distances.dtype.kind == "c" else [distances]
    squares = [each * each for each in parts]
    total = basic.sum(sum(squares[1:], squares[0]), axes, keepdims=keepdims)
    if mask is None:
        freedom = math.prod(x.shape[each] for each in axes) - ddof
        variance = total / on_host(lambda left: left if left > 0 else math.nan if skips_nan else 0.0, freedom)
    else:
        freedoms = cast(basic.sum(mask, axes, keepdims=keepdims), total.dtype) - ddof
        variance = total / elementwise.where(freedoms > 0, freedoms, math.nan if skips_nan else 0)
    if unit != 1:
        variance = variance * unit**2
    if not root:
        return cast(variance, wanted)
    varies = variance != 0  # where nothing varies, the slope is 0 rather than 0 * inf
    return cast(masked(sqrt(masked(variance, varies, 1)), varies, 0), wanted)


@op
def var(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
    mean: TensorLike | None = None,
    correction: float | None = None,
) -> Tensor:
    """The variance: the squared distances from the mean, summed and divided by their number less `ddof`.

    `correction` is another name for `ddof`. `mean` is the mean with its axes kept, if it is known already.

    >>> tw.var([1, 3], ddof=1).tolist()
    2.0
    """
    x = beside(x, out, where, mean)
    return deliver(spread(x, axis, dtype, ddof, correction, keepdims, mask_for(x, where), mean, root=False), out)


@op
def std(
    x: TensorLike,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
    mean: TensorLike | None = None,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation, the square root of `var`. Where it is zero, so is its gradient.

    >>> tw.std([1, 3]).tolist()
    1.0
    """
    x = beside(x, out, where, mean)
    return deliver(spread(x, axis, dtype, ddof, correction, keepdims, mask_for(x, where), mean, root=True), out)


def _unrounded(dtype: DType) -> DType:
    """The dtype to convert operands to.

    Integers stay integers until they are centred, and Python's may need 64 bits.
    """
    return dtypes.int64 if dtype is dtypes.int32 else dtype


def _variables(m: Any, y: Any, rowvar: bool, dtype: DTypeLike | None, *others: Any) -> tuple[Tensor, DType]:
    """A matrix to compute with, which has a variable in each row, and the dtype of results."""
    given = {"m": m} if y is None else {"m": m, "y": y}
    operands = common_operands(given, _unrounded if dtype is None else partial(as_dtype, dtype), backend_of(others))
    check.rank(at_least=0, at_most=2, **operands)
    matrices = []
    for name, x in operands.items():
        turned = not rowvar and x.ndim == 2 and (name == "m" or len(x) != 1)
        matrices.append(x.T if turned else x if x.ndim == 2 else reshaped(x, (1, x.size)))
    x = concatenate(matrices) if y is not None else matrices[0]
    return cast(_from_least(x, (1,)), working_dtype(x.dtype)), inexact(x.dtype) if dtype is None else x.dtype


def _observation_weights(weights: Any, name: str, x: Tensor) -> Tensor:
    source = classify(weights, name)
    if isinstance(source, HostData):
        numbers = host_array(source, name, dtypes.float64)
        if name == "fweights" and (numbers != numbers.round()).any():
            raise invalid(TypeError, f"fweights must be whole, but are {brief(weights)}. Pass them as aweights.")
        if (numbers < 0).any():
            raise invalid(ValueError, f"{name} must not be negative, but are {brief(weights)}. Use 0 to skip one.")
        if numbers.shape == x.shape[1:] and not numbers.any():
            raise invalid(ZeroDivisionError, f"{name} must not sum to zero, but are {brief(weights)}. Change one.")
    vector = convert_to_tensor(weights, name, dtype=real_dtype(x.dtype), backend=x._value.backend)
    if vector.shape != x.shape[1:]:
        message = f"{name} (shape {vector.shape}) must be a vector with one of each of {x.shape[1]} observations."
        raise invalid(RuntimeError, f"{message} Reshape them, or change rowvar.")
    if isinstance(source, Tensor):
        if name == "fweights" and source.dtype.kind == "f":
            message = "fweights must be whole, but one is {value}. Pass them as aweights."
            forbid(vector != vector.round(), TypeError, message, vector)
        refuse(vector, name, is_negative, "must not be negative", "Use 0 to skip one.")
    return vector


def _covariance(x: Tensor, ddof: int, fweights: Any = None, aweights: Any = None) -> Tensor:
    given = {"fweights": fweights, "aweights": aweights}
    factors = {name: _observation_weights(each, name, x) for name, each in given.items() if each is not None}
    if not factors:
        distances = x - basic.mean(x, 1, keepdims=True)
        freedom: int = on_host(max, x.shape[1] - ddof, 0)
        return distances @ conj(distances).T / freedom
    first, *rest = factors.values()
    weights = math.prod(rest, start=first)
    total = weights.sum()
    forbid(total == 0, ZeroDivisionError, f"{' times '.join(factors)} must not sum to zero, but do. Change one.")
    lost = ddof * (weights * factors["aweights"]).sum() / total if "aweights" in factors else ddof
    distances = x - basic.sum(x * weights, 1, keepdims=True) / total
    return distances @ conj(distances * weights).T / maximum(total - lost, 0)


def _whole_ddof(ddof: float) -> int:
    if ddof != int(ddof):
        raise invalid(ValueError, f"ddof must be a whole number, but got {ddof}. Round it.")
    return int(ddof)


def _squeezed(matrix: Tensor) -> Tensor:
    return reshaped(matrix, ()) if matrix.size == 1 else matrix


@op
def cov(
    m: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: TensorLike | None = None,
    aweights: TensorLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The covariance matrix of the rows of `m` and `y`, or without `rowvar` of their columns.

    `ddof` is 1, or with `bias` 0. `fweights` count repeats of each observation, and `aweights` rate its importance.

    >>> tw.cov([[0, 1, 2], [4, 2, 0]]).tolist()
    [[1.0, -2.0], [-2.0, 4.0]]
    """
    lost = int(not bias) if ddof is None else on_host(_whole_ddof, ddof)
    x, wanted = _variables(m, y, rowvar, dtype, fweights, aweights)
    return _squeezed(cast(_covariance(x, lost, fweights, aweights), wanted))


@op
def corrcoef(
    x: TensorLike, y: TensorLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Pearson's correlation coefficients of the rows of `x` and `y`, or without `rowvar` of their columns.

    >>> tw.corrcoef([0, 1, 2], [4, 2, 0]).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    variables, wanted = _variables(x, y, rowvar, dtype)
    count = len(variables)
    if count == 0:
        return zeros((0, 0), wanted, device=variables.device)
    distances = variables - basic.mean(variables, 1, keepdims=True)
    distances = distances * scale_for_squares(basic.max(abs(detached(distances)), 1, keepdims=True, initial=0))
    products = distances @ conj(distances).T
    deviations = sqrt(real(part(reshaped(products, (count * count,)), 0, slice(0, None, count + 1))))
    ratios = products / reshaped(deviations, (count, 1)) / deviations
    if ratios.dtype.kind == "c":
        return _squeezed(from_parts(clip(real(ratios), -1, 1), clip(imag(ratios), -1, 1)))
    return _squeezed(cast(clip(ratios, -1, 1), wanted))
