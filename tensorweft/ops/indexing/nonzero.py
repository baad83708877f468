"""Finding the nonzero elements. The size of a result depends on the data, so that one number is read back."""

import math

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import accumulated
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import Shape, ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import NonZero, ScatterAdd
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, classify, convert_to_tensor, host_array, realize
from tensorweft.ops.creation.basic import arange, zeros
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.bounds import check_within
from tensorweft.ops.manipulation.joining import stack
from tensorweft.ops.manipulation.reshaping import reshaped

__all__ = ["argwhere", "flatnonzero", "nonzero", "unravel_index"]


@op
def flatnonzero(x: TensorLike, /) -> Tensor:
    """The positions of the nonzero elements in the flattened tensor.

    >>> tw.flatnonzero([[0, 5], [7, 0]]).tolist()
    [1, 2]
    """
    x = convert_to_tensor(x, "x")
    if x.size > 2**31:
        raise invalid(ValueError, f"positions are int32, but x has {x.size} elements. Work on it in parts.")
    mask = reshaped(x if x.dtype is dtypes.bool_ else x != 0, (x.size,))
    return ENGINE.run_kernel(NonZero, {"x": mask}, {"size": mask.sum().item() if x.size else 0})


@register_decomposition(NonZero)
def _compact(x: Tensor, size: int) -> Tensor:
    places = where(x, x.cumsum() - 1, size)
    inputs = {"updates": arange(x.size, device=x.device), "indices": places}
    return ENGINE.run_kernel(ScatterAdd, inputs, {"axis": 0, "size": size})


@op
def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """The positions of the nonzero elements, in row-major order: a vector for each axis.

    >>> [positions.tolist() for positions in tw.nonzero([[0, 5], [7, 0]])]
    [[0, 1], [1, 0]]
    """
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=1)
    return _unraveled(flatnonzero(x), x.shape, "C")


@op
def argwhere(x: TensorLike, /) -> Tensor:
    """The positions of the nonzero elements, a row for each.

    >>> tw.argwhere([[0, 5], [7, 0]]).tolist()
    [[0, 1], [1, 0]]
    """
    x = convert_to_tensor(x, "x")
    return stack(nonzero(x), 1) if x.ndim else zeros((flatnonzero(x).size, 0), dtypes.int32, device=x.device)


@op
def unravel_index(indices: TensorLike, /, shape: ShapeLike, order: str = "C") -> tuple[Tensor, ...]:
    """Turn positions in a flattened tensor of this shape into a position on each axis.

    >>> [positions.tolist() for positions in tw.unravel_index([1, 5], (2, 3))]
    [[0, 1], [1, 2]]
    """
    check.one_of(order, ("C", "F"), "order")
    lengths, source = check.shape(shape), classify(indices, "indices")
    check.kind(source.dtype, "iu", "of an integer dtype", "indices")
    size, flat = math.prod(lengths), realize(source, "indices", source.dtype, None)
    message = f"position {{value}} is out of range for shape {lengths}, which has {size} elements. Count from 0."
    given = flat if isinstance(source, Tensor) else host_array(source, "indices", flat.dtype)
    check_within(given, 0, size - 1, message, ValueError)
    return _unraveled(flat, lengths, order)


def _unraveled(flat: Tensor, lengths: Shape, order: str) -> tuple[Tensor, ...]:
    rest = cast(flat, accumulated(flat.dtype) if math.prod(lengths) < 2**31 else dtypes.uint64)
    positions = []
    for length in (lengths[::-1] if order == "C" else lengths)[:-1]:
        positions.append(cast(rest % length, flat.dtype))
        rest = rest // length
    positions += [cast(rest, flat.dtype)._snapshot()] * bool(lengths)
    return tuple(positions[::-1] if order == "C" else positions)
