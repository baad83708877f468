from tensorweft import kernel_names as names
from tensorweft.batching._shared import Names, one_axis_later, to_shape
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import register_batching
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor

register_batching(names.BroadcastTo)(to_shape(names.BroadcastTo))
for name in (names.Bitcast, names.StopGradient):
    register_batching(name)(one_axis_later(name))


@register_batching(names.Reshape)
def reshape(batched: Names, /, x: Tensor, shape: Shape) -> Tensor:
    return ENGINE.run_kernel(names.Reshape, {"x": x}, {"shape": (len(x), *shape)})


@register_batching(names.Transpose)
def transpose(batched: Names, /, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return ENGINE.run_kernel(names.Transpose, {"x": x}, {"axes": (0, *(axis + 1 for axis in axes))})


@register_batching(names.Concatenate)
def concatenate(batched: Names, /, xs: list[Tensor], axis: int) -> Tensor:
    return ENGINE.run_kernel(names.Concatenate, {"xs": xs}, {"axis": axis + 1})
