"""Activation functions, public as `tw.nn`."""

from tensorweft.engine.core import ENGINE
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact
from tensorweft.engine.tensor import Axes, Tensor, TensorLike
from tensorweft.kernel_names import LogSoftmax, Relu, Softmax
from tensorweft.ops import check
from tensorweft.ops.convert import cast, convert_to_tensor


@op
def relu(x: TensorLike, /) -> Tensor:
    """``maximum(x, 0)``, with gradient 0 at 0.

    >>> tw.nn.relu([-1.0, 2.0]).tolist()
    [0.0, 2.0]
    """
    x = convert_to_tensor(x, "x")
    check.kind(x.dtype, "biuf", "real", "x")
    return ENGINE.run_kernel(Relu, {"x": x}, {})


@op
def softmax(x: TensorLike, /, axis: Axes | None = -1) -> Tensor:
    """``exp(x)``, scaled to sum to 1 along `axis`. Large inputs do not overflow.

    >>> tw.nn.softmax([1000.0, 1000.0]).tolist()
    [0.5, 0.5]
    """
    return _normalize(Softmax, x, axis)


@op
def log_softmax(x: TensorLike, /, axis: Axes | None = -1) -> Tensor:
    """``log(softmax(x))``, which stays finite where the softmax underflows.

    >>> tw.nn.log_softmax([0.0, -200.0]).tolist()
    [0.0, -200.0]
    """
    return _normalize(LogSoftmax, x, axis)


def _normalize(name: str, x: TensorLike, axis: Axes | None) -> Tensor:
    x = convert_to_tensor(x, "x")
    check.kind(x.dtype, "biuf", "real", "x")
    return ENGINE.run_kernel(name, {"x": cast(x, inexact(x.dtype))}, {"axes": check.axes(axis, x.ndim)})
