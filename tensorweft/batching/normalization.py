from typing import Any

from tensorweft.batching._shared import Names, with_rank
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import LayerNorm
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.normalization import affine


@register_batching(LayerNorm)
def layer_norm(batched: Names, /, x: Tensor, weight: Tensor | None, bias: Tensor | None, **attrs: Any) -> Tensor:
    if batched == {"x"}:
        return ENGINE.run_kernel(LayerNorm, {"x": x, "weight": weight, "bias": bias}, attrs)
    y = ENGINE.run_kernel(LayerNorm, {"x": cast(x, working_dtype(x.dtype)), "weight": None, "bias": None}, attrs)
    rank = x.ndim - ("x" in batched)
    weight, bias = (each if each is None or each.ndim == 1 else with_rank(each, rank) for each in (weight, bias))
    return cast(affine(y, weight, bias), x.dtype)
