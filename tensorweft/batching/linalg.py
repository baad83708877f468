import math

from tensorweft.batching._shared import Names, aligned
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import MatMul
from tensorweft.ops.manipulation.reshaping import moveaxis, reshaped


@register_batching(MatMul)
def matmul(batched: Names, /, a: Tensor, b: Tensor, dtype: DType) -> Tensor:
    """If only one operand is batched, its examples become more rows or columns of a single product."""

    def product(a: Tensor, b: Tensor) -> Tensor:
        return ENGINE.run_kernel(MatMul, {"a": a, "b": b}, {"dtype": dtype})

    if b.ndim == 2:
        *rows, depth = a.shape
        return reshaped(product(reshaped(a, (math.prod(rows), depth)), b), (*rows, b.shape[1]))
    if a.ndim == 2:
        b = moveaxis(b, -2, 0)
        depth, *columns = b.shape
        return moveaxis(reshaped(product(a, reshaped(b, (depth, math.prod(columns)))), (len(a), *columns)), 0, -2)
    return product(**aligned(batched, a=a, b=b))
