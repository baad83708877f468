from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Linear
from tensorweft.ops.creation.basic import ones_like, zeros_like
from tensorweft.ops.weights import block_size_of, widened_matrix


@register_gradient(Linear)
def linear(
    dy: Tensor, y: Tensor, /, x: Tensor, weight: Tensor, scales: Tensor | None, offsets: Tensor | None
) -> Thunks:
    thunks = {"x": lambda: dy @ widened_matrix(weight, scales, offsets, dy.dtype)}
    if scales is None:
        return {**thunks, "weight": lambda: dy.T @ x}

    def by_block(matrix: Tensor) -> Tensor:
        return matrix.reshape(*scales.shape, block_size_of(weight)).sum(-1)

    def of_scales() -> Tensor:
        return by_block(dy.T @ x * widened_matrix(weight, ones_like(scales), zeros_like(scales), dy.dtype))

    return {**thunks, "scales": of_scales, "offsets": lambda: by_block(dy.T @ x)}
