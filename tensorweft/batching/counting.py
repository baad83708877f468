import math

from tensorweft.batching._shared import Names, all_batched
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import DenseBincount
from tensorweft.ops.manipulation.reshaping import reshaped


@register_batching(DenseBincount)
def dense_bincount(batched: Names, /, x: Tensor, weights: Tensor | None, size: int, binary_output: bool) -> Tensor:
    if weights is not None:
        x, weights = all_batched(batched, x=x, weights=weights)
    rows = math.prod(x.shape[:-1]), x.shape[-1]
    inputs = {"x": reshaped(x, rows), "weights": None if weights is None else reshaped(weights, rows)}
    counts = ENGINE.run_kernel(DenseBincount, inputs, {"size": size, "binary_output": binary_output})
    return reshaped(counts, (*x.shape[:-1], size))
