"""Matrix products and determinants."""

import tensorweft as tw
from tensorweft.engine.dtypes import HALVES
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._registry import operator
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.factorization.basic import det

operator("Einsum", upcast=True)(lambda *xs, equation: cast(tw.einsum(equation, *xs), xs[0].dtype))
operator("Det", upcast=True)(lambda x: det(x))


@operator("MatMul", upcast=True, keep_dtype="b")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.dtype in HALVES and b.ndim == 2 and a.shape[-1:] == b.shape[:1]:
        return tw.nn.linear(a, b.T)  # this makes no float32 copy of b
    return a @ b


@operator("Gemm", upcast=True, keep_dtype="b")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Tensor:
    y = scaled(matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b), alpha)
    return cast(y if c is None or not beta else y + scaled(c, beta), a.dtype)


def scaled(x: Tensor, factor: float) -> Tensor:
    if x.dtype.kind != "f" and float(factor).is_integer():  # so that integers stay exact
        factor = int(factor)
    return x if factor == 1 else x * factor


@operator("GroupedMatMul", upcast=True, keep_dtype="weights")
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    """Gathers the matrices of a few rows. Many rows are multiplied by all matrices, as sorting them needs a read."""
    weights = weights.mT if transB else weights
    if groups.size <= len(weights):
        y = (x[:, None, None] @ tw.take(weights, groups, 0))[:, :, 0]
    else:
        y = tw.take_along_axis((x @ weights).swapaxes(0, 1), groups[..., None], 1)
    return y if bias is None else y + tw.take(bias, groups, 0)
