import numpy as np

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import DenseBincount
from tensorweft.kernels.cpu._shared import Array
from tensorweft.kernels.cpu.indexing import scatter_add


@register_kernel(DenseBincount, "cpu")
def dense_bincount(x: Array, weights: Array | None, size: int, binary_output: bool) -> Array:
    rows = np.atleast_2d(x)
    counted = (rows >= 0) & (rows < size)
    bins = (rows.astype(np.intp) + size * np.arange(len(rows))[:, None])[counted]
    if weights is None:
        counts = np.bincount(bins, minlength=len(rows) * size)
        totals = (counts > 0 if binary_output else counts).astype(np.int32)
    else:
        totals = scatter_add(np.atleast_2d(weights)[counted], bins, 0, len(rows) * size)
    return totals.reshape(*x.shape[:-1], size)
