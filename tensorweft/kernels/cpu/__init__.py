"""The cpu backend: NumPy arrays in and out.

Kernels that compute never see bfloat16: the engine hands them float32, and rounds the result.
"""

from tensorweft._submodules import import_submodules
from tensorweft.engine.backends.devices import register_backend
from tensorweft.kernels.cpu.replay import CpuBackend

import_submodules(__name__)
register_backend("cpu", lambda: CpuBackend("cpu", "NumPy"))
