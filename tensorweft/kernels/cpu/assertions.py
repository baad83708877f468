import numpy as np

from tensorweft.engine.deferred_errors import Failure
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Assert
from tensorweft.kernels.cpu._shared import Array

_FEW = 32  # up to this many elements, Python's min and max are quicker than NumPy's


@register_kernel(Assert, "cpu")
def assert_(x: Array, mask: Array | None = None, *, bounds: tuple[int, int] | None, failure: Failure) -> Array:
    if mask is not None:
        x = x[mask] if x.shape == mask.shape else np.extract(*reversed(np.broadcast_arrays(x, mask)))
    if x.size:
        if bounds is None:
            raise failure.error(x.flat[0])
        extremes = x.ravel().tolist() if x.size <= _FEW else (int(x.min()), int(x.max()))
        if min(extremes) < bounds[0] or max(extremes) > bounds[1]:
            raise failure.error(x[(x < bounds[0]) | (x > bounds[1])][0])
    return np.zeros((), bool)
