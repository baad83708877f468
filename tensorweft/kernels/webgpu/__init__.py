"""The webgpu backend: WGSL kernels on strided views of pooled buffers, dispatched in batches."""

from tensorweft.engine.backends.devices import register_backend
from tensorweft.kernels.webgpu import families  # noqa: F401 (registers the kernels)
from tensorweft.kernels.webgpu.backend import WebGpuBackend
from tensorweft.kernels.webgpu.device import has_hardware_adapter, open_driver, prepare


def _open(number: int = 0) -> WebGpuBackend:
    return WebGpuBackend(open_driver(number))


register_backend("webgpu", _open, preferred=has_hardware_adapter, prepare=prepare, numbered=_open)
