"""Sparse and ragged tensors, which the records hold in parts."""

import tensorweft as tw
from tensorweft.sparse import RaggedTensor, SparseTensor


def levels(x):
    return [x.row_splits, *levels(x.values)] if isinstance(x, RaggedTensor) else [x]


def nested(values, splits):
    return RaggedTensor(nested(values, splits[1:]), splits[0]) if splits else values


def ragged_gather(params_nested_splits, params_dense_values, indices, output_ragged_rank):
    return levels(tw.gather(nested(params_dense_values, params_nested_splits), indices))


def ragged_to_tensor(shape, values, default_value, row_partition_tensors, row_partition_types):
    parts = row_partition_tensors
    if row_partition_types[0] == "FIRST_DIM_SIZE":
        for outer, ids in reversed(list(zip([int(parts[0]), *map(len, parts[1:])], parts[1:], strict=False))):
            values = RaggedTensor.from_row_ids(values, ids, outer)
    else:
        values = nested(values, parts)
    return values.to_dense(default_value, [None if length < 0 else length for length in shape.tolist()])


def fill_empty_rows(indices, values, dense_shape, default_value):
    """The last result tells where each entry went."""
    filled, was_empty = tw.sparse.fill_empty_rows(SparseTensor(indices, values, dense_shape), default_value)
    places = filled.with_values(tw.arange(filled.nnz))[tw.unstack(indices, axis=1)] if len(indices) else indices[:, 0]
    return filled.indices, filled.values, was_empty, places


def reshape(input_indices, input_shape, new_shape):
    x = SparseTensor(input_indices, tw.ones(len(input_indices)), input_shape).reshape(new_shape)
    return x.indices, tw.array(x.shape)


def segment_sum(data, indices, segment_ids):
    count = int(segment_ids[-1]) + 1 if len(indices) else 0
    picks = SparseTensor(tw.stack([segment_ids, indices], 1), tw.ones_like(indices), (count, len(data)))
    return (picks @ data.reshape(len(data), -1)).reshape(count, *data.shape[1:])


def segment_mean(data, indices, segment_ids):
    counts = segment_sum(tw.ones_like(data), indices, segment_ids)
    return (segment_sum(data, indices, segment_ids) / tw.maximum(counts, 1)).astype(data.dtype)


def to_dense(sparse_indices, sparse_values, default_value, output_shape):
    indices = sparse_indices.reshape(-1, len(output_shape))
    return SparseTensor(indices, tw.broadcast_to(sparse_values, len(indices)), output_shape).to_dense(default_value)


KERNELS = {
    "RaggedGather": ragged_gather,
    "RaggedRange": lambda starts, limits, deltas: levels(tw.sparse.ragged_range(starts, limits, deltas)),
    "RaggedTensorToTensor": ragged_to_tensor,
    "SparseFillEmptyRows": fill_empty_rows,
    "SparseReshape": reshape,
    "SparseSegmentMean": segment_mean,
    "SparseSegmentSum": segment_sum,
    "SparseToDense": to_dense,
}
