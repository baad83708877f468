from tensorweft.engine import dtypes
from tensorweft.engine.promotion import promote
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import LogSoftmax, Relu, Softmax
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.elementwise import exp, log, maximum


@register_decomposition(Relu)
def relu(x: Tensor) -> Tensor:
    return maximum(x, False)  # False takes any dtype, where 0 would turn bool into int32


@register_decomposition(Softmax)
def softmax(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    weights = exp(_below_zero(x, axes))
    return cast(weights / weights.sum(axes, keepdims=True), x.dtype)


@register_decomposition(LogSoftmax)
def log_softmax(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    shifted = _below_zero(x, axes)
    return cast(shifted - log(exp(shifted).sum(axes, keepdims=True)), x.dtype)


def _below_zero(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """`x` in float32 or wider, shifted so that its largest element along `axes` is 0."""
    x = cast(x, promote([x.dtype, dtypes.float32]))
    return x - x.max(axes, keepdims=True) if x.size else x
