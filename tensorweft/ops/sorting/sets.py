"""Tensors as sets. All but `isin` read the size of their result from the device."""

from typing import Any, NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.op import op
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.along_axis import detached, merged_last, picked, unsorted
from tensorweft.ops._shared.convert import backend_of, cast, convert_to_tensor
from tensorweft.ops.creation.basic import full, ones, zeros
from tensorweft.ops.elementwise import imag, isnan, minimum, real
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.indexing.nonzero import flatnonzero
from tensorweft.ops.manipulation.joining import concatenate, stack
from tensorweft.ops.manipulation.reshaping import moveaxis, part, ravel, reshaped
from tensorweft.ops.scan import cumsum
from tensorweft.ops.sorting.basic import argsort, sort
from tensorweft.ops.sorting.searching import comparable, search

__all__ = ["isin", "list_diff", "setdiff1d", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _changes(ordered: Tensor, equal_nan: bool) -> Tensor:
    """Whether each element differs from the one before it on the last axis. The first does."""
    axis = ordered.ndim - 1
    later, earlier = part(ordered, axis, slice(1, None)), part(ordered, axis, slice(-1))
    differs = later != earlier
    if equal_nan and ordered.dtype.kind in "fc":
        differs = differs & ~isnan(earlier)  # only NaN follows NaN
    first = ones((*ordered.shape[:-1], min(ordered.shape[-1], 1)), dtypes.bool_, device=ordered.device)
    return concatenate([first, differs], -1)


def _lexical_order(columns: Tensor) -> Tensor:
    """The `argsort` of the columns of a matrix, by their first row, then their second, and so on.

    Each round replaces the elements by their ranks and joins the rows in pairs, so long columns take few sorts.
    """
    height, count = columns.shape
    if columns.dtype.kind == "c":
        columns = reshaped(stack([real(columns), imag(columns)], 1), (2 * height, count))
    while len(columns) > 1:
        order = argsort(columns)
        ranks = cast(unsorted(cumsum(_changes(picked(columns, order), True), -1), order), dtypes.int64)
        if len(ranks) % 2:
            ranks = concatenate([ranks, part(ranks, 0, slice(-1, None))])
        columns = part(ranks, 0, slice(0, None, 2)) * count + part(ranks, 0, slice(1, None, 2))
    return argsort(ravel(columns) if height else zeros(count, device=columns.device))


@op
def unique(
    x: TensorLike,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements in order, or with `axis` the distinct slices, among which NaN never equals NaN.

    On request it returns a tuple, with these as int32: where each first occurs, which of them each element of `x`
    is, and how often each occurs. The result is in order whatever `sorted` says.

    >>> [each.tolist() for each in tw.unique([5, 2, 5], return_inverse=True, return_counts=True)]
    [[2, 5], [1, 0, 1], [1, 2]]
    """
    x = convert_to_tensor(x, "x")
    axis = None if axis is None else check.axis(axis, x.ndim)
    if axis is None or x.ndim == 1:
        items, along = ravel(x), 0
        if not (return_index or return_inverse):
            ordered = sort(items)
            starts = flatnonzero(_changes(ordered, equal_nan))
            values = unchecked_take(ordered, starts)
            return (values, _run_lengths(starts, x.size)) if return_counts else values
        order = argsort(items)
        changes = _changes(unchecked_take(detached(items), order), equal_nan)
    else:
        items, along = x, axis
        columns = moveaxis(merged_last(detached(x), tuple(each for each in range(x.ndim) if each != axis)), 0, 1)
        order = _lexical_order(columns)
        changes = _changes(unchecked_take(columns, order, 1), False).any(0) if len(columns) else order == 0
    starts = flatnonzero(changes)
    firsts = unchecked_take(order, starts)
    results = [unchecked_take(items, firsts, along)]
    if return_index:
        results.append(firsts)
    if return_inverse:
        results.append(reshaped(unsorted(cumsum(changes) - 1, order), x.shape if axis is None else order.shape))
    if return_counts:
        results.append(_run_lengths(starts, order.size))
    return tuple(results) if len(results) > 1 else results[0]


def _run_lengths(starts: Tensor, total: int) -> Tensor:
    return part(concatenate([starts, full(1, total, starts.dtype, device=starts.device)]), 0, slice(1, None)) - starts


@op
def unique_all(x: TensorLike, /) -> UniqueAllResult:
    """All four results of `unique`, by name. Each NaN is distinct.

    >>> tw.unique_all([5, 2, 5]).indices.tolist()
    [1, 0]
    """
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


@op
def unique_counts(x: TensorLike, /) -> UniqueCountsResult:
    """The distinct `values` and their `counts`. Each NaN is distinct.

    >>> tw.unique_counts([5, 2, 5]).counts.tolist()
    [1, 2]
    """
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


@op
def unique_inverse(x: TensorLike, /) -> UniqueInverseResult:
    """The distinct `values`, and the `inverse_indices` that rebuild `x` from them. Each NaN is distinct.

    >>> tw.unique_inverse([5, 2, 5]).inverse_indices.tolist()
    [1, 0, 1]
    """
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


@op
def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct elements, in order. Each NaN is distinct.

    >>> tw.unique_values([5, 2, 5]).tolist()
    [2, 5]
    """
    values: Tensor = unique(x, equal_nan=False)
    return values


@op
def isin(
    element: TensorLike,
    test_elements: TensorLike,
    /,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Tensor:
    """Whether each of `element` is among `test_elements`, or with `invert` is not. NaN never is.

    It sorts `test_elements` and searches them, so `assume_unique` and `kind` change nothing.

    >>> tw.isin([1, 2, 3], [3, 1]).tolist()
    [True, False, True]
    """
    if kind is not None:
        check.one_of(kind, ("sort", "table"), "kind")
    if isinstance(test_elements, set | frozenset):
        test_elements = list(test_elements)
    values, members = map(detached, comparable({"element": element, "test_elements": test_elements}))
    if members.size == 0:
        return full(values.shape, bool(invert), device=values.device)
    table = sort(members, axis=None)
    nearest = unchecked_take(table, minimum(search(table, values, "left"), table.size - 1))
    return nearest != values if invert else nearest == values


@op
def setdiff1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """The distinct elements of `ar1` that are not in `ar2`, in order; with `assume_unique`, in the order they had.

    >>> tw.setdiff1d([4, 1, 4, 2], [2]).tolist()
    [1, 4]
    """
    x = ravel(convert_to_tensor(ar1, "ar1", backend=backend_of([ar2])))
    x = x if assume_unique else sort(x)
    kept = isin(x, ar2, invert=True)
    return unchecked_take(x, flatnonzero(kept if assume_unique else kept & _changes(x, True)))


@op
def list_diff(x: TensorLike, y: TensorLike, index_dtype: DTypeLike = "int32") -> tuple[Tensor, Tensor]:
    """The elements of the vector `x` that are not in `y`, in their order and with repeats, and their positions.

    >>> values, positions = tw.list_diff([4, 1, 4, 2], [1])
    >>> values.tolist(), positions.tolist()
    ([4, 4, 2], [0, 2, 3])
    """
    x, dtype = convert_to_tensor(x, "x", backend=backend_of([y])), as_dtype(index_dtype)
    check.rank(x=x, at_least=1, at_most=1)
    check.kind(dtype, "iu", "an integer dtype", "index_dtype")
    positions = flatnonzero(isin(x, y, invert=True))
    return unchecked_take(x, positions), cast(positions, dtype)
