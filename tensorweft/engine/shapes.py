"""Shape arithmetic that ops and kernels share."""

import functools
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, SupportsIndex, TypeAlias

Shape: TypeAlias = tuple[int, ...]

Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

Pairs: TypeAlias = tuple[tuple[int, int], ...]

Index: TypeAlias = tuple[int | range | None, ...]
"""A basic index in normal form: a position or a range for each axis, and None for each new axis."""


@functools.lru_cache(maxsize=4096)
def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to. Raises ValueError if there is none."""
    lengths = []
    for column in zip_longest(*map(reversed, shapes), fillvalue=1):
        (length,) = set(column) - {1} or {1}
        lengths.append(length)
    return tuple(reversed(lengths))


@functools.lru_cache(maxsize=1024)
def fits(given: Shape, target: Shape) -> bool:
    """Whether `given` broadcasts to `target`."""
    pairs = zip(reversed(given), reversed(target), strict=False)
    return len(given) <= len(target) and all(have in (1, want) for have, want in pairs)


def indexed_shape(index: Index) -> Shape:
    return tuple(1 if part is None else len(part) for part in index if not isinstance(part, int))


def along(shape: Shape, axis: int, positions: range) -> Index:
    """The index that picks `positions` on one axis and everything on the others."""
    return tuple(positions if i == axis else range(length) for i, length in enumerate(shape))


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def without_axes(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(length for i, length in enumerate(shape) if i not in axes)


def with_unit_axes(shape: Shape, axes: tuple[int, ...]) -> Shape:
    """`shape` after a reduction over `axes` that keeps them."""
    return tuple(1 if i in axes else length for i, length in enumerate(shape))


def matmul_shape(a: Shape, b: Shape) -> Shape:
    return (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])


def dilated(lengths: Shape, steps: Shape) -> Shape:
    """The extent of `lengths` elements that lie `steps` apart, for each axis."""
    return tuple(max((length - 1) * step + 1, 0) for length, step in zip(lengths, steps, strict=True))


def conv_shape(x: Shape, weight: Shape, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape) -> Shape:
    axes = zip(dilated(x[2:], spread), dilated(weight[2:], dilation), padding, stride, strict=True)
    return (x[0], weight[0], *((length + sum(sides) - span) // step + 1 for length, span, sides, step in axes))


def pool_shape(x: Shape, window: Shape, stride: Shape, padding: Pairs, dilation: Shape) -> Shape:
    rank = len(window)
    return (*x[:-rank], *conv_shape((1, 1, *x[-rank:]), (1, 1, *window), stride, padding, dilation, (1,) * rank)[2:])


def stretched_axes(shape: Shape, result: Shape) -> list[int]:
    """The axes of `result` that broadcasting added to `shape`, or repeated."""
    extra = len(result) - len(shape)
    return [axis for axis, length in enumerate(result) if axis < extra or length != shape[axis - extra]]


def bitcast_shape(shape: Shape, itemsize: int, new_itemsize: int) -> Shape:
    return (*shape[:-1], shape[-1] * itemsize // new_itemsize) if shape else ()


def attention_shape(q: Any, k: Any, v: Any, mask: Any, lengths: Any) -> Shape:
    """The shape of attention's result. The arguments may be anything that has a shape."""
    batch = broadcast_shapes(*(x.shape[:-2] for x in (q, k, v, mask, lengths) if x is not None))
    return (*batch, q.shape[-2], v.shape[-1])


def attention_gradient_shapes(q: Any, k: Any, v: Any, dy: Any, needed: tuple[str, ...]) -> list[Shape]:
    """The shapes of AttentionGradient's results."""
    return [(*dy.shape[:-2], *{"q": q, "k": k, "v": v}[name].shape[-2:]) for name in needed]
