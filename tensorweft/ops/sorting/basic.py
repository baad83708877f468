"""Sorting. Every sort is stable, NaN is the largest value, and complex numbers go by their real part first."""

from typing import Any

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import Axes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import ArgPartition, ArgSort, Partition, Sort, TopK
from tensorweft.ops._shared import check
from tensorweft.ops._shared.along_axis import picked
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.ops._shared.views import own_copy
from tensorweft.ops.manipulation.reshaping import moveaxis, part, ravel

__all__ = ["argpartition", "argsort", "partition", "sort", "top_k"]

FEW_PLACES = 16
"""For more, a sort is quicker than selecting each."""
_SHORT_ROW = 2048  # a GPU sorts it in one dispatch


def _with_axis(name: str, x: Any, axis: Any) -> tuple[Tensor, int]:
    x = convert_to_tensor(x, "x")
    if axis is None or (name == ArgSort and x.ndim == 0):
        x, axis = ravel(x), axis or 0
    return x, check.axis(axis, x.ndim)


def _sorted(name: str, x: Tensor, axis: int, descending: bool = False) -> Tensor:
    if axis in (-1, x.ndim - 1):
        return ENGINE.run_kernel(name, {"x": x}, {"descending": bool(descending)})
    return moveaxis(ENGINE.run_kernel(name, {"x": moveaxis(x, axis, -1)}, {"descending": bool(descending)}), -1, axis)


def partly_sorted(rows: Tensor, places: tuple[int, ...]) -> Tensor:
    """Rows that have, at each of `places`, the element that sorting would put there."""
    return ENGINE.run_kernel(Partition, {"x": rows}, {"places": places})


@register_decomposition(Partition)
def _partition(x: Tensor, places: tuple[int, ...]) -> Tensor:
    return sort(x)


@register_decomposition(ArgPartition)
def _argpartition(x: Tensor, places: tuple[int, ...]) -> Tensor:
    return argsort(x)


@register_decomposition(TopK)
def _top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    positions = own_copy(part(argsort(x, descending=True), x.ndim - 1, slice(k)))  # frees the other positions
    return picked(x, positions), positions


def _check_kind(kind: Any, stable: bool | None) -> None:
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise invalid(ValueError, f"kind {brief(kind)} is none of NumPy's. Leave it out: every sort is stable.")
    if kind is not None and stable is not None:
        raise invalid(ValueError, f"kind={kind!r} and stable={stable} cannot both be given. Leave out kind.")


def _partitioned(name: str, x: Any, kth: Any, axis: Any, kind: Any) -> Tensor:
    check.one_of(kind, ("introselect",), "kind")
    x, axis = _with_axis(name, x, axis)
    length = x.shape[axis]
    places = check.whole_numbers(kth, "kth")
    for position in places:
        if x.size and not -length <= position < length:
            message = f"kth {position} is out of range for an axis of length {length}."
            raise invalid(ValueError, f"{message} Use a position from {-length} to {length - 1}.")
    if x.size == 0 or length <= _SHORT_ROW or not 0 < len(places) <= FEW_PLACES:
        return _sorted(name, x, axis)
    kernel, places = ArgPartition if name == ArgSort else Partition, tuple(sorted({at % length for at in places}))
    return moveaxis(ENGINE.run_kernel(kernel, {"x": moveaxis(x, axis, -1)}, {"places": places}), -1, axis)


@op
def sort(
    x: TensorLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Tensor:
    """The elements in order along an axis, or flattened. The sort is stable whatever `kind` and `stable` say.

    >>> tw.sort([3.0, float("nan"), 1.0]).tolist()
    [1.0, 3.0, nan]
    """
    _check_kind(kind, stable)
    return _sorted(Sort, *_with_axis(Sort, x, axis), descending)


@op
def argsort(
    x: TensorLike,
    /,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Tensor:
    """The positions, as int32, that put `x` in order. Equal elements keep their order, when descending too.

    >>> tw.argsort([2, 1, 2], descending=True).tolist()
    [0, 2, 1]
    """
    _check_kind(kind, stable)
    return _sorted(ArgSort, *_with_axis(ArgSort, x, axis), descending)


@op
def partition(x: TensorLike, /, kth: Axes, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """Put the `kth` smallest elements in their sorted places, with no larger one before and no smaller one after.

    The order of the others is unspecified, as in NumPy, and may differ between backends.

    >>> tw.partition([7, 1, 4], 1)[1].item()
    4
    """
    return _partitioned(Sort, x, kth, axis, kind)


@op
def argpartition(x: TensorLike, /, kth: Axes, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """The positions, as int32, that partition `x`.

    >>> tw.argpartition([7, 1, 4], 1)[1].item()
    2
    """
    return _partitioned(ArgSort, x, kth, axis, kind)


@op
def top_k(x: TensorLike, /, k: int = 1, sorted: bool = True, *, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest elements along an axis, and their positions as int32. Of equal ones the first comes first.

    They are in descending order, whatever `sorted` says.

    >>> values, positions = tw.top_k([1, 9, 4, 9], 3)
    >>> values.tolist(), positions.tolist()
    ([9, 9, 4], [1, 3, 2])
    """
    x = convert_to_tensor(x, "x")
    axis, k = check.axis(axis, x.ndim), check.length(k, "k")
    if k > x.shape[axis]:
        raise invalid(ValueError, f"k ({k}) exceeds axis {axis} of x (shape {x.shape}). Use at most {x.shape[axis]}.")
    values, positions = ENGINE.run_kernel(TopK, {"x": moveaxis(x, axis, -1)}, {"k": k})
    return moveaxis(values, -1, axis), moveaxis(positions, -1, axis)
