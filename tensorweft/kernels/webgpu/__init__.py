"""The webgpu backend: WGSL kernels on strided views of pooled buffers, dispatched in batches.

Each part imports only those below it. docs/internals/webgpu.md follows one call through them.

- `images.py`: pixels to and from a page's canvases
- `backend.py`: the backend as the engine sees it
- `fusion/`: what jit compiles a graph to; `custom/`: `wgsl_kernel`; `peaks/`: microkernels that measure an adapter
- `families/`: the kernels, with their WGSL
- `launch/`: from a kernel's program and arrays to dispatches
- `codegen/`: templates, the WGSL library, and how each dtype is stored
- `runtime/`: one GPU's buffers, batches and caches, and the arrays on it
- `tuning/`: which variant of each kernel an adapter gets
- `device/`: the drivers for wgpu and for browsers
"""

from tensorweft.engine.backends.devices import register_backend
from tensorweft.kernels.webgpu import families  # noqa: F401 (registers the kernels)
from tensorweft.kernels.webgpu.backend import WebGpuBackend
from tensorweft.kernels.webgpu.device import has_hardware_adapter, open_driver, prepare


def _open(number: int = 0) -> WebGpuBackend:
    return WebGpuBackend(open_driver(number))


register_backend("webgpu", _open, preferred=has_hardware_adapter, prepare=prepare, numbered=_open)
