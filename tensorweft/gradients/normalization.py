"""Gradients of layer normalization."""

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import LayerNorm
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.elementwise import rsqrt
from tensorweft.ops.normalization import affine, moments


@register_vjp(LayerNorm)
def layer_norm(
    y: Tensor, needed: Needed, /, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, centered: bool
) -> Pullbacks:
    wide, attrs = working_dtype(x.dtype), {"eps": eps, "centered": centered}

    def of_x(dy: Tensor) -> Tensor:
        deviations, _, variance = moments(x, (-1,), centered)
        factor, scaled = rsqrt(variance + eps), affine(cast(dy, wide), weight, None)
        standard = deviations * factor
        across = scaled - standard * (scaled * standard).mean(-1, keepdims=True)
        return (across - scaled.mean(-1, keepdims=True) if centered else across) * factor

    def of_weight(dy: Tensor) -> Tensor:
        return dy * ENGINE.run_kernel(LayerNorm, {"x": cast(x, wide), "weight": None, "bias": None}, attrs)

    return {"x": of_x, "weight": of_weight, "bias": lambda dy: dy}
