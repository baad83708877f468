"""Linear algebra."""

import math

from tensorweft.engine import dtypes
from tensorweft.engine.core import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.shapes import broadcast_shapes
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import MatMul
from tensorweft.ops.convert import common_operands
from tensorweft.ops.manipulation import reshaped
from tensorweft.ops.views import deliver

__all__ = ["matmul"]


@op
def matmul(a: TensorLike, b: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """``a @ b``. Leading axes are a batch and broadcast; a vector is a row on the left and a column on the right.

    Two int8 operands give int32. 16-bit floats are added up in float32.

    >>> tw.matmul([[1, 2], [3, 4]], [10, 1]).tolist()
    [12, 34]
    """
    a, b = common_operands({"a": a, "b": b}).values()
    if not a.shape or not b.shape:
        raise invalid(ValueError, f"a (shape {a.shape}) and b (shape {b.shape}) must each have an axis. Use a * b.")
    depth = a.shape[-1]
    if depth != b.shape[-min(b.ndim, 2)]:
        which = "second-to-last" if b.ndim > 1 else "only axis"
        message = f"the last axis of a (shape {a.shape}) must match the {which} of b (shape {b.shape})."
        raise invalid(ValueError, f"{message} Transpose or reshape one of them.")
    try:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        message = f"the leading axes of a (shape {a.shape}) and b (shape {b.shape}) must match or be 1."
        raise invalid(ValueError, f"{message} Reshape one, or add an axis with x[:, None].") from None
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    if b.ndim == 1:
        b = reshaped(b, (depth, 1))
    if a.ndim == 1 or b.ndim == 2:
        a = reshaped(a, (math.prod(a.shape[:-1]), depth))  # one tall product beats a batch of short ones
    dtype = dtypes.int32 if a.dtype is dtypes.int8 else a.dtype
    return deliver(reshaped(ENGINE.run_kernel(MatMul, {"a": a, "b": b}, {"dtype": dtype}), shape), out)
