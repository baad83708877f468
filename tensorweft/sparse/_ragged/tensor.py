"""Tensors whose rows differ in length."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dtypes import DTypeLike
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared.check import length as checked_length
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import where
from tensorweft.ops.manipulation.reshaping import part
from tensorweft.ops.segments.sorted_segments import by_row, rows_at, widened
from tensorweft.sparse._base import Compact, read_only
from tensorweft.sparse._capacity import numbered, owners_of
from tensorweft.sparse._checks import checked_splits, integers, same_count, values_beside, where_they_are
from tensorweft.sparse._coo.coordinates import padded_unless
from tensorweft.sparse._coo.tensor import SparseTensor
from tensorweft.sparse._ragged import conversion


class RaggedTensor(Compact):
    """Rows of different lengths: row i is ``values[row_splits[i] : row_splits[i + 1]]``.

    `values` may have more axes, or be ragged too. ``check=False`` trusts `row_splits`.

    >>> x = tw.sparse.RaggedTensor([3, 1, 4], [0, 2, 2, 3])
    >>> x.shape, x.tolist(), x.sum(axis=1).tolist()
    ((3, None), [[3, 1], [], [4]], [4, 0, 4])
    """

    def __init__(self, values: TensorLike | RaggedTensor, row_splits: TensorLike, *, check: bool = True) -> None:
        with prefixing_errors("RaggedTensor"):
            x, given = _values(values, row_splits), integers(row_splits, "row_splits", 1)
            if not given.size:
                raise invalid(ValueError, "row_splits must start at 0, but is empty. Pass [0] for no rows.")
            splits = where_they_are(lambda splits: checked_splits(splits, len(x), check), given, x.device)
            self._hold(x, False, row_splits=splits._snapshot())

    @classmethod
    def _of(cls, values: Any, splits: Tensor, padded: bool) -> Self:
        return cls.__new__(cls)._hold(values, padded, row_splits=splits)

    @classmethod
    def from_list(
        cls,
        rows: Sequence[Any],
        dtype: DTypeLike | None = None,
        *,
        ragged_rank: int | None = None,
        device: DeviceLike | None = None,
    ) -> Self:
        """From nested lists, or a list of tensors. Each level of lists is ragged, or only the first `ragged_rank`."""
        with prefixing_errors("from_list"):
            depth = None if ragged_rank is None else checked_length(ragged_rank, "ragged_rank")
            values, levels = conversion.taken_apart(rows, depth, dtype, device)
            for lengths in reversed(levels):
                values = cls(values, np.cumsum([0, *lengths]))
            made: Self = values
            return made

    @classmethod
    def from_row_lengths(cls, values: TensorLike | RaggedTensor, row_lengths: TensorLike) -> Self:
        """From the length of each row."""
        with prefixing_errors("from_row_lengths"):
            x, given = _values(values, row_lengths), integers(row_lengths, "row_lengths", 1)
            return cls._of(
                x, where_they_are(lambda at: conversion.splits_by_lengths(at, len(x)), given, x.device), False
            )

    @classmethod
    def from_row_ids(cls, values: TensorLike | RaggedTensor, row_ids: TensorLike, rows: int | None = None) -> Self:
        """From the row of each value, in rising order. By default the last value lies in the last row."""
        with prefixing_errors("from_row_ids"):
            x, given = _values(values, row_ids), integers(row_ids, "row_ids", 1)
            same_count(values=len(x), row_ids=len(given))
            return cls._of(x, where_they_are(lambda at: conversion.splits_by_ids(at, rows), given, x.device), False)

    @classmethod
    def from_dense(cls, x: TensorLike, lengths: TensorLike | None = None, *, padding: TensorLike | None = None) -> Self:
        """The rows of a tensor, cut to `lengths`, or less the elements at their ends that equal `padding`."""
        with prefixing_errors("from_dense"):
            return cls._of(*conversion.cut(x, lengths, padding))

    @classmethod
    def from_sparse(cls, x: SparseTensor) -> Self:
        """The stored values in each row of a sparse matrix."""
        if not (isinstance(x, SparseTensor) and x.ndim == 2):
            message = (
                f"x must be a SparseTensor with 2 axes, but got {brief(x)}. Use SparseTensor.from_scipy or reshape."
            )
            raise invalid(TypeError, message, "from_sparse")
        return cls._of(x.values, conversion.splits_at(x._coords[0], len(x)), x._padded)

    @property
    def _splits(self) -> Tensor:
        splits: Tensor = vars(self)["row_splits"]
        return splits

    @property
    def row_splits(self) -> Tensor:
        """Where each row starts in `values`, and then where the last one ends. They are read-only."""
        return read_only(self._splits)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The length of each axis, and None for the ragged ones."""
        return len(self._splits) - 1, None, *self.values.shape[1:]

    @property
    def ragged_rank(self) -> int:
        """The number of ragged axes."""
        return self.shape.count(None)

    @property
    def flat_values(self) -> Tensor:
        """The `values` of the innermost level."""
        return self._elements()

    def row_lengths(self) -> Tensor:
        """The length of each row."""
        return part(self._splits, 0, slice(1, None)) - part(self._splits, 0, slice(-1))

    def row_ids(self) -> Tensor:
        """The row of each of `values`."""
        return owners_of(self._splits, len(self.values))

    def _stored(self) -> Tensor:
        return arange(len(self.values), device=self.device) < self._splits[-1]

    def _offsets(self, ids: Tensor) -> Tensor:
        """The place of each of `values` within its row."""
        return numbered(ids) - rows_at(self._splits, ids)

    def _flat_indices(self, length: int) -> Tensor:
        """The flat values as indices into an axis of this length. Padding lies past its end."""
        x: Tensor = self.values if isinstance(self.values, Tensor) else self.values._flat_indices(length)
        return where(by_row(self._stored(), x), widened(x), length) if self._padded and x is self.values else x

    def _like(self, values: Any) -> Self:
        return self._of(values, self._splits, self._padded)

    def _with_elements(self, elements: Tensor) -> Self:
        return self._like(elements if isinstance(self.values, Tensor) else self.values._with_elements(elements))

    def with_values(self, values: TensorLike | RaggedTensor) -> Self:
        """The same rows with other values."""
        with prefixing_errors("with_values"):
            x = _values(values, self._splits)
            if len(x) != len(self.values):
                raise self._misfit(x)
            return self._like(x)

    def trim(self) -> Self:
        """The same without the padding that it may have from `jit`."""
        values = self.values[: int(self._splits[-1])] if self._padded else self.values
        return self._of(values if isinstance(values, Tensor) else values.trim(), self._splits, False)

    def to_dense(self, default_value: TensorLike = 0, shape: Sequence[int | None] | None = None) -> Tensor:
        """A tensor whose rows are filled up with `default_value`, and are padded or cut to `shape`.

        A length that is None is the longest there is. It is read from the device, so `jit` needs those of ragged axes.
        """
        with prefixing_errors("to_dense"):
            fill = convert_to_tensor(default_value, "default_value", dtype=self.dtype, backend=self.device)
            return conversion.filled_up(self, fill, conversion.target_shape(self, shape))

    def to_sparse(self, shape: Sequence[int | None] | None = None) -> SparseTensor:
        """A `SparseTensor` with an entry for each element. `shape` is as for `to_dense`, but must hold them all."""
        with prefixing_errors("to_sparse"):
            coords, lengths, stored = conversion.coordinates(self, conversion.target_shape(self, shape))
            values = self.flat_values.reshape(-1)
            return SparseTensor._of(padded_unless(stored, coords, lengths), values, lengths, stored is not None)

    def tolist(self) -> list[Any]:
        """The elements as nested lists of Python numbers."""
        values = self.values.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(self._splits.tolist())]

    def _arguments(self) -> dict[str, Any]:
        return {"values": self.trim().values, "row_splits": self._splits}


RaggedTensor._kind = RaggedTensor


def _values(values: Any, structure: Any) -> Any:
    if isinstance(values, RaggedTensor):
        values_beside(values.flat_values, structure)
        return values
    if not (x := values_beside(values, structure)).ndim:
        raise invalid(ValueError, f"values must have an axis, but is {brief(values)}. Put it in a list.")
    return x
