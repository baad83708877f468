from tensorweft.decompositions._shared.floats import joined
from tensorweft.decompositions._shared.products import Combine, multiplied
from tensorweft.engine.dtypes import DType
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import with_length, without_axes
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import ArgMax, ArgMin, Min, Prod
from tensorweft.ops._shared.along_axis import merged_last
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange, ones
from tensorweft.ops.elementwise import isnan, where
from tensorweft.ops.manipulation.reshaping import part, reshaped


def _reversed_order(x: Tensor) -> Tensor:
    """Values that sort in the opposite order to `x`. Integers are inverted, since negating them can overflow."""
    return -x if x.dtype.kind in "fc" else ~x


@register_decomposition(Min)
def min_(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return _reversed_order(_reversed_order(x).max(axes))


@register_decomposition(ArgMax)
def argmax(x: Tensor, axis: int) -> Tensor:
    length, is_best = x.shape[axis], x == x.max(axis, keepdims=True)
    if x.dtype.kind in "fc":
        is_best = is_best ^ isnan(x)  # if there is a NaN it is the maximum, and equals nothing
    from_end = reshaped(arange(length, 0, -1, device=x.device), with_length((1,) * x.ndim, axis, length))
    return length - where(is_best, from_end, 0).max(axis)


@register_decomposition(ArgMin)
def argmin(x: Tensor, axis: int) -> Tensor:
    return _reversed_order(x).argmax(axis)


def _halve(x: Tensor, combine: Combine, number: int) -> Tensor:
    axis, half = x.ndim - 1, x.shape[-1] // 2
    pairs = combine(part(x, axis, slice(half)), part(x, axis, slice(half, 2 * half)))
    return joined([pairs, part(x, axis, slice(-1, None))], axis) if x.shape[-1] % 2 else pairs


@register_decomposition(Prod)
def prod(x: Tensor, axes: tuple[int, ...], dtype: DType) -> Tensor:
    shape = without_axes(x.shape, axes)
    if x.size == 0:
        return ones(shape, dtype, device=x.device)
    rows = merged_last(cast(x, working_dtype(dtype) if dtype.kind == "f" else dtype), axes)
    return cast(reshaped(multiplied(rows, _halve, rows.shape[-1]), shape), dtype)
