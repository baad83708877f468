"""The driver for `navigator.gpu`, under Pyodide.

A call into JavaScript costs as much as a whole small op, so a batch crosses as one array of words, along with the
bind groups that it is first to use.
"""

import asyncio
import collections
import functools
import itertools
import json
import operator
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pyodide.ffi import JsProxy, can_run_sync, run_sync

from tensorweft.engine.errors import brief, invalid
from tensorweft.kernels.webgpu.device import float16, naga
from tensorweft.kernels.webgpu.device.browser.connection import Connection, script
from tensorweft.kernels.webgpu.device.driver import (
    MOST_TIMESTAMPS,
    NOT_OF_THIS_DEVICE,
    BindingRange,
    Bytes,
    CompilationMessage,
    Dispatch,
    DroppedWorkError,
    Limits,
    MatrixUnit,
    Timestamps,
    check_copy_source,
)

_NUMBERS = itertools.count(1)
# Uniformity analysis is switched off, since it cannot prove that the lanes of our subgroups branch alike.
_EXTENSIONS = {
    "f16": ("shader-f16", "enable f16;\n"),
    "subgroups": ("subgroups", "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n"),
    "matrices": (
        "chromium-experimental-subgroup-matrix",
        "enable chromium_experimental_subgroup_matrix;\ndiagnostic(off, chromium.subgroup_matrix_uniformity);\n",
    ),
}
_SINCE = "Tensors made or changed since then are lost, and older ones are intact."
_FAILURES: dict[str, tuple[type[Exception], str]] = {
    "memory": (MemoryError, f"the GPU ran out of memory ({{}}). {_SINCE} Free some tensors, or work in smaller parts."),
    "rejected": (RuntimeError, f"the browser rejected GPU work ({{}}). {_SINCE} Please report this."),
    "unexplained": (
        RuntimeError,
        f"the GPU dropped some work, most likely for lack of memory. {_SINCE} 'await x.read()' would tell the cause.",
    ),
    "lost": (
        RuntimeError,
        "the GPU device was lost ({}), and its tensors with it. 'await tw.ready()' opens a new one.",
    ),
    "not-mapped": (RuntimeError, "the browser did not hand over a result ({}). Read it in smaller parts."),
    "no-canvas": (
        RuntimeError,
        "Python cannot wait for the GPU here (that takes JSPI, and a call through runPythonAsync), and reading "
        "through a canvas failed ({}). Use 'await x.read()'.",
    ),
}


def _raise_if(failure: Any) -> None:
    """Raise the exception for a failure object of driver.js, unless `failure` is None."""
    if failure is not None:
        if failure.kind == "interrupted":
            raise KeyboardInterrupt
        kind, message = _FAILURES[failure.kind]
        detail = " ".join(failure.message.partition("\n    at ")[0].split())  # without Chromium's own stack
        message = message.format(detail.removesuffix("."))
        raise DroppedWorkError(kind, message) if hasattr(failure, "batch") else invalid(kind, message, "read")


def _problem(compilation: Any) -> CompilationMessage | None:
    if compilation.problem is None:
        return None
    message, positions = json.loads(compilation.problem)
    if "┌─" in message:  # Firefox has naga, and passes its whole report on
        return naga.parse_report(message)
    return CompilationMessage(message.strip().partition("\n")[0], [(line, column) for line, column in positions])


class _Handle(int):
    """The number of a pipeline, a bind group or a batch's times. When it dies, JavaScript drops the object."""

    # An int takes no weak reference. This makes the finalizer a C function, since one in Python would swallow Ctrl-C.
    __del__ = property(operator.attrgetter("forget"))

    forget: Callable[[], None]


