"""Running totals."""

from tensorweft.engine.core import ENGINE
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.op import op
from tensorweft.engine.promotion import numeric
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import CumSum
from tensorweft.ops import check
from tensorweft.ops.convert import cast, convert_toward
from tensorweft.ops.manipulation import reshaped
from tensorweft.ops.views import deliver

__all__ = ["cumsum"]


@op
def cumsum(
    x: TensorLike, /, axis: int | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None
) -> Tensor:
    """The running sum along an axis, or of the flattened tensor. The dtype is kept, but bools count as int32.

    >>> tw.cumsum([[1, 2], [3, 4]], axis=0).tolist()
    [[1, 2], [4, 6]]
    """
    x = convert_toward(x, "x", dtype)
    if axis is None or x.ndim == 0:
        x, axis = reshaped(x, (x.size,)), axis or 0
    axis = check.axis(axis, x.ndim)
    x = cast(x, numeric(x.dtype) if dtype is None else as_dtype(dtype))
    return deliver(ENGINE.run_kernel(CumSum, {"x": x}, {"axis": axis}), out)
