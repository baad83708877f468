"""Updates that give a new tensor, ``x.at[key].add(v)``."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.core import ENGINE
from tensorweft.engine.op import op
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import ScatterAdd, ScatterMax, ScatterMin
from tensorweft.ops.convert import cast
from tensorweft.ops.creation import arange, zeros
from tensorweft.ops.elementwise import add, maximum, minimum, where
from tensorweft.ops.indexing import fitted, value_for
from tensorweft.ops.keys import parse, position_dtype
from tensorweft.ops.manipulation import broadcast_to, ravel


class At:
    """``x.at``, which waits for a key."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> "Place":
        return Place(self._x, key)


class Place(NamedTuple):
    """``x.at[key]``. Each method leaves `x` as it is. An index that repeats counts each time."""

    x: Tensor  # in a tuple, where an op finds the types that override it
    key: Any

    @op
    def get(self) -> Tensor:
        """The elements there."""
        return self.x[self.key]._snapshot()

    @op
    def set(self, values: TensorLike) -> Tensor:
        """`x` with `values` there."""
        result = self.x._snapshot()
        result[self.key] = values
        return result

    @op
    def add(self, values: TensorLike) -> Tensor:
        """`x` with `values` added there."""
        return self._combine(values, add, _scatter_add)

    @op
    def max(self, values: TensorLike) -> Tensor:
        """`x` with at least `values` there."""
        return self._combine(values, maximum, lambda **inputs: ENGINE.run_kernel(ScatterMax, inputs, {}))

    @op
    def min(self, values: TensorLike) -> Tensor:
        """`x` with at most `values` there."""
        return self._combine(values, minimum, lambda **inputs: ENGINE.run_kernel(ScatterMin, inputs, {}))

    def _combine(self, values: TensorLike, pairwise: Callable[..., Tensor], scatter: Callable[..., Tensor]) -> Tensor:
        x, value = self.x, value_for(self.x, values)
        if not parse(self.key, x).picks:
            old = x[self.key]
            return self.set(pairwise(old, fitted(value, old.shape)))
        # Counted back from the end, so that the zero which a stray index reads is out of range.
        distances = arange(x.size, 0, -1, position_dtype(x.size), device=x.device).reshape(x.shape)[self.key]
        updates = broadcast_to(fitted(value, distances.shape), distances.shape)
        return scatter(x=ravel(x), updates=ravel(updates), indices=ravel(x.size - distances)).reshape(x.shape)


def _scatter_add(x: Tensor, updates: Tensor, indices: Tensor) -> Tensor:
    terms = cast(updates, working_dtype(x.dtype)) if x.dtype.kind == "f" else updates
    totals = ENGINE.run_kernel(ScatterAdd, {"updates": terms, "indices": indices}, {"axis": 0, "size": x.size})
    if x.dtype.kind not in "fc":
        return x + totals
    touched = zeros(x.size, dtypes.bool_, device=x.device).at[indices].set(True)
    return where(touched, cast(x + totals, x.dtype), x)  # adding 0 would take the sign from -0.0


@register_decomposition(ScatterMax)
def _scatter_max(x: Tensor, updates: Tensor, indices: Tensor) -> Tensor:
    order = updates.argsort()  # the last update of a position wins, and NaN sorts last
    return maximum(x, x.at[indices[order]].set(updates[order]))


@register_decomposition(ScatterMin)
def _scatter_min(x: Tensor, updates: Tensor, indices: Tensor) -> Tensor:
    order = (-updates if updates.dtype.kind in "fc" else ~updates).argsort()
    return minimum(x, x.at[indices[order]].set(updates[order]))
