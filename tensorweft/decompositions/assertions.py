"""Assert for a backend that cannot report errors late. It is the only decomposition that waits for the device."""

from tensorweft.engine.deferred_errors import Failure
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Assert
from tensorweft.ops.manipulation.reshaping import broadcast_arrays


@register_decomposition(Assert)
def assert_(x: Tensor, mask: Tensor | None = None, *, bounds: tuple[int, int] | None, failure: Failure) -> Tensor:
    is_bad = (x < bounds[0]) | (x > bounds[1]) if bounds else (x == x) | True
    x, is_bad = broadcast_arrays(x, is_bad if mask is None else is_bad & mask)
    if has_failed := is_bad.any():
        raise failure.error(x.numpy()[is_bad.numpy()][0])
    return has_failed
