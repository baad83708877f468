"""The `KernelContext` that jit runs kernels on: it lists their dispatches, and runs nothing."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorweft.engine.backends.memory import Storage
from tensorweft.engine.cache import BoundedCache
from tensorweft.kernels.webgpu.device.driver import Bytes, CompilationMessage
from tensorweft.kernels.webgpu.runtime.array import Constant, GpuArray
from tensorweft.kernels.webgpu.runtime.context import Bindings, GpuContext
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.runtime.pacing import Cost
from tensorweft.kernels.webgpu.runtime.pool import Lease
from tensorweft.kernels.webgpu.runtime.status import Failures
from tensorweft.kernels.webgpu.runtime.timestamps import Label


class Placeholder(Storage):
    """What kernels get in place of a Lease and its buffer while they are recorded."""

    __slots__ = ("nbytes",)

    def __init__(self, nbytes: int) -> None:
        super().__init__()
        self.nbytes = nbytes

    @property
    def buffer(self) -> "Placeholder":
        return self


class Scratch(Placeholder):
    """A placeholder for a buffer that each replay takes from the pool."""

    __slots__ = ()


class InputConstant(Constant):
    """A placeholder for an input that has no buffer. Each replay writes its bits into the uniforms."""

    __slots__ = ("position",)
    position: int


class RecordedDispatch(NamedTuple):
    shader: tuple[str, tuple[bool, ...]]
    bindings: Bindings
    buffers: Sequence[Placeholder]
    uniforms: Sequence[bytes | Constant]
    """The pieces of the uniforms. A constant stands for its bits."""
    groups: int
    cost: Cost
    label: Label | None

    @property
    def reads(self) -> set[Placeholder]:
        return set(self.buffers)

    @property
    def writes(self) -> set[Placeholder]:
        return {self.buffers[i] for i in self.bindings.written}


class Recorder:
    def __init__(self, gpu: GpuContext) -> None:
        self.gpu, self.limits, self.extensions, self.tuning = gpu, gpu.limits, gpu.extensions, gpu.tuning
        self.largest_buffer = gpu.largest_buffer
        self.lock: Any = contextlib.nullcontext()
        self.plans: BoundedCache[Any] = BoundedCache(1024)
        self.dispatches: list[RecordedDispatch] = []
        self.label: Label | None = None
        self.inputs: list[Storage] = []
        self.uploads: dict[Placeholder, Lease] = {}
        self.status_words = Placeholder(0)
        self.failures: dict[int, Any] = {}

    def input_placeholder(self, layout: Layout) -> GpuArray:
        """An array for the graph's next input."""
        storage: Any = Placeholder(layout.size * layout.dtype.itemsize if layout.whole else -1)
        if layout.source != "buffer":
            storage = InputConstant()
            storage.position = len(self.inputs)
        self.inputs.append(storage)
        return GpuArray(self, storage, layout)

    def take_dispatches(self) -> list[RecordedDispatch]:
        """The dispatches that have been recorded since the last call."""
        taken, self.dispatches = self.dispatches, []
        return taken

    def allocate(self, nbytes: int) -> Any:
        return Scratch(nbytes)

    def upload(self, data: Bytes) -> Any:
        """What a kernel uploads is kept for every replay."""
        placeholder = Placeholder(len(data))
        self.uploads[placeholder] = self.gpu.upload(data)
        return placeholder

    def status(self, failures: Failures) -> Any:
        """A placeholder, since each replay uses the status words of its own caller."""
        self.failures.update(failures)
        return self.status_words

    def pipeline(self, source: str, writable: tuple[bool, ...]) -> Any:
        return source, writable

    def check_compiles(
        self, source: str, writable: tuple[bool, ...], explain: Callable[[CompilationMessage], str]
    ) -> None:
        self.gpu.check_compiles(source, writable, explain)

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
        self.dispatches.append(
            RecordedDispatch(pipeline, bindings, buffers, (uniforms, *constants), groups, cost, self.label)
        )
