"""SparseTensor and IndexedSlices: tensors that are zero except at the coordinates that they list."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DTypeLike
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.methods.named import NumPyMethods
from tensorweft.engine.shapes import Shape, ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import Scatter
from tensorweft.ops._shared.check import rank as check_rank, shape as checked_shape
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops.creation.basic import arange, asarray, full, zeros
from tensorweft.ops.manipulation.joining import stack
from tensorweft.ops.manipulation.repetition import repeat, tile
from tensorweft.ops.manipulation.reshaping import part, ravel, reshaped
from tensorweft.ops.segments.sorted_segments import rows_at
from tensorweft.sparse._base import SparseOrRagged, read_only
from tensorweft.sparse._capacity import true_positions
from tensorweft.sparse._checks import (
    as_integers,
    as_values,
    check_same_length,
    checked_dense_shape,
    coalesce_indices,
    compute_then_move,
)
from tensorweft.sparse._coo.coordinates import Coords, mark_padding, ravel_coords, unravel_coords


class CooTensor(SparseOrRagged):
    """``values[i]`` lies at ``[axis[i] for axis in coords]``.

    `coords` covers the leading, sparse axes. Any others are dense, and are the trailing axes of `values`.
    """

    values: Tensor
    shape: Shape

    def _set_coalesced(self, indices: Any, values: Tensor, shape: Shape, check: bool) -> None:
        name, indexed = type(self).__name__, shape[: indices.shape[1]]
        check_same_length(indices=len(indices), values=len(values))
        coalescer = compute_then_move(lambda x: coalesce_indices(name, x, indexed, check), indices, values.device)
        self._set_fields(coalescer(values), coalescer.padded, coords=tuple(coalescer.coords), shape=shape)

    @classmethod
    def _from_parts(cls, coords: Coords, values: Tensor, shape: Shape, padded: bool) -> Self:
        return cls.__new__(cls)._set_fields(values, padded, coords=tuple(coords), shape=shape)

    @classmethod
    def _from_nonzero_blocks(cls, x: Tensor, sparse_ndim: int) -> Self:
        """Make the first `sparse_ndim` axes of `x` sparse, and store the blocks that are not all zero."""
        indexed = x.shape[:sparse_ndim]
        rows = reshaped(x, (math.prod(indexed), *x.shape[sparse_ndim:]))
        kept, padded = true_positions((rows != 0).any(tuple(range(1, rows.ndim))))
        coords = mark_padding(kept < len(rows) if padded else None, unravel_coords(kept, indexed), indexed)
        return cls._from_parts(coords, rows_at(rows, kept), x.shape, padded)

    @property
    def _coords(self) -> tuple[Tensor, ...]:
        coords: tuple[Tensor, ...] = vars(self)["coords"]
        return coords

    @property
    def coords(self) -> tuple[Tensor, ...]:
        """A read-only vector of the entries' coordinates for each indexed axis."""
        return tuple(map(read_only, self._coords))

    def _merges_with(self, operand: Any) -> bool:
        return isinstance(operand, CooTensor)

    @property
    def _sparse_shape(self) -> Shape:
        return self.shape[: len(self._coords)]

    def _valid_mask(self) -> Tensor:
        return self._coords[0] < self.shape[0]

    def _with_values(self, values: Tensor) -> Self:
        return self._from_parts(self._coords, values, (*self._sparse_shape, *values.shape[1:]), self._padded)

    def _with_elements(self, elements: Tensor) -> Self:
        return self._with_values(elements)

    def _densify(self, fill: Tensor) -> Tensor:
        """The dense tensor, with `fill` in place of the implicit zeros."""
        if not self._coords:
            return reshaped(self.values, ())
        table = (math.prod(checked_shape(self.shape)[: len(self._coords)]), *self.values.shape[1:])
        positions = ravel_coords(self._coords, self._sparse_shape)
        inputs = {"x": full(self.shape, fill), "updates": self.values, "indices": positions}
        return ENGINE.run_kernel(Scatter, inputs, {"shape": table, "axis": 0}, donate=True)

    @property
    def dense_shape(self) -> Shape:
        """Another name for `shape`."""
        return self.shape

    @property
    def size(self) -> int:
        """The number of elements, including the zeros."""
        return math.prod(self.shape)

    def with_values(self, values: TensorLike) -> Self:
        """The same structure with other values, one for each stored entry."""
        with prefixing_errors("with_values"):
            x = as_values(values, self.values)
            if x.shape != self.values.shape:
                raise self._values_mismatch(x)
            return self._with_values(x)

    def trim(self) -> Self:
        """This tensor without the padding that `jit` may have added."""
        if not self._padded:
            return self
        kept = slice(int(self._valid_mask().sum()))
        coords = [part(each, 0, kept) for each in self._coords]
        return self._from_parts(coords, part(self.values, 0, kept), self.shape, False)

    def to_dense(self, default_value: TensorLike = 0) -> Tensor:
        """The dense tensor, with `default_value` wherever no entry is stored."""
        with prefixing_errors("to_dense"):
            fill = convert_to_tensor(default_value, "default_value", dtype=self.dtype, backend=self.device)
            return self._densify(fill)

    def tolist(self) -> Any:
        """All the elements, as nested lists."""
        return self.to_dense().tolist()

    def to_scipy(self) -> Any:
        """This tensor as a ``scipy.sparse.coo_array``. SciPy has no 16-bit floats, so those become float32."""
        from scipy.sparse import coo_array

        x = self.trim()._general_form()
        values = cast(x.values, dtypes.float32) if x.dtype.kind == "f" and x.dtype.itemsize < 4 else x.values
        return coo_array((values.numpy(), tuple(each.numpy() for each in x._coords)), x.shape, copy=True)

    def _validate(self) -> None:
        given = self._init_arguments()
        indices = type(self)(**given)._init_arguments()["indices"]
        if indices.shape != given["indices"].shape or (indices != given["indices"]).any():
            raise invalid(ValueError, "indices must be sorted and distinct. The constructor makes them so.")

    flatten = ravel = NumPyMethods.ravel
    reshape, squeeze, transpose = NumPyMethods.reshape, NumPyMethods.squeeze, NumPyMethods.transpose
    T, mT = Tensor.T, Tensor.mT


