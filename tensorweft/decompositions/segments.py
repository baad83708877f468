from tensorweft.engine.promotion import identity_of
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Add, Maximum, SegmentReduce, SparseMatMul
from tensorweft.ops.elementwise import maximum, minimum
from tensorweft.ops.segments.sorted_segments import added_at, fold_segments, reduce_segments, rows_at


@register_decomposition(SegmentReduce)
def segment_reduce(x: Tensor, segments: Tensor, size: int, combiner: str) -> Tensor:
    if combiner == Add:
        return added_at(x, segments, size)
    return fold_segments(x, segments, size, maximum if combiner == Maximum else minimum, identity_of(combiner, x.dtype))


@register_decomposition(SparseMatMul)
def sparse_matmul(values: Tensor, rows: Tensor, columns: Tensor, b: Tensor, size: int) -> Tensor:
    return reduce_segments(values[:, None] * rows_at(b, columns), rows, size)
