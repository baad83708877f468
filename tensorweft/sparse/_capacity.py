"""Results whose size depends on the data. It is read back if it can be, and otherwise they are padded to a bound."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import UnknownValueError, invalid, prefixing_errors
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import NonZero
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.assertions import within
from tensorweft.ops.creation.basic import arange, ones_like, zeros
from tensorweft.ops.elementwise import where
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import part
from tensorweft.ops.segments.sorted_segments import added_at, rows_at
from tensorweft.transforms.pytree.nodes import CAPACITY

_MOST_ENTRIES = 2**31 - 1
_LOOSEST_BOUND = 2**22


@contextlib.contextmanager
def capacity(entries: int) -> Iterator[None]:
    """Under `jit`, pad each result whose size depends on the data to at most so many entries. More are an error.

    Without it a result is padded to the most that it could need. Where the size can be read, it has no effect.

    >>> @tw.jit
    ... def compress(x):
    ...     with tw.sparse.capacity(2):
    ...         return tw.sparse.SparseTensor.from_dense(x)
    >>> compress(tw.array([0, 0, 7, 0])).values.tolist()
    [7, 0]
    """
    with prefixing_errors("capacity"):
        token = CAPACITY.set(check.length(entries, "entries"))
    try:
        yield
    finally:
        CAPACITY.reset(token)


def room(count: Tensor, bound: int, *, is_loose: bool = False) -> tuple[int, bool]:
    """The size for `count` entries, and whether it may include padding. A loose bound is far above the usual count."""
    if count._readable():
        if (size := count.item()) > _MOST_ENTRIES:
            message = f"a result holds at most {_MOST_ENTRIES:,} entries, but this one needs {size:,}."
            raise invalid(MemoryError, f"{message} Work on it in parts.")
        return size, False
    chosen = CAPACITY.get()
    if chosen is None and is_loose and bound > _LOOSEST_BOUND:
        message = f"the size of the result depends on the data, and could be {bound:,} entries."
        raise invalid(UnknownValueError, f"{message} Under jit or vmap, bound it with tw.sparse.capacity.")
    size = bound if chosen is None else min(bound, chosen)
    if size < bound:
        message = f"a result needs {{value}} entries, but has room for {size}. Raise tw.sparse.capacity."
        within(count, 0, size, ValueError, message)
    return size, size > 0


def numbered(x: Tensor) -> Tensor:
    return arange(len(x), device=x.device)


def sources(places: Tensor, size: int) -> Tensor:
    """For each of `size` places, the position in `places` that names it, or else one past the end."""
    return added_at(numbered(places) - len(places), places, size) + len(places)


def positions_of(mask: Tensor) -> tuple[Tensor, bool]:
    """Those of the true elements, and whether padding may follow, which lies past the end."""
    size, padded = room(mask.sum(), len(mask))
    if padded:
        return sources(where(mask, mask.cumsum() - 1, size), size), True
    if not size:
        return zeros(0, dtypes.int32, device=mask.device), False
    return ENGINE.run_kernel(NonZero, {"x": mask}, {"size": size}), False


def splits_of(lengths: Tensor) -> Tensor:
    return concatenate([zeros(1, dtypes.int32, device=lengths.device), cast(lengths, dtypes.int32).cumsum()])


def owners_of(splits: Tensor, size: int) -> Tensor:
    """For each of `size` positions, its row. Those after the last row get the number of rows."""
    ends = part(splits, 0, slice(1, None))
    return added_at(ones_like(ends), ends, size).cumsum()


class Spans(NamedTuple):
    """Ranges of positions, laid end to end."""

    splits: Tensor
    owners: Tensor
    """For each position, which range it is from. Padding has the number of ranges."""
    positions: Tensor
    """Padding lies past the end."""
    padded: bool


def spans(starts: Tensor, lengths: Tensor, end: int, longest: int, *, total: int | None = None) -> Spans:
    """Of ranges that stop at `end` or before. None is longer than `longest`, nor all together than `total`."""
    bound = len(lengths) * longest if total is None else total
    count = lengths.sum(dtype=dtypes.int64 if bound > _MOST_ENTRIES else dtypes.int32)
    size, padded = room(count, bound, is_loose=total is None)
    splits = splits_of(lengths)
    owners = owners_of(splits, size)
    positions = rows_at(starts - part(splits, 0, slice(-1)), owners) + numbered(owners)
    return Spans(splits, owners, where(owners < len(lengths), positions, end) if padded else positions, padded)
