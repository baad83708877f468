"""Joining tensors, and splitting one into several views."""

import functools
import itertools
from collections.abc import Iterable

from tensorweft.engine import dtypes, geometry
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType, DTypeLike
from tensorweft.engine.errors import invalid
from tensorweft.engine.geometry import Geometry
from tensorweft.engine.op import op, view_op
from tensorweft.engine.shapes import ShapeLike, without_axes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.engine.tracing.interpreter import Attrs
from tensorweft.kernel_names import Concatenate, Slice
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import classify, common_operands, convert_to_tensor
from tensorweft.ops.dtypes import check_cast
from tensorweft.ops.manipulation.reshaping import atleast_3d, reshaped, sliced, view_along, with_rank

__all__ = [
    "append",
    "array_split",
    "concat",
    "concatenate",
    "dstack",
    "hsplit",
    "hstack",
    "split",
    "split_sizes",
    "stack",
    "unstack",
    "vsplit",
    "vstack",
]

_BYTES_OF_A_VIEW = 512
_FEW = 128


@op
def concatenate(
    arrays: Iterable[TensorLike],
    /,
    axis: int | None = 0,
    out: Tensor | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Tensor:
    """Join tensors along an existing axis. With ``axis=None`` they are flattened first.

    >>> tw.concatenate([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    xs = _tensors_to_join(arrays, dtype, casting)
    if axis is None:
        xs, axis = [reshaped(x, (x.size,)) for x in xs], 0
    first = xs[0]
    if first.ndim == 0:
        raise invalid(ValueError, "tensors must have an axis to join along, but got shape (). Use stack.")
    axis = check.axis(axis, first.ndim)
    for i, x in enumerate(xs):
        if x.ndim != first.ndim or without_axes(x.shape, (axis,)) != without_axes(first.shape, (axis,)):
            message = f"shapes must match except on axis {axis}, but arrays[0] has {first.shape} and arrays[{i}] has"
            raise invalid(ValueError, f"{message} {x.shape}. Reshape one, or choose another axis.")
    return views.deliver(ENGINE.run_kernel(Concatenate, {"xs": xs}, {"axis": axis}), out)


@op
def stack(
    arrays: Iterable[TensorLike],
    /,
    axis: int = 0,
    out: Tensor | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Tensor:
    """Join tensors of one shape along a new axis.

    >>> tw.stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    xs = _tensors_to_join(arrays, dtype, casting)
    shape = xs[0].shape
    for i, x in enumerate(xs):
        if x.shape != shape:
            message = f"shapes must match, but arrays[0] has {shape} and arrays[{i}] has {x.shape}."
            raise invalid(ValueError, f"{message} Broadcast them, or use concatenate.")
    axis = check.axis(axis, len(shape) + 1)
    each = check.shape((*shape[:axis], 1, *shape[axis:]))
    return views.deliver(ENGINE.run_kernel(Concatenate, {"xs": [reshaped(x, each) for x in xs]}, {"axis": axis}), out)


def _tensors_to_join(
    arrays: Iterable[TensorLike], dtype: DTypeLike | None = None, casting: str = "same_kind"
) -> list[Tensor]:
    operands = {f"arrays[{i}]": x for i, x in enumerate(check.sequence(arrays, "arrays"))}
    if not operands:
        raise invalid(ValueError, "arrays must hold a tensor to give the shape, but is empty. Pass at least one.")

    def joined_as(promoted: DType) -> DType:
        wanted = promoted if dtype is None else dtypes.as_dtype(dtype, promoted)
        if dtype is not None or casting != "same_kind":
            for x in operands.values():
                if type(x) not in dtypes.PYTHON_DEFAULTS:
                    check_cast(classify(x, "arrays").dtype, wanted, casting)
        return wanted

    return list(common_operands(operands, joined_as).values())


@op
def concat(
    arrays: Iterable[TensorLike],
    /,
    axis: int | None = 0,
    out: Tensor | None = None,
    *,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Tensor:
    """The Array API's name for `concatenate`.

    >>> tw.concat([[1, 2], [3]]).tolist()
    [1, 2, 3]
    """
    return concatenate(arrays, axis, out, dtype=dtype, casting=casting)


@op
def append(x: TensorLike, /, values: TensorLike, axis: int | None = None) -> Tensor:
    """`x` followed by `values`. With no axis both are flattened.

    >>> tw.append([[1, 2]], 3).tolist()
    [1, 2, 3]
    """
    return concatenate([x, values], axis)


@op
def vstack(arrays: Iterable[TensorLike], /, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Tensor:
    """Join along the first axis. Vectors are rows.

    >>> tw.vstack([[1, 2], [3, 4]]).tolist()
    [[1, 2], [3, 4]]
    """
    return concatenate([with_rank(x, 2) for x in _tensors_to_join(arrays, dtype, casting)])


@op
def hstack(arrays: Iterable[TensorLike], /, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Tensor:
    """Join along the second axis, or vectors end to end.

    >>> tw.hstack([[[1], [2]], [[3], [4]]]).tolist()
    [[1, 3], [2, 4]]
    """
    xs = [with_rank(x, 1) for x in _tensors_to_join(arrays, dtype, casting)]
    return concatenate(xs, int(xs[0].ndim > 1))


@op
def dstack(arrays: Iterable[TensorLike], /) -> Tensor:
    """Join along the third axis, after `atleast_3d`.

    >>> tw.dstack([[1, 2], [3, 4]]).tolist()
    [[[1, 3], [2, 4]]]
    """
    return concatenate([atleast_3d(x) for x in _tensors_to_join(arrays)], 2)


@view_op
def unstack(x: TensorLike, /, axis: int = 0, *, num: int | None = None) -> tuple[Tensor, ...]:
    """The tensors that `stack` would join along `axis`. If `num` is given there must be so many.

    >>> [column.tolist() for column in tw.unstack([[1, 2], [3, 4]], axis=1)]
    [[1, 3], [2, 4]]
    """
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=1)
    axis = check.axis(axis, x.ndim)
    if num is not None and check.length(num, "num") != x.shape[axis]:
        raise invalid(
            ValueError, f"num ({num}) must be the length of axis {axis} of x (shape {x.shape}). Leave it out."
        )
    check.room(x.shape[axis], _BYTES_OF_A_VIEW, "parts")
    if x.ndim == 1:  # as in NumPy, the elements of a vector are copies
        return tuple([sliced(x, (i,)) for i in range(x.shape[0])])
    layers = (_few_layers if x.shape[axis] <= _FEW else _layers)(views.geometry_of(x), axis)
    return tuple([views.view_by(Slice, x, attrs, found) for attrs, found in layers])


def _layers(given: Geometry, axis: int) -> list[tuple[Attrs, Geometry]]:
    whole = tuple(map(range, given.shape))
    before, after, step = whole[:axis], whole[axis + 1 :], given.strides[axis]
    first = geometry.sliced(given, (*before, 0, *after))
    return [({"index": (*before, i, *after)}, geometry.moved(first, i * step)) for i in whole[axis]]


_few_layers = functools.lru_cache(maxsize=64)(_layers)


def _between(x: Tensor, axis: int, bounds: Iterable[int]) -> list[Tensor]:
    return [view_along(x, axis, start, stop) for start, stop in itertools.pairwise(bounds)]


def _split(x: TensorLike, sections: ShapeLike, axis: int, *, evenly: bool) -> list[Tensor]:
    x = convert_to_tensor(x, "x")
    axis = check.axis(axis, x.ndim)
    length, numbers = x.shape[axis], check.whole_numbers(sections, "indices_or_sections")
    if check.holds_several(sections):
        return _between(x, axis, [0, *numbers, length])
    (count,) = numbers
    if count <= 0:
        kind = ZeroDivisionError if evenly and count == 0 else ValueError
        raise invalid(kind, f"there must be at least one section, but got {count}. Pass a positive number.")
    check.room(count, _BYTES_OF_A_VIEW, "parts")
    size, longer = divmod(length, count)
    if evenly and longer:
        raise invalid(ValueError, f"{count} equal sections do not make an axis of length {length}. Use array_split.")
    return _between(x, axis, (i * size + min(i, longer) for i in range(count + 1)))


@view_op
def split(x: TensorLike, /, indices_or_sections: ShapeLike, axis: int = 0) -> list[Tensor]:
    """Cut into so many equal parts, or before each of these positions.

    >>> [part.tolist() for part in tw.split(tw.arange(5), [1, 3])]
    [[0], [1, 2], [3, 4]]
    """
    return _split(x, indices_or_sections, axis, evenly=True)


@view_op
def array_split(x: TensorLike, /, indices_or_sections: ShapeLike, axis: int = 0) -> list[Tensor]:
    """Like `split`, but the first parts may be longer by one.

    >>> [part.tolist() for part in tw.array_split(tw.arange(5), 2)]
    [[0, 1, 2], [3, 4]]
    """
    return _split(x, indices_or_sections, axis, evenly=False)


@view_op
def vsplit(x: TensorLike, /, indices_or_sections: ShapeLike) -> list[Tensor]:
    """`split` along the first of two or more axes.

    >>> [part.shape for part in tw.vsplit(tw.zeros((4, 3)), 2)]
    [(2, 3), (2, 3)]
    """
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=2)
    return split(x, indices_or_sections)


@view_op
def hsplit(x: TensorLike, /, indices_or_sections: ShapeLike) -> list[Tensor]:
    """`split` along the second axis, or along a vector.

    >>> [part.shape for part in tw.hsplit(tw.zeros((3, 4)), 2)]
    [(3, 2), (3, 2)]
    """
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=1)
    return split(x, indices_or_sections, int(x.ndim > 1))


@view_op
def split_sizes(x: TensorLike, /, sizes: ShapeLike, axis: int = 0) -> list[Tensor]:
    """Cut into parts of these lengths. One may be -1: whatever is left.

    >>> [part.tolist() for part in tw.split_sizes(tw.arange(4), [1, 3])]
    [[0], [1, 2, 3]]
    """
    x = convert_to_tensor(x, "x")
    axis = check.axis(axis, x.ndim)
    asked = check.whole_numbers(sizes, "sizes")
    lengths = [x.shape[axis] - sum(asked) - 1 if each == -1 and asked.count(-1) == 1 else each for each in asked]
    if sum(lengths) != x.shape[axis] or any(each < 0 for each in lengths):
        message = f"sizes {asked} must be lengths that add up to {x.shape[axis]}, that of axis {axis}."
        raise invalid(ValueError, f"{message} Correct them, or write -1 for one.")
    return _between(x, axis, itertools.accumulate(lengths, initial=0))