class BrowserDriver:
    has_int64 = False

    def __init__(self, connection: Connection, limits: Limits | None = None) -> None:
        """The device has the adapter's full limits. A browser does not enforce lower `limits`."""
        self._gpu = gpu = connection.gpu()
        self._submit, self._write, self._read = gpu.submit, gpu.writeBuffer, gpu.read  # each lookup makes a proxy
        self._canvases = script("canvas").new(gpu)
        self._timer = script("timer").new(gpu, self._canvases, MOST_TIMESTAMPS)
        self.can_draw: bool = not gpu.canvasLosesDevice
        self.is_software: bool = gpu.isSoftware
        kind = "software" if self.is_software else "hardware"
        self.description = f"{gpu.name or 'unnamed'}, a {kind} adapter, through the browser's WebGPU"
        self.identity: str = gpu.identity
        self.vendor: str = gpu.vendor.lower()
        features = gpu.device.features
        self.extensions = {name: line for name, (feature, line) in _EXTENSIONS.items() if features.has(feature)}
        self.float16 = float16.support_shown_by(np.array(json.loads(gpu.float16Probe), np.uint8))
        self.has_timestamps: bool = features.has("timestamp-query")
        self.has_packed_dot: bool = gpu.hasPackedDot
        self.narrowest_subgroup: int = gpu.narrowestSubgroup
        self.matrix_units = [MatrixUnit(*each) for each in json.loads(gpu.matrixUnits)]
        offered = gpu.device.limits
        self.limits = limits or Limits(
            offered.maxBufferSize,
            offered.maxStorageBufferBindingSize,
            offered.maxStorageBuffersPerShaderStage,
            offered.maxComputeWorkgroupsPerDimension,
            offered.maxComputeWorkgroupStorageSize,
        )
        self._layouts: dict[tuple[bool, ...], int] = {}
        self._new_groups: list[int] = []
        self._unawaited: dict[str, tuple[Any, Callable[[CompilationMessage], str]]] = {}
        self._unused: collections.deque[int] = collections.deque()

    @property
    def lost(self) -> bool:
        return self._gpu.loss is not None

    def abandon(self) -> None:
        """Nothing forks here."""

    def load_tuning(self) -> str | None:
        return self._gpu.tuning or None

    def save_tuning(self, text: str) -> None:
        outcome = self._gpu.saveTuning(text.encode())
        if can_run_sync() and (problem := run_sync(outcome)):
            raise OSError(problem)

    def create_buffer(self, size: int) -> int:
        buffer = next(_NUMBERS)
        self._gpu.createBuffer(buffer, size)
        return buffer

    def destroy_buffer(self, buffer: int) -> None:
        if self._new_groups:  # left by an interrupt, and they may name this buffer
            self.submit([], bytearray())
        self._gpu.destroyBuffer(buffer)

    def write_buffer(self, buffer: int, data: Bytes) -> None:
        self._write(buffer, data)

    def read_buffer(self, buffer: int, offset: int, size: int, *more: BindingRange) -> "_BrowserReadback":
        return _BrowserReadback(self, [(buffer, offset, size), *more])

    def acknowledge_failure(self) -> list[int]:
        return list(self._gpu.acknowledgeFailure())

    def _handle(self) -> _Handle:
        handle = _Handle(next(_NUMBERS))
        handle.forget = functools.partial(self._unused.append, int(handle))
        return handle

    def _layout(self, writable: tuple[bool, ...]) -> int:
        if writable not in self._layouts:
            layout = next(_NUMBERS)
            self._gpu.createLayout(layout, b"".join(b"w" if each else b"r" for each in writable))
            self._layouts[writable] = layout
        return self._layouts[writable]

    def compile(self, source: str, writable: tuple[bool, ...]) -> _Handle:
        pipeline = self._handle()
        self._gpu.compile(int(pipeline), source.encode(), self._layout(writable))
        return pipeline

    def diagnose(
        self, source: str, writable: tuple[bool, ...], explain: Callable[[CompilationMessage], str]
    ) -> Callable[[], CompilationMessage | None]:
        known = self._unawaited.pop(source, None)
        compilation = known[0] if known else self._gpu.diagnose(source.encode(), self._layout(writable))

        def wait() -> CompilationMessage | None:
            if can_run_sync():
                run_sync(compilation.settled)
            else:
                self._unawaited[source] = compilation, explain
            return _problem(compilation)

        return wait

    def _raise_if(self, failure: Any) -> None:
        """Raise for a failure. If a custom shader that `diagnose` could not wait for is its cause, say so."""
        if failure is not None and failure.kind in ("rejected", "unexplained"):
            for compilation, explain in reversed(self._unawaited.values()):
                if problem := _problem(compilation):
                    raise DroppedWorkError(ValueError, f"{explain(problem)} {_SINCE}")
        _raise_if(failure)

    def expose(self, buffer: int) -> tuple[Any, Any]:
        return self._gpu.buffer(buffer), self._gpu.device

    def copy_from(self, foreign: Any, buffer: int, size: int) -> None:
        if not isinstance(foreign, JsProxy) or not self._gpu.isBuffer(foreign):
            raise invalid(TypeError, f"got {brief(foreign)}, {NOT_OF_THIS_DEVICE}")
        check_copy_source(foreign.size, foreign.usage, foreign.mapState, size)
        self._gpu.copyFrom(foreign, buffer, size)

    def bind(self, writable: tuple[bool, ...], ranges: Sequence[BindingRange]) -> _Handle:
        group = self._handle()
        words = [group, self._layout(writable)]
        for buffer, offset, size in ranges:
            words += buffer, offset // 4, size // 4
        self._new_groups += words
        return group

    def submit(self, batch: list[Dispatch], uniforms: bytearray, *timing: Any) -> None:
        unused = [self._unused.popleft() for _ in range(len(self._unused))]
        lengths = len(self._new_groups), 4 * len(batch), len(unused)
        message = array("I", [*lengths, *self._new_groups, *itertools.chain(*batch), *unused])
        message.frombytes(uniforms)
        del batch[:], self._new_groups[:]  # no signal is handled between this and the call
        self._submit(message, *timing)

    def submit_timed(self, batch: list[Dispatch], uniforms: bytearray) -> Timestamps:
        clock, times = self._handle(), list[int]()
        self.submit(batch, uniforms, self._timer, int(clock))

        def timestamps() -> list[int] | None:
            if not times:
                record = self._gpu.objects.get(int(clock))
                if can_run_sync():
                    run_sync(record.settled)
                times[:] = map(int, record.times.split())
            return times or None

        return timestamps

    def drain(self) -> bool:
        """Wait through a canvas, even with JSPI: a suspension would let other tasks run in the middle of an op."""
        return self._canvases.wait() is not None

    def draw(self, buffer: int, width: int, height: int, context: Any) -> None:
        self._raise_if(self._canvases.draw(buffer, width, height, context))

    def capture(self, source: Any, width: int, height: int, buffer: int, pitch: int) -> bool:
        return bool(self._canvases.capture(source, width, height, buffer, pitch))


