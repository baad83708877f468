"""The `KernelContext` that jit runs kernels on: it lists their dispatches, and runs nothing."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorweft.engine.backends.memory import Storage
from tensorweft.engine.cache import BoundedCache
from tensorweft.kernels.webgpu.device.driver import Bytes, Problem
from tensorweft.kernels.webgpu.runtime.array import Constant, GpuArray
from tensorweft.kernels.webgpu.runtime.context import Bindings, GpuContext
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.runtime.pacing import Cost
from tensorweft.kernels.webgpu.runtime.pool import Lease
from tensorweft.kernels.webgpu.runtime.status import Failures
from tensorweft.kernels.webgpu.runtime.timestamps import Label


class Slot(Storage):
    """In place of a Lease, and of its buffer."""

    __slots__ = ("nbytes",)

    def __init__(self, nbytes: int) -> None:
        super().__init__()
        self.nbytes = nbytes

    @property
    def buffer(self) -> "Slot":
        return self


class Scratch(Slot):
    """One that each replay takes from the pool."""

    __slots__ = ()


class GivenConstant(Constant):
    """An input that goes into the uniforms."""

    __slots__ = ("position",)
    position: int


class Recorded(NamedTuple):
    shader: tuple[str, tuple[bool, ...]]
    bindings: Bindings
    slots: Sequence[Slot]
    uniforms: bytes
    groups: int
    cost: Cost
    constants: Sequence[Constant]
    label: Label | None


class Recorder:
    def __init__(self, gpu: GpuContext) -> None:
        self.gpu, self.limits, self.extensions, self.tuning = gpu, gpu.limits, gpu.extensions, gpu.tuning
        self.largest_buffer = gpu.largest_buffer
        self.lock: Any = contextlib.nullcontext()
        self.plans: BoundedCache[Any] = BoundedCache(1024)
        self.dispatches: list[Recorded] = []
        self.label: Label | None = None
        self.inputs: list[Storage] = []
        self.uploads: dict[Slot, Lease] = {}
        self.status_words = Slot(0)
        self.failures: dict[int, Any] = {}

    def stand_in(self, layout: Layout) -> GpuArray:
        """For the next input."""
        storage: Any = Slot(layout.size * layout.dtype.itemsize if layout.whole else -1)
        if layout.source != "buffer":
            storage = GivenConstant()
            storage.position = len(self.inputs)
        self.inputs.append(storage)
        return GpuArray(self, storage, layout)

    def allocate(self, nbytes: int) -> Any:
        return Scratch(nbytes)

    def upload(self, data: Bytes) -> Any:
        """What a kernel uploads is kept for every replay."""
        slot = Slot(len(data))
        self.uploads[slot] = self.gpu.upload(data)
        return slot

    def status(self, failures: Failures) -> Any:
        """Each replay takes those of its own caller."""
        self.failures.update(failures)
        return self.status_words

    def pipeline(self, source: str, writable: tuple[bool, ...]) -> Any:
        return source, writable

    def vet(self, source: str, writable: tuple[bool, ...], explain: Callable[[Problem], str]) -> None:
        self.gpu.vet(source, writable, explain)

    def dispatch(
        self,
        pipeline: Any,
        bindings: Bindings,
        buffers: Sequence[Any],
        uniforms: bytes,
        groups: int,
        cost: Cost,
        constants: Sequence[Any] = (),
    ) -> None:
        self.dispatches.append(Recorded(pipeline, bindings, buffers, uniforms, groups, cost, constants, self.label))
