"""Results whose size depends on the data. The size is read back if possible, or else they are padded to a bound."""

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
    """Under `jit`, pad each result whose size depends on the data to at most `entries`. Needing more is an error.

    Otherwise a result is padded to the most that it could need. Where the size can be read, this has no effect.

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


def result_size(count: Tensor, bound: int, *, is_loose: bool = False) -> tuple[int, bool]:
    """The size to allocate for `count` entries, of at most `bound`, and whether that may include padding.

    `is_loose` says that `bound` is far above the usual count, so a large one needs an explicit `capacity`.
    """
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


def iota(x: Tensor) -> Tensor:
    return arange(len(x), device=x.device)


def inverse_map(targets: Tensor, size: int) -> Tensor:
    """For each i below `size`, the j with ``targets[j] == i``, or ``len(targets)`` if there is none."""
    return added_at(iota(targets) - len(targets), targets, size) + len(targets)


def true_positions(mask: Tensor) -> tuple[Tensor, bool]:
    """The positions of the true elements, and whether padding may follow. Padding is ``len(mask)``."""
    size, padded = result_size(mask.sum(), len(mask))
    if padded:
        return inverse_map(where(mask, mask.cumsum() - 1, size), size), True
    if not size:
        return zeros(0, dtypes.int32, device=mask.device), False
    return ENGINE.run_kernel(NonZero, {"x": mask}, {"size": size}), False


def lengths_to_splits(lengths: Tensor) -> Tensor:
    return concatenate([zeros(1, dtypes.int32, device=lengths.device), cast(lengths, dtypes.int32).cumsum()])


def splits_to_row_ids(splits: Tensor, size: int) -> Tensor:
    """The row of each of `size` values. Those after the last row get the number of rows."""
    ends = part(splits, 0, slice(1, None))
    return added_at(ones_like(ends), ends, size).cumsum()


class Ranges(NamedTuple):
    """Several ranges of positions, concatenated."""

    splits: Tensor
    range_ids: Tensor
    """For each position, the range that it comes from. For padding it is the number of ranges."""
    positions: Tensor
    """For padding, it is the `end` that `concat_ranges` was given."""
    padded: bool


def concat_ranges(starts: Tensor, lengths: Tensor, end: int, longest: int, *, total: int | None = None) -> Ranges:
    """Concatenate ``range(start, start + length)`` for each start and length. None of them goes beyond `end`.

    `longest` bounds each length and `total` their sum, which gives the padded size under `jit`.
    """
    bound = len(lengths) * longest if total is None else total
    count = lengths.sum(dtype=dtypes.int64 if bound > _MOST_ENTRIES else dtypes.int32)
    size, padded = result_size(count, bound, is_loose=total is None)
    splits = lengths_to_splits(lengths)
    range_ids = splits_to_row_ids(splits, size)
    positions = rows_at(starts - part(splits, 0, slice(-1)), range_ids) + iota(range_ids)
    return Ranges(splits, range_ids, where(range_ids < len(lengths), positions, end) if padded else positions, padded)
