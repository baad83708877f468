from typing import Any

from tensorweft.batching._shared import Names, aligned, repeated
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Assert


@register_batching(Assert)
def assert_(batched: Names, /, x: Tensor, mask: Tensor | None = None, **attrs: Any) -> Tensor:
    inputs = aligned(batched, x=x) if mask is None else aligned(batched, x=x, mask=mask)
    return repeated(ENGINE.run_kernel(Assert, inputs, attrs), len(inputs[min(batched)]))
