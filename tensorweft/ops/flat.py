"""ndarray's ways of writing to a flattened tensor, and to one part of a complex one."""

from collections.abc import Iterator
from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops import views
from tensorweft.ops.elementwise import from_parts
from tensorweft.ops.gathering import in_range
from tensorweft.ops.indexing import value_for
from tensorweft.ops.manipulation import ravel
from tensorweft.ops.repetition import tile


class Flat:
    """``x.flat``: the elements in row-major order, to read or to write."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __len__(self) -> int:
        return self._x.size

    def __iter__(self) -> Iterator[Tensor]:
        return iter(ravel(self._x))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return ravel(self._x).__array__(dtype, copy)

    def __getitem__(self, key: Any) -> Tensor:
        return ravel(self._x).at[key].get()

    def __setitem__(self, key: Any, values: TensorLike) -> None:
        """The values are repeated, or cut short, to fit."""
        x, given = self._x, ravel(value_for(self._x, values))
        if not given.size:
            return
        with views.locked(x):
            place = ravel(x).at[key]
            if given.size > 1:
                old = place.get()
                given = tile(given, -(-old.size // given.size))[: old.size].reshape(old.shape) if old.ndim else given
            x[...] = place.set(given).reshape(x.shape)


@op
def put(x: Tensor, indices: TensorLike, values: TensorLike, mode: str) -> None:
    x.flat[ravel(in_range(indices, ravel(x), 0, mode))] = values


@op
def set_part(x: Tensor, name: str, values: TensorLike) -> None:
    """``x.real = values`` or ``x.imag = values``."""
    if x.dtype.kind != "c" and name == "imag":
        raise invalid(TypeError, f"a tensor of dtype {x.dtype} has no imaginary part to set. Convert it with astype.")
    with views.locked(x):
        new = x.real.at[...].set(values)
        if x.dtype.kind == "c":
            new = from_parts(new, x.imag) if name == "real" else from_parts(x.real, new)
        x[...] = new
