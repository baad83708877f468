"""Moving pixels between buffers and a browser's canvases, with no trip through Python's memory."""

from typing import Any, cast

from tensorweft.engine import dtypes
from tensorweft.engine.backends.protocol import Backend
from tensorweft.kernels.webgpu.backend import WebGpuBackend
from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.device.driver import ALIGNMENT, DroppedWorkError, PageDriver
from tensorweft.kernels.webgpu.launch.launcher import compact, packed
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.context import GpuContext

_LONGEST_SIDE = 8192  # every adapter has textures this large. Firefox offers more, but draws no larger canvas.


def can_draw(words: GpuArray) -> bool:
    gpu = cast(GpuContext, words.context)
    fits = max(words.shape) <= _LONGEST_SIDE and 4 * words.size <= gpu.limits.binding_size
    return fits and cast(PageDriver, gpu.driver).can_draw


def draw(words: GpuArray, context: Any) -> None:
    """Draw `words`, which has a uint32 for each pixel, on a canvas's 2D context."""
    words, gpu = packed(words), cast(GpuContext, words.context)
    height, width = words.shape
    gpu.flush()
    try:
        cast(PageDriver, gpu.driver).draw(gpu.valid_handle(words.storage.buffer), width, height, context)
    except DroppedWorkError as dropped:
        raise gpu.recover(dropped) from None


def capture(backend: Backend, source: Any, shape: tuple[int, int, int]) -> GpuArray | None:
    """The first channels of an image, or None if the GPU cannot take it directly."""
    assert isinstance(backend, WebGpuBackend)
    height, width, channels = shape
    driver = cast(PageDriver, backend.gpu.driver)
    if max(height, width) > _LONGEST_SIDE:
        return None
    pitch = ceil_divide(4 * width, ALIGNMENT) * ALIGNMENT
    rows = allocate(backend.gpu, (height, pitch // 4, 4), dtypes.uint8)
    backend.gpu.flush()  # the open batch may still use this buffer
    if not driver.capture(source, width, height, rows.storage.buffer.handle, pitch):
        return None
    return compact(rows[:height, :width, :channels])
