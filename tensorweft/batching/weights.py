from tensorweft.batching._shared import Names, all_batched
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Linear
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.manipulation.reshaping import reshaped
from tensorweft.ops.weights import widened_matrix


@register_batching(Linear)
def linear(batched: Names, /, x: Tensor, weight: Tensor, scales: Tensor | None, offsets: Tensor | None) -> Tensor:
    stored = {"weight": weight, "scales": scales, "offsets": offsets}
    if batched == {"x"}:
        y = ENGINE.run_kernel(Linear, {"x": reshaped(x, (len(x) * x.shape[1], x.shape[2])), **stored}, {})
        return reshaped(y, (*x.shape[:2], len(weight)))
    if scales is not None and offsets is not None:
        weight, scales, offsets = all_batched(batched, weight=weight, scales=scales, offsets=offsets)
    return cast(x @ widened_matrix(weight, scales, offsets, working_dtype(x.dtype)).mT, x.dtype)
