"""Gradients of the linear layer, with plain or quantized weights."""

from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Backward, Needed, Pullbacks
from tensorweft.kernel_names import Linear
from tensorweft.ops.creation.basic import ones_like, zeros_like
from tensorweft.ops.weights import block_size_of, widened_matrix


@register_vjp(Linear)
def linear(
    y: Tensor, needed: Needed, /, x: Tensor, weight: Tensor, scales: Tensor | None, offsets: Tensor | None
) -> Pullbacks | Backward:
    def of_x(dy: Tensor) -> Tensor:
        return dy @ widened_matrix(weight, scales, offsets, dy.dtype)

    if scales is None:
        return {"x": of_x, "weight": lambda dy: dy.T @ x}
    if needed.isdisjoint(["scales", "offsets"]):
        return {"x": of_x}

    def by_block(matrix: Tensor) -> Tensor:
        return matrix.reshape(*scales.shape, block_size_of(weight)).sum(-1)

    def backward(dy: Tensor) -> dict[str, Tensor]:
        found = {"x": of_x(dy)} if "x" in needed else {}
        of_matrix = dy.T @ x
        if "scales" in needed:
            integers = widened_matrix(weight, ones_like(scales), zeros_like(scales), dy.dtype)
            found["scales"] = by_block(of_matrix * integers)
        if "offsets" in needed:
            found["offsets"] = by_block(of_matrix)
        return found

    return backward
