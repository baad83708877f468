"""The webgpu backend as the engine sees it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends.graph import Graph
from tensorweft.engine.backends.memory import MemoryInfo
from tensorweft.engine.backends.protocol import Backend, Spec
from tensorweft.engine.cache import BoundedCache
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.shapes import Shape
from tensorweft.kernel_names import AttentionGradient
from tensorweft.kernels.webgpu.codegen.storage import TYPES
from tensorweft.kernels.webgpu.device.driver import Bytes, Driver, DroppedWorkError, Readback
from tensorweft.kernels.webgpu.launch.launcher import compact, packed
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, constant, upload
from tensorweft.kernels.webgpu.runtime.context import GpuContext
from tensorweft.kernels.webgpu.tuning.choices import tuning_for
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_CHEAP_READ = 16 * 1024  # elements: reading this many costs less than a dispatch that picks out the wanted ones


class WebGpuBackend(Backend):
    dtypes = frozenset(TYPES)
    downloads_are_copies = _knows_every_storage = _reports_dispatches = _asserts_in_take = _attends_to_halves = True

    def __init__(self, driver: Driver, tuning: Tuning | None = None) -> None:
        super().__init__("webgpu", driver.description)
        self.gpu = GpuContext(driver, self.ledger, tuning or tuning_for(driver))
        self.placement = {"device": self.gpu}
        self._composites = BoundedCache(512)

    @property
    def lost(self) -> bool:
        return self.gpu.driver.lost

    def _prefers_kernel(self, name: str) -> bool:
        is_slow = name == AttentionGradient and not self.gpu.tuning.attention_columns  # it needs many barriers
        return super()._prefers_kernel(name) and not is_slow

    @contextlib.contextmanager
    def twin(self) -> Iterator["WebGpuBackend"]:
        """A second backend on the same GPU, whose tuning can change with no effect on this one."""
        self.synchronize()
        twin = WebGpuBackend(self.gpu.driver, self.gpu.tuning)
        twin.gpu.lock, twin.gpu.pacer = self.gpu.lock, self.gpu.pacer
        try:
            yield twin
        finally:
            with self.gpu.lock:
                twin.gpu.pool.empty()

    def has_lost(self, data: GpuArray) -> bool:
        return self.lost or (data.layout.source == "buffer" and data.storage.buffer.handle in self.gpu.pool.invalidated)

    def _trust(self, data: GpuArray) -> None:
        if data.layout.source == "buffer":
            data.storage.buffer.depends_on = frozenset()

    def upload(self, array: NDArray[Any]) -> GpuArray:
        return upload(self.gpu, array)

    upload_copy = upload

    def upload_scalar(self, array: NDArray[Any]) -> GpuArray:
        return constant(self.gpu, array, dtypes.BY_STORED[array.dtype])

    def describe(self, data: GpuArray) -> tuple[Shape, DType]:
        return data.layout.shape, data.dtype

    def storage_of(self, data: GpuArray) -> Any:
        return data.storage

    def download(self, data: GpuArray) -> NDArray[Any]:
        readback, arrange = self._start_download(data)
        try:
            return arrange(readback.wait())
        except DroppedWorkError as dropped:
            raise self.gpu.recover(dropped) from None

    async def download_async(self, data: GpuArray) -> NDArray[Any]:
        readback, arrange = self._start_download(data)
        try:
            return arrange(await readback.wait_async())
        except DroppedWorkError as dropped:
            raise self.gpu.recover(dropped) from None

    def _start_download(self, data: GpuArray) -> tuple[Readback, Callable[[Bytes], NDArray[Any]]]:
        stored = data.dtype._stored
        if data.size == 0:
            return _EmptyReadback(), lambda _: np.empty(data.shape, stored)
        low, high = data.layout.address_range()
        if data.layout.source != "buffer" or high - low > max(2 * data.size, _CHEAP_READ):
            return self._start_download(compact(data))
        layout, width = data.layout, stored.itemsize
        start, stop = low * width // 4 * 4, -(-high * width // 4) * 4  # copies move whole words

        def arrange(raw: Bytes) -> NDArray[Any]:
            strides = [stride * width for stride in layout.strides]
            return np.asarray(np.ndarray(layout.shape, stored, raw, layout.offset * width - start, strides), order="C")

        return self.gpu.start_read(data.storage.buffer, start, stop - start), arrange

    def compile(self, graph: Graph) -> Any:
        from tensorweft.kernels.webgpu.fusion import CompiledSegment  # loaded with the first jit

        return CompiledSegment(self, self.gpu, graph)

    def can_overwrite(self, data: GpuArray) -> bool:
        return data.layout.source == "buffer" and data.layout.contiguous

    def to_primitive(self, data: GpuArray) -> "GpuPrimitive":
        array = packed(data)
        with self.gpu.lock:
            lease = array.storage if array.size else self.gpu.allocate(4)
            self.gpu.flush()
            return GpuPrimitive(*self.gpu.driver.expose(self.gpu.valid_handle(lease.buffer)), array, lease)

    def from_primitive(self, primitive: Any, spec: Spec | None) -> GpuArray:
        if isinstance(primitive, GpuPrimitive) and primitive._array.context is self.gpu:
            return primitive._array
        if spec is None or spec.dtype not in self.dtypes:
            message = "webgpu takes what to_primitive gave, or a buffer with a shape and a dtype that it has"
            remedy = "Pass those, or name another backend with device=."
            raise invalid(
                TypeError, f"{message}, but got {brief(primitive)}{f' for {spec.dtype}' if spec else ''}. {remedy}"
            )
        array = allocate(self.gpu, *spec)
        if array.size:
            with self.gpu.lock:
                self.gpu.flush()  # the open batch may still use this buffer
                size = -(-array.size * spec.dtype.itemsize // 4) * 4
                self.gpu.driver.copy_from(primitive, array.storage.buffer.handle, size)
        return array

    def synchronize(self) -> None:
        if not self.gpu.forked:
            with self.gpu.lock:
                self.gpu.statuses.inherit_from_thread()
            self.download(upload(self.gpu, np.zeros(1, np.uint32)))  # the queue runs in order

    def memory(self) -> MemoryInfo:
        return self.gpu.memory()


class GpuPrimitive:
    """What `to_primitive` returns. The tensor lies at the start of `buffer`, which is not reused while this lives."""

    def __init__(self, buffer: Any, device: Any, array: GpuArray, lease: Any) -> None:
        self.buffer, self.device, self.shape, self.dtype = buffer, device, array.shape, array.dtype
        self._array, self._lease = array, lease


class _EmptyReadback:
    def wait(self) -> Bytes:
        return np.empty(0, np.uint8)

    async def wait_async(self) -> Bytes:
        return self.wait()