class SparseTensor(CooTensor):
    """A tensor of `dense_shape` that is zero except for ``values[i]`` at the coordinates ``indices[i]``.

    Indices may come in any order, and the values of duplicates are summed. With ``check=False``, indices that are out
    of range are dropped.

    >>> x = tw.sparse.SparseTensor([[1, 2], [0, 0], [1, 2]], [1, 2, 4], (2, 3))
    >>> x.indices.tolist(), x.values.tolist()
    ([[0, 0], [1, 2]], [2, 5])
    >>> (x @ tw.array([10, 0, 1])).tolist()
    [20, 5]
    """

    def __init__(self, indices: TensorLike, values: TensorLike, dense_shape: ShapeLike, *, check: bool = True) -> None:
        with prefixing_errors("SparseTensor"):
            shape = checked_dense_shape(dense_shape)
            given, x = as_integers(indices, "indices"), as_values(values, indices)
            if given.shape == (0,) or (given.ndim == 1 and len(shape) == 1):
                given = given.reshape(len(given), len(shape))
            if given.shape[1:] != (len(shape),) or x.ndim != 1:
                message = f"for dense_shape {shape}, indices must be (entries, {len(shape)}) and values (entries,),"
                raise invalid(ValueError, f"{message} but they are {given.shape} and {x.shape}. Reshape or transpose.")
            if shape:
                self._set_coalesced(given, x, shape, check)
            else:
                check_same_length(indices=len(given), values=len(x))
                self._set_fields(cast(x.sum(keepdims=True), x.dtype), False, coords=(), shape=())

    @classmethod
    def from_dense(cls, x: TensorLike) -> Self:
        """The nonzero elements of a tensor, an array or nested lists."""
        with prefixing_errors("from_dense"):
            x = convert_to_tensor(x, "x")
            return cls._from_nonzero_blocks(x, x.ndim) if x.ndim else cls._from_parts((), ravel(x), (), False)

    @classmethod
    def from_scipy(cls, matrix: Any, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None) -> Self:
        """The entries of a ``scipy.sparse`` array or matrix, in any of its formats."""
        with prefixing_errors("from_scipy"):
            if not hasattr(matrix, "tocoo"):
                raise invalid(TypeError, f"matrix must be of scipy.sparse, but got {brief(matrix)}. Use from_dense.")
            matrix = matrix.tocoo()
            coords = getattr(matrix, "coords", None) or (matrix.row, matrix.col)
            return cls(np.stack(coords).T, asarray(matrix.data, dtype, device=device, copy=True), matrix.shape)

    @property
    def indices(self) -> Tensor:
        """A row of coordinates for each stored entry, in row-major order. It is read-only."""
        return read_only(stack(self._coords, 1) if self._coords else zeros((1, 0), dtypes.int32, device=self.device))

    @property
    def nnz(self) -> int:
        """The number of stored entries, without padding. Some may be zero."""
        return len(self.trim().values)

    def _general_form(self) -> Any:
        return self if self.shape else self.to_dense()

    def _init_arguments(self) -> dict[str, Any]:
        x = self.trim()
        return {"indices": x.indices, "values": x.values, "dense_shape": x.shape}


