"""The cpu backend: NumPy arrays in and out.

Kernels that compute never see bfloat16: the engine hands them float32, and rounds the result.
"""

from tensorweft.engine.backends.devices import register_backend
from tensorweft.kernels.cpu import (  # noqa: F401 (importing a family registers it)
    activation,
    assertions,
    convolution,
    counting,
    creation,
    elementwise,
    factorization,
    fft,
    indexing,
    linalg,
    manipulation,
    pooling,
    random,
    reduction,
    scan,
    segments,
    signal,
    sorting,
)
from tensorweft.kernels.cpu.replay import CpuBackend

register_backend("cpu", lambda: CpuBackend("cpu", "NumPy"))
