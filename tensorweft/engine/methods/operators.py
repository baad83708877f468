"""Tensor's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorweft.engine.errors import prefixing_errors
from tensorweft.engine.late import tw
from tensorweft.engine.op import OVERRIDES

if TYPE_CHECKING:
    from tensorweft.engine.late import Tensor, TensorLike


def _is_comparable(other: object) -> bool:
    return isinstance(other, (Operators, np.ndarray, np.number, np.bool_, int, float, complex, list, tuple, range))


def _in_place(function: Callable[..., Tensor], x: Tensor, other: TensorLike) -> Tensor:
    """``x += other`` and its like.

    A scalar is never written to: the result is a new tensor. The same holds for a 0-d array whose dtype cannot hold the
    result, as in ``count /= n``.
    """
    if type(x) in OVERRIDES or type(other) in OVERRIDES:
        made: Any = function(x, other)
        if not isinstance(x, tw.Tensor):
            with prefixing_errors(function.__name__):
                return x._updated(made, other)
        writes = isinstance(made, tw.Tensor) and (x.shape or tw.ops._shared.scalars.is_array(x))
        return tw.ops._shared.views.deliver(made, x) if writes else made
    if x.shape or x._base is not None:
        return function(x, other, x)
    if not tw.ops._shared.scalars.is_array(x):
        return function(x, other)
    if (
        tw.ops._shared.check.holds_several(other)
        or x.dtype.kind == getattr(getattr(other, "dtype", None), "kind", "") == "f"
    ):
        return function(x, other, x)
    result = function(x, other)
    return tw.ops._shared.views.deliver(result, x) if tw.ops._shared.views.holds_kind(x, result) else result


class Operators:
    __slots__ = ()

    def _updated(self, result: Any, operand: Any) -> Any:
        """What ``self += operand`` and its like give, for a type that overrides ops."""
        return result

    def __neg__(self: Any) -> Tensor:
        return tw.negative(self)

    def __pos__(self: Any) -> Tensor:
        return tw.positive(self)

    def __abs__(self: Any) -> Tensor:
        return tw.abs(self)

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        return round(self._only("round")) if ndigits is None else tw.round(self, ndigits)

    def __invert__(self: Any) -> Tensor:
        return tw.bitwise_invert(self)

    def __eq__(self: Any, other: Any) -> Tensor:  # type: ignore[override]
        return tw.equal(self, other) if _is_comparable(other) else NotImplemented

    def __ne__(self: Any, other: Any) -> Tensor:  # type: ignore[override]
        return tw.not_equal(self, other) if _is_comparable(other) else NotImplemented

    def __lt__(self: Any, other: TensorLike) -> Tensor:
        return tw.less(self, other)

    def __le__(self: Any, other: TensorLike) -> Tensor:
        return tw.less_equal(self, other)

    def __gt__(self: Any, other: TensorLike) -> Tensor:
        return tw.greater(self, other)

    def __ge__(self: Any, other: TensorLike) -> Tensor:
        return tw.greater_equal(self, other)

    def __add__(self: Any, other: TensorLike) -> Tensor:
        return tw.add(self, other)

    def __radd__(self: Any, other: TensorLike) -> Tensor:
        return tw.add(other, self)

    def __iadd__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.add, self, other)

    def __sub__(self: Any, other: TensorLike) -> Tensor:
        return tw.subtract(self, other)

    def __rsub__(self: Any, other: TensorLike) -> Tensor:
        return tw.subtract(other, self)

    def __isub__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.subtract, self, other)

    def __mul__(self: Any, other: TensorLike) -> Tensor:
        return tw.multiply(self, other)

    def __rmul__(self: Any, other: TensorLike) -> Tensor:
        return tw.multiply(other, self)

    def __imul__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.multiply, self, other)

    def __truediv__(self: Any, other: TensorLike) -> Tensor:
        return tw.divide(self, other)

    def __rtruediv__(self: Any, other: TensorLike) -> Tensor:
        return tw.divide(other, self)

    def __itruediv__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.divide, self, other)

    def __floordiv__(self: Any, other: TensorLike) -> Tensor:
        return tw.floor_divide(self, other)

    def __rfloordiv__(self: Any, other: TensorLike) -> Tensor:
        return tw.floor_divide(other, self)

    def __ifloordiv__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.floor_divide, self, other)

    def __mod__(self: Any, other: TensorLike) -> Tensor:
        return tw.mod(self, other)

    def __rmod__(self: Any, other: TensorLike) -> Tensor:
        return tw.mod(other, self)

    def __imod__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.mod, self, other)

    def __divmod__(self: Any, other: TensorLike) -> tuple[Tensor, Tensor]:
        return tw.floor_divide(self, other), tw.mod(self, other)

    def __rdivmod__(self: Any, other: TensorLike) -> tuple[Tensor, Tensor]:
        return tw.floor_divide(other, self), tw.mod(other, self)

    def __pow__(self: Any, other: TensorLike) -> Tensor:
        return tw.power(self, other)

    def __rpow__(self: Any, other: TensorLike) -> Tensor:
        return tw.power(other, self)

    def __ipow__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.power, self, other)

    def __matmul__(self: Any, other: TensorLike) -> Tensor:
        return tw.matmul(self, other)

    def __rmatmul__(self: Any, other: TensorLike) -> Tensor:
        return tw.matmul(other, self)

    def __imatmul__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.matmul, self, other)

    def __and__(self: Any, other: TensorLike) -> Tensor:
        return tw.bitwise_and(self, other)

    def __rand__(self: Any, other: TensorLike) -> Tensor:
        return tw.bitwise_and(other, self)

    def __iand__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.bitwise_and, self, other)

    def __or__(self: Any, other: TensorLike) -> Tensor:
        return tw.bitwise_or(self, other)

    def __ror__(self: Any, other: TensorLike) -> Tensor:
        return tw.bitwise_or(other, self)

    def __ior__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.bitwise_or, self, other)

    def __xor__(self: Any, other: TensorLike) -> Tensor:
        return tw.bitwise_xor(self, other)

    def __rxor__(self: Any, other: TensorLike) -> Tensor:
        return tw.bitwise_xor(other, self)

    def __ixor__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.bitwise_xor, self, other)

    def __lshift__(self: Any, other: TensorLike) -> Tensor:
        return tw.left_shift(self, other)

    def __rlshift__(self: Any, other: TensorLike) -> Tensor:
        return tw.left_shift(other, self)

    def __ilshift__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.left_shift, self, other)

    def __rshift__(self: Any, other: TensorLike) -> Tensor:
        return tw.right_shift(self, other)

    def __rrshift__(self: Any, other: TensorLike) -> Tensor:
        return tw.right_shift(other, self)

    def __irshift__(self: Any, other: TensorLike) -> Tensor:
        return _in_place(tw.right_shift, self, other)


_UFUNC_NAMES = {"absolute": "abs", "invert": "bitwise_invert", "remainder": "mod"}
_UFUNC_NAMES |= {"degrees": "rad2deg", "radians": "deg2rad"}


def op_for_ufunc(ufunc: np.ufunc, method: str, options: dict[str, Any]) -> Any:
    """The op that can take this call of a NumPy ufunc as it is, or None."""
    is_plain = method == "__call__" and not options and vars(np).get(ufunc.__name__) is ufunc
    return getattr(tw, _UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__), None) if is_plain else None