class _ImmediateLoop:
    """An event loop that runs callbacks at once. Going through the real one makes a small read a quarter slower."""

    def call_soon(self, callback: Callable[..., object], *arguments: Any, context: object = None) -> None:
        callback(*arguments)

    def get_debug(self) -> bool:
        return False


_IMMEDIATE_LOOP: Any = _ImmediateLoop()


class _BrowserReadback:
    """A read that starts only in `wait` or `wait_async`. A page has one thread, so no other work can come first."""

    def __init__(self, driver: BrowserDriver, ranges: list[BindingRange]) -> None:
        self._driver, self._ranges = driver, ranges
        self._target = np.empty(sum(size for _, _, size in ranges), np.uint8)

    def wait(self) -> Bytes:
        if can_run_sync():
            self._driver._raise_if(run_sync(self._start(asyncio.Future(loop=_IMMEDIATE_LOOP))))
        else:
            at = 0
            for buffer, offset, size in self._ranges:
                self._driver._raise_if(self._driver._canvases.read(buffer, offset, self._target[at : at + size]))
                at += size
        return self._target

    async def wait_async(self) -> Bytes:
        self._driver._raise_if(await self._start(asyncio.Future()))
        return self._target

    def _start(self, outcome: asyncio.Future[Any]) -> asyncio.Future[Any]:
        def finish(failure: Any) -> None:
            if not outcome.done():
                outcome.set_result(failure)

        self._driver._read(self._target, finish, len(self._target), *itertools.chain(*self._ranges))
        return outcome
