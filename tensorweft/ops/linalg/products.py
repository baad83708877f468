"""Products of vectors, matrices and tensors."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.shapes import Axes, Shape, broadcast_shapes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import MatMul
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, common_operands
from tensorweft.ops._shared.views import deliver
from tensorweft.ops.elementwise.complex_numbers import conjugated
from tensorweft.ops.linalg.contraction import contract
from tensorweft.ops.manipulation.joining import stack
from tensorweft.ops.manipulation.reshaping import moveaxis, reshaped

__all__ = ["cross", "dot", "inner", "kron", "matmul", "outer", "tensordot", "vdot", "vecdot"]


@op
def matmul(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a @ b``. Leading axes are a batch and broadcast; a vector is a row on the left and a column on the right.

    Two int8 operands give int32. 16-bit floats are added up in float32.

    >>> tw.matmul([[1, 2], [3, 4]], [10, 1]).tolist()
    [12, 34]
    """
    if not (type(a) is type(b) is Tensor and a._value.dtype is b._value.dtype):
        a, b = common_operands({"a": a, "b": b}).values()
    attrs = {"dtype": dtypes.int32 if a.dtype is dtypes.int8 else a.dtype}
    if len(left := a.shape) == len(right := b.shape) == 2 and left[1] == right[0]:
        return deliver(ENGINE.run_kernel(MatMul, {"a": a, "b": b}, attrs), out)
    if not a.shape or not b.shape:
        raise invalid(ValueError, f"a (shape {a.shape}) and b (shape {b.shape}) must each have an axis. Use a * b.")
    k = a.shape[-1]
    if k != b.shape[-min(b.ndim, 2)]:
        which = "second-to-last" if b.ndim > 1 else "only axis"
        message = f"the last axis of a (shape {a.shape}) must match the {which} of b (shape {b.shape})."
        raise invalid(ValueError, f"{message} Transpose or reshape one of them.")
    try:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        message = f"the leading axes of a (shape {a.shape}) and b (shape {b.shape}) must match or be 1."
        raise invalid(ValueError, f"{message} Reshape one, or add an axis with x[:, None].") from None
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    if b.ndim == 1:
        b = reshaped(b, (k, 1))
    if a.ndim == 1 or b.ndim == 2:
        a = reshaped(a, (math.prod(a.shape[:-1]), k))  # one tall product beats a batch of short ones
    return deliver(reshaped(ENGINE.run_kernel(MatMul, {"a": a, "b": b}, attrs), shape), out)


