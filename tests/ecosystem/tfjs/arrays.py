"""Making, moving, picking and reducing elements."""

import functools

import tensorweft as tw


def as_list(value):
    return value if isinstance(value, list) else [value]


def reduction(function, x, axis=None, keep_dims=False, reduction_indices=None):
    axes = reduction_indices if axis is None else axis
    return function(x, axis=None if axes is None else tuple(as_list(axes)), keepdims=keep_dims)


def scan(function, x, axis=0, exclusive=False, reverse=False):
    return function(x, axis, exclusive=exclusive, reverse=reverse)


def concatenate(*xs, axis=0):
    """An empty input may have any shape."""
    return tw.concatenate([x for x in xs if x.size] or xs, axis)


def slice_(x, begin, size=-1):
    begin, size = as_list(begin), as_list(size)
    return tw.slice(x, begin + [0] * (x.ndim - len(begin)), size + [-1] * (x.ndim - len(size)))


def split(x, num_or_size_splits, axis=0):
    if isinstance(sizes := num_or_size_splits, int):
        return tw.split(x, sizes, axis)
    return tw.split_sizes(x, [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes], axis)


def gather(x, indices, axis=0, batch_dims=0):
    shared = batch_dims + indices.ndim * (batch_dims < 0)
    function = functools.partial(tw.gather, axis=as_list(axis)[0] % x.ndim - shared)
    for _ in range(shared):
        function = tw.vmap(function)
    return function(x, indices)


def coordinates(indices):
    """A vector holds positions on the first axis."""
    return indices if indices.ndim > 1 else indices.reshape(-1, 1)


def one_hot(indices, depth, on_value=1, off_value=0, dtype="int32"):
    return tw.where(tw.nn.one_hot(indices, depth, dtype="bool", mode="fill"), on_value, off_value).astype(dtype)


def bincount(x, weights, size, binary_output=False):
    return tw.dense_bincount(x, weights, size, binary_output)


def search_sorted(sorted_sequence, values, side="left"):
    return tw.vmap(lambda row, values: tw.searchsorted(row, values, side))(sorted_sequence, values)


def unique(x, axis=0):
    return tw.unique(x, return_inverse=True, axis=axis)


KERNELS = {
    **{
        name: functools.partial(reduction, getattr(tw, name.lower()))
        for name in ["All", "Any", "Max", "Mean", "Min", "Prod", "Sum"]
    },
    "ArgMax": lambda x, axis=0: tw.argmax(x, *as_list(axis)),
    "ArgMin": lambda x, axis=0: tw.argmin(x, *as_list(axis)),
    "Bincount": bincount,
    "BroadcastArgs": lambda s0, s1: tw.array(tw.broadcast_shapes(s0.tolist(), s1.tolist()), "int32"),
    "Concat": concatenate,
    "Cumprod": functools.partial(scan, tw.cumprod),
    "Cumsum": functools.partial(scan, tw.cumsum),
    "DenseBincount": bincount,
    "Diag": lambda x: tw.diagflat(x).reshape(x.shape * 2),
    "Einsum": lambda *xs, equation: tw.einsum(equation, *xs),
    "ExpandDims": lambda input, dim=0: tw.expand_dims(input, dim),
    "FFT": lambda input: tw.fft.fft(input),
    "Fill": lambda shape, value, dtype="float32": tw.full(shape, value, dtype),
    "GatherNd": lambda params, indices: tw.gather_nd(params, indices),
    "GatherV2": gather,
    "IFFT": lambda input: tw.fft.ifft(input),
    "LinSpace": lambda start, stop, num: tw.linspace(start, stop, num),
    "MirrorPad": lambda x, paddings, mode: tw.pad(x, paddings, mode),
    "OneHot": one_hot,
    "Pack": lambda *xs, axis=0: tw.stack(xs, axis),
    "PadV2": lambda x, paddings, constant_value=0: tw.pad(x, paddings, constant_values=constant_value),
    "Range": lambda start, stop, step=1, dtype="float32": tw.arange(start, stop, step, dtype),
    "Reshape": lambda x, shape: tw.reshape(x, shape),
    "Reverse": lambda x, dims=None: tw.flip(x, dims),
    "ScatterNd": lambda indices, updates, shape: tw.scatter_nd(coordinates(indices), updates, shape),
    "SearchSorted": search_sorted,
    "Slice": slice_,
    "SplitV": split,
    "StridedSlice": lambda x, **attrs: tw.strided_slice(x, **attrs),
    "TensorScatterUpdate": lambda tensor, indices, updates: tensor.at[tw.unstack(coordinates(indices), axis=-1)].set(
        updates
    ),
    "Tile": lambda x, reps: tw.tile(x, reps),
    "TopK": lambda x, k=1, sorted=True: tw.top_k(x, k, sorted),
    "Transpose": lambda x, perm=None: tw.transpose(x, perm),
    "Unique": unique,
    "Unpack": lambda value, axis=0: tw.unstack(value, axis=axis),
    "UnsortedSegmentSum": lambda x, segment_ids, num_segments: tw.segment_sum(
        x, segment_ids, num_segments, mode="drop"
    ),
}
