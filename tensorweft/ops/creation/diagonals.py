"""Diagonals and triangles."""

from tensorweft.engine import geometry
from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.op import op, view_op
from tensorweft.engine.promotion import numeric
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check, overflow, views
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops.creation.basic import arange, diagonal_columns, ones, zeros
from tensorweft.ops.elementwise import where
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import broadcast_to, flip, ravel, reshaped

__all__ = ["diag", "diagflat", "diagonal", "trace", "tri", "tril", "triu", "vander"]


def _flat_diagonal(rows: int, columns: int, k: int) -> slice:
    """Where diagonal `k` lies in a flattened matrix."""
    start = k if k >= 0 else -k * columns
    count = max(0, min(rows + min(k, 0), columns - max(k, 0)))
    return slice(start, start + count * (columns + 1), columns + 1)


@view_op
def diagonal(x: TensorLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A read-only view of the diagonal of two axes, `offset` above the main one. It becomes the last axis.

    >>> tw.diagonal([[1, 2, 3], [4, 5, 6]], 1).tolist()
    [2, 6]
    """
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=2)
    first, second = check.distinct_axes((axis1, axis2), x.ndim)
    found = geometry.diagonal(views.geometry_of(x), first, second, check.whole_number(offset, "offset"))
    if 0 in found.shape:
        return zeros(found.shape, x.dtype, device=x.device)
    return views.view_at(x, geometry.read_only(found), x.dtype)


@op
def trace(
    x: TensorLike,
    /,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum of a `diagonal`.

    >>> tw.trace([[1, 2], [3, 4]]).tolist()
    5
    """
    return diagonal(x, offset, axis1, axis2).sum(-1, dtype, out)


@op
def diagflat(x: TensorLike, /, k: int = 0) -> Tensor:
    """A square matrix with the elements of `x` on diagonal `k`, and zeros elsewhere.

    >>> tw.diagflat([[1], [2]]).tolist()
    [[1, 0], [0, 2]]
    """
    x, k = ravel(x), check.whole_number(k, "k")
    side = x.size + abs(k)
    flat = zeros(side * side, x.dtype, device=x.device)
    flat[_flat_diagonal(side, side, k)] = x
    return reshaped(flat, (side, side))


@view_op
def diag(x: TensorLike, /, k: int = 0) -> Tensor:
    """The `diagonal` `k` of a matrix, or the matrix that has a vector there.

    >>> tw.diag([1, 2]).tolist()
    [[1, 0], [0, 2]]
    """
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=1, at_most=2)
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


@op
def tri(
    N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
) -> Tensor:
    """An N by M matrix with ones on and below diagonal `k`, and zeros above.

    >>> tw.tri(2, 3, dtype="int32").tolist()
    [[1, 0, 0], [1, 1, 0]]
    """
    rows = check.length(N, "N")
    columns = rows if M is None else check.length(M, "M")
    last = diagonal_columns(rows, columns, k, device)
    return cast(last[:, None] >= arange(columns, device=last.device), as_dtype(float if dtype is None else dtype))


def _triangle(x: TensorLike, k: int, *, lower: bool) -> Tensor:
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=1)
    rows, columns = (x.shape * 2)[-2:]  # a vector is each row of a square
    mask = tri(rows, columns, check.offset(k, "k") - int(not lower), bool, device=x.device)
    return where(mask, x, False) if lower else where(mask, False, x)


@op
def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`.

    >>> tw.tril([[1, 2], [3, 4]]).tolist()
    [[1, 0], [3, 4]]
    """
    return _triangle(x, k, lower=True)


@op
def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`.

    >>> tw.triu([[1, 2], [3, 4]]).tolist()
    [[1, 2], [0, 4]]
    """
    return _triangle(x, k, lower=False)


@op
def vander(x: TensorLike, /, N: int | None = None, increasing: bool = False) -> Tensor:
    """The powers 0 to ``N - 1`` of a vector as columns, by default the highest first.

    >>> tw.vander([2, 3], 3).tolist()
    [[4, 2, 1], [9, 3, 1]]
    """
    x = convert_to_tensor(x, "x")
    check.rank(x=x, at_least=1, at_most=1)
    x, count = cast(x, numeric(x.dtype)), x.size if N is None else check.length(N, "N")
    factors = broadcast_to(x[:, None], (x.size, max(count - 1, 0)))
    if overflow.is_watched(x.dtype, x.dtype, None):
        higher = overflow.checked_by_estimate(lambda wide: factors.cumprod(1, wide), x.dtype, 'Give x dtype="int64".')
    else:
        higher = factors.cumprod(1)
    powers = concatenate([ones((x.size, min(count, 1)), x.dtype, device=x.device), higher], 1)
    return powers if increasing else flip(powers, 1)
