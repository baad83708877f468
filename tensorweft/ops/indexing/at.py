"""Updates that give a new tensor, ``x.at[key].add(v)``."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.op import op
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import ScatterAdd, ScatterMax, ScatterMin
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange, ones, zeros
from tensorweft.ops.elementwise import add, maximum, minimum, where
from tensorweft.ops.indexing.bounds import as_mode, check_no_filler, filled, position_dtype
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.indexing.parsing import parse
from tensorweft.ops.indexing.subscript import fitted, value_for
from tensorweft.ops.manipulation.reshaping import broadcast_to, ravel


class At:
    """``x.at``. Indexing it gives an `IndexedUpdate`."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> "IndexedUpdate":
        return IndexedUpdate(self._x, key)


class IndexedUpdate(NamedTuple):
    """``x.at[key]``. Each method leaves `x` as it is. An index that repeats counts each time.

    One that is out of range is an IndexError, or as `mode` says: "clip" and "wrap" bring it into range, and with "fill"
    or "drop" it reads a filler and writes nothing.
    """

    x: Tensor  # this is a tuple because @op looks inside tuples for sparse tensors
    key: Any

    @op
    def get(self, *, mode: str | None = None, fill_value: TensorLike | None = None) -> Tensor:
        """The elements there. `fill_value` is as for `take`."""
        x, mode = self.x, as_mode(mode)
        check_no_filler(mode, fill_value)
        key = parse(self.key, x, mode)
        if mode != "fill":
            return x[key]._snapshot()
        return filled(x[key], broadcast_to(ones((), dtypes.bool_, device=x.device), x.shape)[key], fill_value)

    @op
    def set(self, values: TensorLike, *, mode: str | None = None) -> Tensor:
        """`x` with `values` there."""
        result = self.x._snapshot()
        result[parse(self.key, result, as_mode(mode))] = values
        return result

    @op
    def add(self, values: TensorLike, *, mode: str | None = None) -> Tensor:
        """`x` with `values` added there."""
        return self._combine(values, mode, add, _scatter_add)

    @op
    def max(self, values: TensorLike, *, mode: str | None = None) -> Tensor:
        """`x` with at least `values` there."""
        return self._combine(values, mode, maximum, lambda **inputs: ENGINE.run_kernel(ScatterMax, inputs, {}))

    @op
    def min(self, values: TensorLike, *, mode: str | None = None) -> Tensor:
        """`x` with at most `values` there."""
        return self._combine(values, mode, minimum, lambda **inputs: ENGINE.run_kernel(ScatterMin, inputs, {}))

    def _combine(
        self, values: TensorLike, mode: str | None, pairwise: Callable[..., Tensor], scatter: Callable[..., Tensor]
    ) -> Tensor:
        x, value, mode = self.x, value_for(self.x, values), as_mode(mode)
        key = parse(self.key, x, mode)
        if not (key.advanced or (key.dynamic and mode != "raise")):  # so no position repeats
            old = x[key]
            return IndexedUpdate(x, key).set(pairwise(old, fitted(value, old.shape)))
        # An index out of range reads 0. Counting from the end turns that into a position that the scatter drops.
        distances = arange(x.size, 0, -1, position_dtype(x.size), device=x.device).reshape(x.shape)[key]
        updates = broadcast_to(fitted(value, distances.shape), distances.shape)
        return scatter(x=ravel(x), updates=ravel(updates), indices=ravel(x.size - distances)).reshape(x.shape)


def _scatter_add(x: Tensor, updates: Tensor, indices: Tensor) -> Tensor:
    terms = cast(updates, working_dtype(x.dtype)) if x.dtype.kind == "f" else updates
    totals = ENGINE.run_kernel(ScatterAdd, {"updates": terms, "indices": indices}, {"axis": 0, "size": x.size})
    if x.dtype.kind not in "fc":
        return x + totals
    touched = zeros(x.size, dtypes.bool_, device=x.device).at[indices].set(True, mode="drop")
    return where(touched, cast(x + totals, x.dtype), x)  # adding 0 would take the sign from -0.0


@register_decomposition(ScatterMax)
def _scatter_max(x: Tensor, updates: Tensor, indices: Tensor) -> Tensor:
    order = updates.argsort()  # the last update of a position wins, and NaN sorts last
    return maximum(x, _set_in_order(x, updates, indices, order))


@register_decomposition(ScatterMin)
def _scatter_min(x: Tensor, updates: Tensor, indices: Tensor) -> Tensor:
    order = (-updates if updates.dtype.kind in "fc" else ~updates).argsort()
    return minimum(x, _set_in_order(x, updates, indices, order))


def _set_in_order(x: Tensor, updates: Tensor, indices: Tensor, order: Tensor) -> Tensor:
    return x.at[unchecked_take(indices, order)].set(unchecked_take(updates, order), mode="drop")
