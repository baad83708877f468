"""``x.flat``, ``x.put``, and assignment to ``x.real`` and ``x.imag``."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check, views
from tensorweft.ops.indexing.gathering import in_range
from tensorweft.ops.indexing.parsing import unchecked
from tensorweft.ops.indexing.subscript import value_for
from tensorweft.ops.manipulation.repetition import tile
from tensorweft.ops.manipulation.reshaping import ravel


class Flat:
    """``x.flat``: the elements in row-major order, to read or to write."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __len__(self) -> int:
        return self._x.size

    def __iter__(self) -> Iterator[Tensor]:
        return map(self._x.__getitem__, itertools.product(*map(range, self._x.shape)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return ravel(self._x).__array__(dtype, copy)

    def __eq__(self, other: Any) -> Any:
        return ravel(self._x) == other

    def __ne__(self, other: Any) -> Any:
        return ravel(self._x) != other

    def __lt__(self, other: TensorLike) -> Tensor:
        return ravel(self._x) < other

    def __le__(self, other: TensorLike) -> Tensor:
        return ravel(self._x) <= other

    def __gt__(self, other: TensorLike) -> Tensor:
        return ravel(self._x) > other

    def __ge__(self, other: TensorLike) -> Tensor:
        return ravel(self._x) >= other

    def __getitem__(self, key: Any) -> Tensor:
        return ravel(self._x).at[key].get()

    def __setitem__(self, key: Any, values: TensorLike) -> None:
        """The values are repeated, or cut short, to fit."""
        x, given = self._x, ravel(value_for(self._x, values))
        views.check_writeable(x)
        if not given.size:
            return
        with views.locked(x):
            flat = ravel(x)
            is_copy = flat._base is None
            if given.size > 1 and (shape := flat[key].shape):
                size = math.prod(shape)
                given = tile(given, -(-size // given.size))[:size].reshape(shape)
            flat[key] = given
            if is_copy:
                x[...] = flat.reshape(x.shape)


@op
def put(x: Tensor, indices: TensorLike, values: TensorLike, mode: str) -> None:
    check.one_of(mode, ("raise", "wrap", "clip"), "mode")
    key = unchecked(ravel(in_range(indices, ravel(x), 0, mode)), ravel(x))
    x.flat[key] = values


@op
def set_part(x: Tensor, name: str, values: TensorLike) -> None:
    """``x.real = values`` or ``x.imag = values``."""
    if x.dtype.kind != "c" and name == "imag":
        raise invalid(TypeError, f"a tensor of dtype {x.dtype} has no imaginary part to set. Convert it with astype.")
    whole = x[...]
    getattr(whole, name)[...] = values
    x[...] = whole  # a scalar has no views, so `whole` may be a copy
