"""Choosing each element from one of several tensors."""

import builtins
import functools
import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op, view_op
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import absorbs, backend_of, cast, common_operands, convert_to_tensor, scalar_beside
from tensorweft.ops._shared.host_operands import as_given, on_host
from tensorweft.ops._shared.scalars import as_array
from tensorweft.ops.elementwise.operands import binary, deliver, listed


@overload
def where(condition: TensorLike, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: TensorLike, a: TensorLike, b: TensorLike, /) -> Tensor: ...
@view_op
def where(
    condition: TensorLike, a: TensorLike | None = None, b: TensorLike | None = None, /
) -> Tensor | tuple[Tensor, ...]:
    """`a` where `condition` is true, and `b` elsewhere. Without them, ``nonzero(condition)``.

    >>> tw.where([True, False], [1, 2], 0).tolist()
    [1, 0]
    """
    if a is None or b is None:
        if a is not b:
            given = "a" if b is None else "b"
            raise invalid(ValueError, f"a and b go together, but only {given} is given. Pass both, or neither.")
        return convert_to_tensor(condition, "condition").nonzero()
    if (
        type(condition) is type(a) is Tensor and absorbs(a, b) and condition.shape == a.shape
    ):  # a fast path for gradient rules
        mask = cast(condition, dtypes.bool_)
        return as_array(ENGINE.run_kernel(names.Where, {"condition": mask, "a": a, "b": scalar_beside(a, b, "b")}, {}))
    backend = backend_of([condition, a, b])
    mask = convert_to_tensor(condition, "condition", dtype=dtypes.bool_, backend=backend)
    inputs = {"condition": mask, **common_operands({"a": a, "b": b}, backend=backend)}
    check.broadcastable(inputs)
    return as_array(ENGINE.run_kernel(names.Where, inputs, {}))  # as in NumPy


@op
def select(condlist: Sequence[TensorLike], choicelist: Sequence[TensorLike], default: TensorLike = 0) -> Tensor:
    """The element of the first choice whose condition is true, or of `default` if none is.

    >>> x = tw.arange(5)
    >>> tw.select([x < 1, x < 3], [x - 10, x * 10], -1).tolist()
    [-10, 10, 20, -1, -1]
    """
    conditions, choices = listed(condlist, "condlist"), listed(choicelist, "choicelist")
    if len(conditions) != len(choices):
        message = f"condlist and choicelist must have one length, but have {len(conditions)} and {len(choices)}."
        raise invalid(ValueError, f"{message} Give each condition a choice.")
    backend = backend_of([*conditions.values(), *choices.values(), default])
    masks = {name: convert_to_tensor(each, name, backend=backend) for name, each in conditions.items()}
    for name, mask in masks.items():
        check.kind(mask.dtype, "b", "bool", name)
    values = common_operands({**choices, "default": default}, backend=backend)
    check.broadcastable(masks | values)
    result = values.pop("default")
    for mask, value in zip(reversed(masks.values()), reversed(values.values()), strict=True):
        result = where(mask, value, result)
    return result


@op
def maximum(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The larger of each pair, or NaN if either is NaN.

    >>> tw.maximum([1, 5], 3).tolist()
    [3, 5]
    """
    return binary(names.Maximum, a, b, out)


@op
def minimum(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The smaller of each pair, or NaN if either is NaN.

    >>> tw.minimum([1, 5], 3).tolist()
    [1, 3]
    """
    return binary(names.Minimum, a, b, out)


@op
def clip(
    x: TensorLike,
    /,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
    out: Tensor | None = None,
    *,
    a_min: TensorLike | None = None,
    a_max: TensorLike | None = None,
) -> Tensor:
    """`x`, raised to a lower bound and then lowered to an upper one. A bound of None does not apply.

    `a_min` and `a_max` are NumPy's older names for the bounds. At a bound the gradient goes to `x`.

    >>> tw.clip([1, 5, 9], 2, 6).tolist()
    [2, 5, 6]
    """
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise invalid(ValueError, "min and max are other names for a_min and a_max, but both are given. Use one pair.")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    backend = backend_of([x, low, high, out])
    if type(as_given(x)) not in dtypes.PYTHON_DEFAULTS and not isinstance(as_given(x), np.ndarray | np.generic):
        x = convert_to_tensor(x, "x", backend=backend)
    if (
        getattr(as_given(x), "dtype", dtypes.bool_).kind in "iu"
    ):  # as in NumPy, a bound beyond the dtype's range is fine
        x = convert_to_tensor(x, "x", backend=backend)
        least, greatest = _extremes(x.dtype)
        low = on_host(builtins.max, low, least) if type(as_given(low)) is int else low
        high = on_host(builtins.min, high, greatest) if type(as_given(high)) is int else high
    given = {name: each for name, each in (("min", low), ("max", high)) if each is not None}
    operands = common_operands({"x": x, **given}, backend=backend)
    check.broadcastable(operands)
    x = operands["x"]
    low, high = (
        operands[name] if name in operands else scalar_beside(x, extreme, name)
        for name, extreme in zip(("min", "max"), _extremes(x.dtype), strict=True)
    )
    return deliver(ENGINE.run_kernel(names.Clip, {"x": x, "low": low, "high": high}, {}), out)


@functools.cache
def _extremes(dtype: DType) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype.name).min, np.iinfo(dtype.name).max
    greatest = complex(math.inf, math.inf) if dtype.kind == "c" else math.inf
    return (False, True) if dtype.kind == "b" else (-greatest, greatest)
