"""An embedding lookup whose gradient holds only the rows that were used."""

from typing import Any

from tensorweft.engine.core import latest_interpreter
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.weights import embedding
from tensorweft.sparse._checks import integers
from tensorweft.sparse._entries import IndexedSlices, SparseTensor
from tensorweft.sparse._ragged import RaggedTensor
from tensorweft.transforms.tape import Tape


def sparse_embedding(indices: Any, weight: Any, padding_idx: int | None) -> Any:
    """Where the latest transform is no tape that follows `weight`, it is the ordinary lookup."""
    if isinstance(indices, SparseTensor | IndexedSlices):
        indices = indices.to_dense()
    if not isinstance(weight, Tensor):
        return embedding(indices, weight, padding_idx)
    if isinstance(indices, RaggedTensor):
        places = indices._flat_indices(len(weight))
        return indices._with_elements(_looked_up(indices._flat_indices(0), places, weight, padding_idx))
    return _looked_up(indices, indices, weight, padding_idx)


def _looked_up(indices: Any, places: Any, weight: Tensor, padding_idx: int | None) -> Any:
    """`places` are the indices again, but past the table's end for padding, which gets no gradient."""
    tape = latest_interpreter([x._current() for x in (weight, indices) if isinstance(x, Tensor)])
    if not (isinstance(tape, Tape) and tape.taped(weight)):
        return embedding(indices, weight, padding_idx)
    rows, shape = embedding(indices, tape.unwrap(weight), padding_idx), weight.shape
    given = integers(places, "indices").reshape(-1)
    positions = given.astype("int32" if given.itemsize <= 4 and given.dtype != "uint32" else "int64")
    if padding_idx is not None:
        positions = positions + (positions == padding_idx % shape[0]) * shape[0]
    return tape.link(
        weight, rows, lambda dy: IndexedSlices(dy.reshape(len(positions), shape[1]), positions, shape, check=False)
    )