@op
def dot(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Sum products over the last axis of `a` and the second-to-last, or only, axis of `b`. A 0-d operand multiplies.

    >>> tw.dot([1, 2], [10, 1]).item()
    12
    """
    a, b = common_operands({"a": a, "b": b}).values()
    return deliver(_over_axes(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)]) if a.ndim and b.ndim else a * b, out)


@op
def inner(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Sum products over the last axes of `a` and `b`. A 0-d operand multiplies.

    >>> tw.inner([[1, 2], [3, 4]], [10, 1]).tolist()
    [12, 34]
    """
    a, b = common_operands({"a": a, "b": b}).values()
    return _over_axes(a, b, [a.ndim - 1], [b.ndim - 1]) if a.ndim and b.ndim else a * b


@op
def vdot(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The dot product of the flattened operands, with `a` conjugated.

    >>> tw.vdot([1j, 2], [1j, 3]).item()
    (7+0j)
    """
    a, b = common_operands({"a": a, "b": b}).values()
    if a.size != b.size:
        message = f"a (shape {a.shape}) and b (shape {b.shape}) must have the same number of elements."
        raise invalid(ValueError, f"{message} Broadcast one, or use vecdot.")
    return _over_axes(conjugated(reshaped(a, (a.size,))), reshaped(b, (b.size,)), [0], [0])


@op
def vecdot(a: TensorLike, b: TensorLike, /, out: Tensor | None = None, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along `axis`, with `a` conjugated. The other axes broadcast.

    >>> tw.vecdot([[1, 2], [3, 4]], [10, 1]).tolist()
    [12, 34]
    """
    a, b = common_operands({"a": a, "b": b}).values()
    check.rank(a=a, b=b, at_least=1)
    left, right = (moveaxis(x, check.axis(axis, x.ndim), -1) for x in (a, b))
    if left.shape[-1] != right.shape[-1]:
        message = f"a (shape {a.shape}) and b (shape {b.shape}) must have the same length on axis {axis}."
        raise invalid(ValueError, f"{message} Transpose one, or choose another axis.")
    shape = _stack_of_vectors(left, right)
    operands = {"a": conjugated(left)[..., None, :], "b": right[..., None]}
    return deliver(reshaped(ENGINE.run_kernel(MatMul, operands, {"dtype": a.dtype}), shape), out)


@op
def tensordot(a: TensorLike, b: TensorLike, /, axes: int | Sequence[Axes] = 2) -> Tensor:
    """Sum products over pairs of axes: the last `axes` of `a` with the first of `b`, or those in two sequences.

    >>> tw.tensordot(tw.ones((2, 3, 4)), tw.ones((3, 5)), axes=([1], [0])).shape
    (2, 4, 5)
    """
    a, b = common_operands({"a": a, "b": b}).values()
    if isinstance(axes, Iterable) and check.holds_several(axes):
        sides = list(axes)
    else:
        count = check.whole_number(axes, "axes")
        sides = [range(-count, 0), range(count)]
    given = [check.whole_numbers(side, "axes") for side in sides]
    if len(given) != 2 or len(given[0]) != len(given[1]):
        message = f"axes must be a number, or two sequences of one length, but got {brief(axes)}."
        raise invalid(ValueError, f"{message} Pair each axis of a with one of b.")
    for x, side in zip((a, b), given, strict=True):
        if any(not -x.ndim <= axis < x.ndim for axis in side):
            raise invalid(IndexError, f"axes {side} are out of range for shape {x.shape}. Sum over axes that it has.")
    return _over_axes(a, b, check.distinct_axes(given[0], a.ndim), check.distinct_axes(given[1], b.ndim))


@op
def outer(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The matrix of the products of each element of `a` with each of `b`.

    >>> tw.outer([1, 2], [10, 1]).tolist()
    [[10, 1], [20, 2]]
    """
    a, b = common_operands({"a": a, "b": b}).values()
    return deliver(reshaped(a, (a.size, 1)) * reshaped(b, (1, b.size)), out)


@op
def kron(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The Kronecker product: a block for each element of `a`, which is that element times `b`.

    >>> tw.kron([1, 10], [1, 2, 3]).tolist()
    [1, 2, 3, 10, 20, 30]
    """
    a, b = common_operands({"a": a, "b": b}).values()
    pairs = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    blocks = reshaped(a, tuple(length for count, _ in pairs for length in (count, 1)))
    within = reshaped(b, tuple(length for _, count in pairs for length in (1, count)))
    return reshaped(blocks * within, tuple(map(math.prod, pairs)))


@op
def cross(
    a: TensorLike, b: TensorLike, /, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """The cross products of the vectors along `axisa` and `axisb`, laid along `axisc`. `axis` sets all three.

    A vector of length 2 has a third component of zero. If both have, the result is the third component alone.

    >>> tw.cross([1, 0, 0], [0, 1, 0]).tolist()
    [0, 0, 1]
    """
    a, b = common_operands({"a": a, "b": b}).values()
    check.rank(a=a, b=b, at_least=1)
    dtype = a.dtype
    check.kind(dtype, "iufc", "numbers", "a and b")
    if axis is not None:
        axisa = axisb = axisc = axis
    wide = working_dtype(dtype) if dtype.kind == "f" else dtype
    u, v = (cast(moveaxis(x, check.axis(along, x.ndim), -1), wide) for x, along in ((a, axisa), (b, axisb)))
    if not {u.shape[-1], v.shape[-1]} <= {2, 3}:
        message = f"vectors must have length 2 or 3, but those of a have {u.shape[-1]} and those of b {v.shape[-1]}."
        raise invalid(ValueError, f"{message} Choose the axis that holds the components.")
    rank = len(_stack_of_vectors(u, v)) + 1

    def component(i: int, j: int) -> Tensor:
        # A missing component is left out, since as a zero it would make NaN of an infinity.
        if i >= u.shape[-1] or j >= v.shape[-1]:
            return -(u[..., j] * v[..., i])
        first = u[..., i] * v[..., j]
        return first - u[..., j] * v[..., i] if j < u.shape[-1] and i < v.shape[-1] else first

    if u.shape[-1] == v.shape[-1] == 2:
        return cast(component(0, 1), dtype)
    return cast(stack([component(1, 2), component(2, 0), component(0, 1)], check.axis(axisc, rank)), dtype)


@op
def multi_dot(arrays: Iterable[TensorLike], /, *, out: Tensor | None = None) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. The first and the last may be vectors.

    >>> tw.linalg.multi_dot([[1, 1], [[1, 2], [3, 4]], [10, 1]]).item()
    46
    """
    xs = list(common_operands({f"arrays[{i}]": x for i, x in enumerate(arrays)}).values())
    if len(xs) < 2:
        raise invalid(ValueError, f"arrays must hold two matrices or more, but holds {len(xs)}. Pass more.")
    if len(xs) == 2:
        return dot(xs[0], xs[1], out)
    terms = [tuple(range(i, i + 2)) for i in range(len(xs))]
    terms[0], terms[-1] = terms[0][xs[0].ndim == 1 :], terms[-1][: 1 if xs[-1].ndim == 1 else 2]
    shapes = [x.shape for x in xs]
    if list(map(len, terms)) != list(map(len, shapes)):
        message = f"arrays must be matrices, or vectors at the ends, but have shapes {shapes}."
        raise invalid(np.linalg.LinAlgError, f"{message} Use matmul for stacks.")
    if any(left[-1] != right[0] for left, right in itertools.pairwise(shapes)):
        message = f"the last axis of each matrix must match the first of the next, but shapes are {shapes}."
        raise invalid(ValueError, f"{message} Transpose or reorder them.")
    return deliver(contract(xs, terms, (*terms[0][:-1], *terms[-1][1:]), xs[0].dtype), out)


def _over_axes(a: Tensor, b: Tensor, a_axes: Sequence[int], b_axes: Sequence[int]) -> Tensor:
    partners = dict(zip(b_axes, a_axes, strict=True))
    for b_axis, a_axis in partners.items():
        if a.shape[a_axis] != b.shape[b_axis]:
            message = f"axis {a_axis} of a (shape {a.shape}) must match axis {b_axis} of b (shape {b.shape})."
            raise invalid(ValueError, f"{message} Transpose or reshape one of them.")
    terms = tuple(range(a.ndim)), tuple(partners.get(axis, a.ndim + axis) for axis in range(b.ndim))
    return contract((a, b), terms, tuple(label for label in terms[0] + terms[1] if label not in a_axes), a.dtype)


def _stack_of_vectors(a: Tensor, b: Tensor) -> Shape:
    try:
        return broadcast_shapes(a.shape[:-1], b.shape[:-1])
    except ValueError:
        message = f"the other axes of a ({a.shape[:-1]}) and of b ({b.shape[:-1]}) must match or be 1."
        raise invalid(ValueError, f"{message} Reshape one, or add an axis with x[:, None].") from None