class IndexedSlices(CooTensor):
    """A tensor of `dense_shape` that is zero except for ``values[i]`` in row ``indices[i]``.

    Indices may come in any order, and the rows of duplicates are summed. `check` is as for `SparseTensor`.

    >>> tw.sparse.IndexedSlices([[1, 2], [3, 4]], [2, 0], (3, 2)).tolist()
    [[3, 4], [0, 0], [1, 2]]
    """

    def __init__(self, values: TensorLike, indices: TensorLike, dense_shape: ShapeLike, *, check: bool = True) -> None:
        with prefixing_errors("IndexedSlices"):
            shape = checked_dense_shape(dense_shape)
            given, x = as_integers(indices, "indices", 1), as_values(values, indices)
            if x.shape == (0,) and shape:
                x = reshaped(x, (0, *shape[1:]))
            if not (shape and x.shape) or x.shape[1:] != shape[1:]:
                message = f"values (shape {x.shape}) must be rows of a tensor of dense_shape {shape}."
                raise invalid(ValueError, f"{message} Make all their axes but the first match.")
            self._set_coalesced(given[:, None], x, shape, check)

    @classmethod
    def from_dense(cls, x: TensorLike) -> Self:
        """The rows of a tensor, an array or nested lists that are not all zero."""
        with prefixing_errors("from_dense"):
            check_rank(x=(x := convert_to_tensor(x, "x")), at_least=1)
            return cls._from_nonzero_blocks(x, 1)

    @property
    def indices(self) -> Tensor:
        """The indices of the stored rows, in increasing order. They are read-only."""
        return read_only(self._coords[0])

    def to_sparse(self) -> SparseTensor:
        """A `SparseTensor` with an entry for each element of the stored rows."""
        inner, count = self.shape[1:], len(self.values)
        width = math.prod(inner)
        rows = repeat(self._coords[0], width)
        within = unravel_coords(tile(arange(width, device=self.device), count), inner) if inner else []
        coords = mark_padding(rows < self.shape[0] if self._padded else None, [rows, *within], self.shape)
        return SparseTensor._from_parts(coords, ravel(self.values), self.shape, self._padded)

    _general_form = to_sparse

    def _init_arguments(self) -> dict[str, Any]:
        x = self.trim()
        return {"values": x.values, "indices": x.indices, "dense_shape": x.shape}


SparseTensor._rule_class, IndexedSlices._rule_class = SparseTensor, IndexedSlices
COO_CLASSES = SparseTensor, IndexedSlices
