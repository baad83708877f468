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
from tensorweft.sparse._base import SparseOrRagged, read_only
from tensorweft.sparse._capacity import iota, splits_to_row_ids
from tensorweft.sparse._checks import as_integers, as_values, check_same_length, checked_splits, compute_then_move
from tensorweft.sparse._coo.coordinates import mark_padding
from tensorweft.sparse._coo.tensor import SparseTensor
from tensorweft.sparse._ragged import conversion


class RaggedTensor(SparseOrRagged):
    """Rows of different lengths: row i is ``values[row_splits[i] : row_splits[i + 1]]``.

    `values` may have more axes, or be ragged too. ``check=False`` skips validating `row_splits`.

    >>> x = tw.sparse.RaggedTensor([3, 1, 4], [0, 2, 2, 3])
    >>> x.shape, x.tolist(), x.sum(axis=1).tolist()
    ((3, None), [[3, 1], [], [4]], [4, 0, 4])
    """

    def __init__(self, values: TensorLike | RaggedTensor, row_splits: TensorLike, *, check: bool = True) -> None:
        with prefixing_errors("RaggedTensor"):
            x, given = _values(values, row_splits), as_integers(row_splits, "row_splits", 1)
            if not given.size:
                raise invalid(ValueError, "row_splits must start at 0, but is empty. Pass [0] for no rows.")
            splits = compute_then_move(lambda splits: checked_splits(splits, len(x), check), given, x.device)
            self._set_fields(x, False, row_splits=splits._snapshot())

    @classmethod
    def _from_parts(cls, values: Any, splits: Tensor, padded: bool) -> Self:
        return cls.__new__(cls)._set_fields(values, padded, row_splits=splits)

    @classmethod
    def from_list(
        cls,
        rows: Sequence[Any],
        dtype: DTypeLike | None = None,
        *,
        ragged_rank: int | None = None,
        device: DeviceLike | None = None,
    ) -> Self:
        """Convert nested lists or a list of tensors. All levels are ragged, or only the first `ragged_rank`."""
        with prefixing_errors("from_list"):
            depth = None if ragged_rank is None else checked_length(ragged_rank, "ragged_rank")
            values, levels = conversion.flatten_rows(rows, depth, dtype, device)
            for lengths in reversed(levels):
                values = cls(values, np.cumsum([0, *lengths]))
            made: Self = values
            return made

    @classmethod
    def from_row_lengths(cls, values: TensorLike | RaggedTensor, row_lengths: TensorLike) -> Self:
        """Split `values` into rows of these lengths."""
        with prefixing_errors("from_row_lengths"):
            x, given = _values(values, row_lengths), as_integers(row_lengths, "row_lengths", 1)
            splits = compute_then_move(lambda at: conversion.checked_splits_from_lengths(at, len(x)), given, x.device)
            return cls._from_parts(x, splits, False)

    @classmethod
    def from_row_ids(cls, values: TensorLike | RaggedTensor, row_ids: TensorLike, rows: int | None = None) -> Self:
        """Group `values` by the row of each, in `row_ids`, which must be sorted. `rows` defaults to the last id + 1."""
        with prefixing_errors("from_row_ids"):
            x, given = _values(values, row_ids), as_integers(row_ids, "row_ids", 1)
            check_same_length(values=len(x), row_ids=len(given))
            splits = compute_then_move(lambda at: conversion.checked_splits_from_ids(at, rows), given, x.device)
            return cls._from_parts(x, splits, False)

    @classmethod
    def from_dense(cls, x: TensorLike, lengths: TensorLike | None = None, *, padding: TensorLike | None = None) -> Self:
        """The rows of a tensor, cut to `lengths`, or without their trailing elements that equal `padding`."""
        with prefixing_errors("from_dense"):
            return cls._from_parts(*conversion.from_dense(x, lengths, padding))

    @classmethod
    def from_sparse(cls, x: SparseTensor) -> Self:
        """The stored values in each row of a sparse matrix."""
        if not (isinstance(x, SparseTensor) and x.ndim == 2):
            message = (
                f"x must be a SparseTensor with 2 axes, but got {brief(x)}. Use SparseTensor.from_scipy or reshape."
            )
            raise invalid(TypeError, message, "from_sparse")
        return cls._from_parts(x.values, conversion.row_ids_to_splits(x._coords[0], len(x)), x._padded)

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
        return splits_to_row_ids(self._splits, len(self.values))

    def _valid_mask(self) -> Tensor:
        return arange(len(self.values), device=self.device) < self._splits[-1]

    def _offsets(self, ids: Tensor) -> Tensor:
        """The offset of each of `values` within its row, given the row `ids`."""
        return iota(ids) - rows_at(self._splits, ids)

    def _flat_indices(self, length: int) -> Tensor:
        """The flat values, for use as indices into an axis of this length. Padding becomes `length`."""
        x: Tensor = self.values if isinstance(self.values, Tensor) else self.values._flat_indices(length)
        return where(by_row(self._valid_mask(), x), widened(x), length) if self._padded and x is self.values else x

    def _with_values(self, values: Any) -> Self:
        return self._from_parts(values, self._splits, self._padded)

    def _with_elements(self, elements: Tensor) -> Self:
        return self._with_values(elements if isinstance(self.values, Tensor) else self.values._with_elements(elements))

    def with_values(self, values: TensorLike | RaggedTensor) -> Self:
        """The same rows with other values."""
        with prefixing_errors("with_values"):
            x = _values(values, self._splits)
            if len(x) != len(self.values):
                raise self._values_mismatch(x)
            return self._with_values(x)

    def trim(self) -> Self:
        """This tensor without the padding that `jit` may have added."""
        values = self.values[: int(self._splits[-1])] if self._padded else self.values
        return self._from_parts(values if isinstance(values, Tensor) else values.trim(), self._splits, False)

    def to_dense(self, default_value: TensorLike = 0, shape: Sequence[int | None] | None = None) -> Tensor:
        """The dense tensor, with each row padded with `default_value` or cut to fit `shape`.

        A None in `shape` stands for the longest row. That is read from the device, so under `jit` the lengths of the
        ragged axes must be given.
        """
        with prefixing_errors("to_dense"):
            fill = convert_to_tensor(default_value, "default_value", dtype=self.dtype, backend=self.device)
            return conversion.densify(self, fill, conversion.target_shape(self, shape))

    def to_sparse(self, shape: Sequence[int | None] | None = None) -> SparseTensor:
        """A `SparseTensor` with an entry for each element. `shape` is as for `to_dense`, but must hold them all."""
        with prefixing_errors("to_sparse"):
            coords, lengths, valid = conversion.coordinates(self, conversion.target_shape(self, shape))
            values = self.flat_values.reshape(-1)
            return SparseTensor._from_parts(mark_padding(valid, coords, lengths), values, lengths, valid is not None)

    def tolist(self) -> list[Any]:
        """The elements as nested lists of Python numbers."""
        values = self.values.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(self._splits.tolist())]

    def _init_arguments(self) -> dict[str, Any]:
        return {"values": self.trim().values, "row_splits": self._splits}


RaggedTensor._rule_class = RaggedTensor


def _values(values: Any, structure: Any) -> Any:
    if isinstance(values, RaggedTensor):
        as_values(values.flat_values, structure)
        return values
    if not (x := as_values(values, structure)).ndim:
        raise invalid(ValueError, f"values must have an axis, but is {brief(values)}. Put it in a list.")
    return x
