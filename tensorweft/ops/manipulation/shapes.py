"""Questions about shapes."""

import math
from collections.abc import Iterable

from tensorweft.engine import dtypes, shapes
from tensorweft.engine.dtypes import DTypeLike
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.shapes import Axes, Shape, ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import backend_of, convert_to_tensor, shape_of

__all__ = ["broadcast_gradient_args", "broadcast_shapes", "ndim", "shape_n", "size"]


@op
def ndim(x: TensorLike, /) -> int:
    """The number of axes.

    >>> tw.ndim([[1, 2]])
    2
    """
    return len(shape_of(x))


@op
def size(x: TensorLike, /, axis: Axes | None = None) -> int:
    """The number of elements, in all or along some axes.

    >>> tw.size([[1, 2, 3], [4, 5, 6]]), tw.size([[1, 2, 3]], 1)
    (6, 3)
    """
    shape = shape_of(x)
    return math.prod(shape[each] for each in check.axes(axis, len(shape)))


@op
def shape_n(inputs: Iterable[TensorLike], /, out_type: DTypeLike = "int32") -> list[Tensor]:
    """The shape of each tensor, as a tensor.

    >>> [shape.tolist() for shape in tw.shape_n([tw.zeros((2, 3)), 1.0])]
    [[2, 3], []]
    """
    things, dtype = check.sequence(inputs, "inputs"), dtypes.as_dtype(out_type)
    check.kind(dtype, "iu", "an integer dtype", "out_type")
    return [convert_to_tensor(shape_of(x), "a shape", dtype=dtype, backend=backend_of([x, *things])) for x in things]


@op
def broadcast_shapes(*args: ShapeLike) -> Shape:
    """The shape that tensors of these shapes broadcast to.

    >>> tw.broadcast_shapes((2, 1), (3,))
    (2, 3)
    """
    given = [check.shape(each) for each in args]
    try:
        return shapes.broadcast_shapes(*given)
    except ValueError:
        message = f"counted from the end, the axes of {' and '.join(map(str, given))} must match or be 1."
        raise invalid(ValueError, f"{message} Add axes of length 1 where they belong.") from None


@op
def broadcast_gradient_args(shape_a: ShapeLike, shape_b: ShapeLike, /) -> tuple[Tensor, Tensor]:
    """For each of two broadcast operands, the axes of the result over which its gradient is summed.

    >>> [axes.tolist() for axes in tw.broadcast_gradient_args((2, 3, 1), (4,))]
    [[2], [0, 1]]
    """
    a, b, backend = check.shape(shape_a), check.shape(shape_b), backend_of([shape_a, shape_b])
    result = broadcast_shapes(a, b)
    first, second = (
        convert_to_tensor(shapes.stretched_axes(each, result), "axes", dtype=dtypes.int32, backend=backend)
        for each in (a, b)
    )
    return first, second
