"""Gradients of layer normalization."""

from typing import Any

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import LayerNorm
from tensorweft.ops._shared.composite import composite
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.elementwise import rsqrt
from tensorweft.ops.normalization import affine, moments


@register_vjp(LayerNorm)
def layer_norm(
    y: Tensor, needed: Needed, /, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, centered: bool
) -> Pullbacks:
    attrs = {"eps": eps, "centered": centered}
    return {
        "x": lambda dy: _of_x(dy, x, weight, eps, centered=centered),
        "weight": lambda dy: _of_weight(dy, x, **attrs),
        "bias": lambda dy: dy,
    }


@composite
def _of_x(dy: Tensor, x: Tensor, weight: Tensor | None, eps: float, *, centered: bool) -> Tensor:
    deviations, _, variance = moments(x, (-1,), centered)
    factor, scaled = rsqrt(variance + eps), affine(cast(dy, working_dtype(x.dtype)), weight, None)
    standard = deviations * factor
    across = scaled - standard * (scaled * standard).mean(-1, keepdims=True)
    return cast((across - scaled.mean(-1, keepdims=True) if centered else across) * factor, x.dtype)


@composite
def _of_weight(dy: Tensor, x: Tensor, **attrs: Any) -> Tensor:
    inputs = {"x": cast(x, working_dtype(x.dtype)), "weight": None, "bias": None}
    return (dy * ENGINE.run_kernel(LayerNorm, inputs, attrs)).sum(tuple(range(x.ndim - 1)))
