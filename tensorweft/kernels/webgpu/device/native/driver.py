"""The driver for wgpu-py.

Encoding a batch and mapping a buffer go straight to wgpu's C layer: its Python wrappers would double the host's
time per dispatch, and its polling thread would triple the time of a small read.
"""

import atexit
import contextlib
import functools
import itertools
import struct
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import wgpu
from wgpu.backends.wgpu_native import _api
from wgpu.backends.wgpu_native._ffi import ffi, lib

from tensorweft.engine.errors import brief, invalid, prefix_error
from tensorweft.kernels.webgpu.device import float16, naga
from tensorweft.kernels.webgpu.device.driver import (
    MOST_TIMESTAMPS,
    NOT_OF_THIS_DEVICE,
    UNIFORM_ARENA,
    UNIFORM_BLOCK,
    BindingRange,
    Bytes,
    CompilationMessage,
    Dispatch,
    Float16Support,
    Limits,
    MatrixUnit,
    Timestamps,
    check_copy_source,
)
from tensorweft.kernels.webgpu.device.native import tuning_cache
from tensorweft.kernels.webgpu.device.native.adapters import LIMIT_NAMES, description_of, find_adapter, is_software
from tensorweft.kernels.webgpu.device.native.loss import LossMonitor
from tensorweft.kernels.webgpu.device.native.progress import COUNTING, BatchTracker
from tensorweft.kernels.webgpu.device.native.query_slots import QuerySlots
from tensorweft.kernels.webgpu.device.weak import WeakKeys, WeakMembers

_INT64, _TIMESTAMPS = "shader-int64", "timestamp-query"
_EXTENSIONS = {"f16": ("shader-f16", "enable f16;\n"), "subgroups": ("subgroup", "")}  # naga needs no directive
_VENDORS = {0x106B: "apple", 0x13B5: "arm", 0x1010: "img", 0x5143: "qualcomm"}
_USAGE = wgpu.BufferUsage
_SMALL_READ = 64 * 1024  # staging buffers of this size are reused
_SMALL_WRITE = 4 * 2**20  # wgpu stages these itself; if that runs out of memory, the device is lost
_COUNTER_BYTES = 8  # bytes before the data in a read's staging buffer, for the count of finished batches
_SPIN_SECONDS, _LONGEST_SLEEP = 2e-3, 2e-3  # a sleep can take a millisecond, ten times a small read

_map_status: dict[int, int] = {}
_interrupts: dict[int, BaseException] = {}
_tickets = itertools.count(1)

# wgpu-py keeps the fields of each C struct alive in a WeakKeyDictionary, whose callback would swallow Ctrl-C.
# So we replace that dictionary, and keep the old one for the structs that exist already.
_earlier_fields, _api._refs_per_struct = _api._refs_per_struct, WeakKeys[Any, Any]()


def _record_map_status(status: int, message: Any, ticket: Any, unused: Any) -> None:
    _map_status[int(ffi.cast("uintptr_t", ticket))] = status


def _keep_interrupt(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    """Keep a Ctrl-C that was raised in the map callback, and the map's status. cffi would drop both.

    The callback is the first Python to run during a wait, so that is where the signal is handled.
    """
    _record_map_status(**traceback.tb_frame.f_locals)
    _interrupts[threading.get_ident()] = error.with_traceback(None)


def _raise_kept_interrupt() -> None:
    if _interrupts and threading.get_ident() in _interrupts:
        raise _interrupts.pop(threading.get_ident())


_on_mapped = ffi.callback(
    "void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)", _record_map_status, onerror=_keep_interrupt
)


def _mapped(staging: Any, size: int) -> Bytes:
    """The bytes of a mapped buffer, valid until it is unmapped."""
    return np.frombuffer(ffi.buffer(lib.wgpuBufferGetMappedRange(staging._internal, 0, size), size), np.uint8)


class _Released:
    """The class that an object of wgpu-py's is given once it is released, so that it is not finalized again."""


def _release(wrapper: Any) -> None:
    """Finalize one of wgpu-py's objects now. Its `__del__` is Python, so as a finalizer it would swallow Ctrl-C."""
    wrapper.__del__()
    wrapper.__class__ = _Released


def _encode(compute: Any, batch: Sequence[Dispatch]) -> None:
    raw, current, dynamic_offset = compute._internal, None, ffi.new("uint32_t[1]")
    set_group, dispatch = lib.wgpuComputePassEncoderSetBindGroup, lib.wgpuComputePassEncoderDispatchWorkgroups
    for pipeline, group, dynamic_offset[0], workgroups in batch:
        if pipeline is not current:
            lib.wgpuComputePassEncoderSetPipeline(raw, pipeline._internal)
            current = pipeline
        set_group(raw, 0, group._internal, 1, dynamic_offset)
        dispatch(raw, workgroups, 1, 1)
    compute.end()
    _release(compute)


def _timestamp_writes(queries: Any, slot: int) -> dict[str, Any]:
    return {"query_set": queries, "beginning_of_pass_write_index": slot, "end_of_pass_write_index": slot + 1}


def _refuse_to_destroy() -> NoReturn:
    message = "this buffer holds a tensor, and returns to the pool by itself. Drop the tensor and the primitive."
    raise invalid(RuntimeError, message, "destroy")


class NativeDriver:
    def __init__(self, limits: Limits | None = None, number: int = 0) -> None:
        """Open a device with the adapter's full limits, or with lower ones, which wgpu then enforces."""
        adapter = find_adapter(number)
        self.is_software = is_software(adapter)
        self.description = description_of(adapter)
        self.limits = limits or Limits(*(adapter.limits[name] for name in LIMIT_NAMES))
        self.runs_nothing = adapter.info["device"].startswith("Null hardware")
        """Whether this is Mesa's null device, which only compiles."""
        self.has_int64 = _INT64 in adapter.features
        self.has_packed_dot = True
        self.has_timestamps = _TIMESTAMPS in adapter.features and not self.runs_nothing
        wanted = {_INT64, _TIMESTAMPS, *(feature for feature, _ in _EXTENSIONS.values())}
        self.extensions = {name: line for name, (feature, line) in _EXTENSIONS.items() if feature in adapter.features}
        self.matrix_units: list[MatrixUnit] = []  # to wgpu they are experimental, and its C layer refuses such features
        info = adapter.info
        self.identity = f"{self.description}; {info['vendor']} {info['description']}; wgpu {wgpu.__version__}"
        self.vendor = _VENDORS.get(info["vendor_id"], f"{info['vendor']} {info['device']}".lower())
        # wgpu-py does not report the subgroup size. lavapipe's name has its vector width, and WebGPU promises 4.
        self.narrowest_subgroup = 8 if info["device"].endswith(("256 bits)", "512 bits)")) else 4
        self._device = adapter.request_device_sync(
            required_features=sorted(wanted & adapter.features),
            required_limits=dict(zip(LIMIT_NAMES, self.limits, strict=True)),
        )
        self._loss = LossMonitor()
        # Users get the device from `expose`. Really destroying it would abort the process if a thread is waiting.
        self._device.destroy = self._loss.mark
        self._uniforms = self._create(UNIFORM_ARENA + UNIFORM_BLOCK, _USAGE.UNIFORM | _USAGE.COPY_DST)
        self._layouts: dict[tuple[bool, ...], Any] = {}
        self._spare_staging: list[Any] = []
        self._is_exiting = False
        self._last_large_write: _NativeReadback | None = None
        self._progress, self._finished, self._last_read = BatchTracker(), self.create_buffer(8), 0
        self._counting = self.compile(COUNTING, (True,)), self.bind((True,), [(self._finished, 0, 8)])
        self._slots = QuerySlots()
        _DRIVERS.add(self)
        # The null device can answer no probe. It stands in for AMD's GPUs, whose conversions follow IEEE 754.
        self.float16 = Float16Support.ROUNDS if self.runs_nothing else self._probe_float16()

    def _probe_float16(self) -> Float16Support:
        data = float16.probe_input()
        buffer = self.create_buffer(len(data))
        self.write_buffer(buffer, data)
        pipeline = self.compile(float16.WITH_F16 if "f16" in self.extensions else float16.WITHOUT_F16, (True,))
        self.submit([(pipeline, self.bind((True,), [(buffer, 0, len(data))]), 0, 1)], bytearray())
        return float16.support_shown_by(self.read_buffer(buffer, 0, len(data)).wait())

    @property
    def lost(self) -> bool:
        return self._loss.lost

    def finish_before_exit(self) -> None:
        """Wait for all submitted work, and from now on for each submission: other exit handlers may yet compute."""
        self._is_exiting = True
        with contextlib.suppress(RuntimeError):  # it is lost
            self._wait_until_idle()

    def abandon(self) -> None:
        _DRIVERS.discard(self)
        # The child lacks the driver's threads. Releasing these as it exits would wait for them for ever.
        for each in (self._device.adapter, self._device, self._device.queue):
            each._internal = None

    def load_tuning(self) -> str | None:
        return tuning_cache.read(self.identity)

    def save_tuning(self, text: str) -> None:
        tuning_cache.write(self.identity, text)

    def _create(self, size: int, usage: int, mapped: bool = False, is_retry: bool = False) -> Any:
        try:
            return self._loss.call(self._device.create_buffer, size=size, usage=usage, mapped_at_creation=mapped)
        except wgpu.GPUError as error:
            if not isinstance(error, wgpu.GPUOutOfMemoryError) and "memory" not in str(error):
                raise
            error.__traceback__ = None  # wgpu's frame holds the error, and that cycle would keep our callers' tensors
        if not is_retry:  # unfinished work holds on to destroyed buffers
            self._wait_until_idle()
            return self._create(size, usage, mapped, is_retry=True)
        message = f"the GPU has no room for {size:,} more bytes. Free some tensors, or work in smaller parts."
        raise invalid(MemoryError, message)

    def create_buffer(self, size: int) -> Any:
        return self._create(size, _USAGE.STORAGE | _USAGE.COPY_SRC | _USAGE.COPY_DST)

    def destroy_buffer(self, buffer: Any) -> None:
        type(buffer).destroy(buffer)

    def write_buffer(self, buffer: Any, data: Bytes) -> None:
        size = len(data)
        if size <= _SMALL_WRITE:
            self._progress.record_writes([[buffer]])
            self._loss.call(self._device.queue.write_buffer, buffer, 0, data)
            return
        earlier, self._last_large_write = self._last_large_write, None
        if earlier:  # one large staging buffer at a time
            _release(self._encoder())  # making an encoder reveals whether the device is lost
            earlier.wait()
        staging = self._create(size, _USAGE.MAP_WRITE | _USAGE.COPY_SRC, mapped=True)
        _mapped(staging, size)[:] = data
        staging.unmap()
        self._copy(staging, buffer, size)
        staging.destroy()
        _release(staging)
        self._last_large_write = self._marker()

    def read_buffer(self, buffer: Any, offset: int, size: int, *more: BindingRange) -> "_NativeReadback":
        # Each read must expect a new count of batches. Otherwise, if its copy did not run, the bytes of an earlier read
        # in the staging buffer would pass the check.
        if self._last_read == self._progress.submitted:
            self.submit([], bytearray())
        self._last_read = self._progress.submitted
        return self._read(self._encoder(), buffer, offset, size, self._last_read, more)

    def _read(
        self,
        encoder: Any,
        buffer: Any,
        offset: int,
        length: int,
        expected: int | None,
        more: Sequence[BindingRange] = (),
    ) -> "_NativeReadback":
        ours, size = [(self._finished, 0, 0, 4)], length  # these copies need none of wgpu-py's checks
        for other, start, count in more:
            ours.append((other, start, _COUNTER_BYTES + size, count))
            size += count
        try:
            staging = self._spare_staging.pop() if size <= _SMALL_READ else None
        except IndexError:
            staging = None
        staging = staging or self._create(_COUNTER_BYTES + max(size, _SMALL_READ), _USAGE.MAP_READ | _USAGE.COPY_DST)
        encoder.copy_buffer_to_buffer(buffer, offset, staging, _COUNTER_BYTES, length)
        for other, start, at, count in ours:
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder._internal, other._internal, start, staging._internal, at, count
            )
        self._submit(encoder, [])
        return _NativeReadback(self, staging, size, expected)

    def _marker(self) -> "_NativeReadback":
        """A read that arrives once all the work so far has finished."""
        return self._read(self._encoder(), self._finished, 0, 4, None)

    def drain(self) -> bool:
        self.read_buffer(self._finished, 0, 4).wait()
        return True

    def acknowledge_failure(self) -> Sequence[Any]:
        invalidated = self._progress.acknowledge_failure()
        if invalidated is not None:
            count = struct.pack("<2I", self._progress.submitted % 2**32, 0)
            self._loss.call(self._device.queue.write_buffer, self._finished, 0, count)
        return invalidated or ()

    def _encoder(self) -> Any:
        return self._loss.call(self._device.create_command_encoder)

    def _copy(self, source: Any, target: Any, size: int) -> None:
        encoder = self._encoder()
        encoder.copy_buffer_to_buffer(source, 0, target, 0, size)
        self._progress.record_writes([[target]])
        self._submit_batch(encoder, [], bytearray())

    def _layout(self, writable: tuple[bool, ...]) -> Any:
        if writable not in self._layouts:
            kinds: list[dict[str, Any]] = [{"type": "uniform", "has_dynamic_offset": True}]
            kinds += [{"type": "storage" if each else "read-only-storage"} for each in writable]
            stage = wgpu.ShaderStage.COMPUTE
            entries = [{"binding": i, "visibility": stage, "buffer": kind} for i, kind in enumerate(kinds)]
            self._layouts[writable] = self._device.create_bind_group_layout(entries=entries)
        return self._layouts[writable]

    def compile(self, source: str, writable: tuple[bool, ...]) -> Any:
        module = self._loss.call(self._device.create_shader_module, code=source)
        layout = self._device.create_pipeline_layout(bind_group_layouts=[self._layout(writable)])
        return self._device.create_compute_pipeline(layout=layout, compute={"module": module, "entry_point": "main"})

    def diagnose(
        self, source: str, writable: tuple[bool, ...], explain: object
    ) -> Callable[[], CompilationMessage | None]:
        problem = None
        try:
            self.compile(source, writable)
        except wgpu.GPUError as error:
            problem = naga.parse_report(str(error))
            error.__traceback__ = None
        return lambda: problem

    def expose(self, buffer: Any) -> tuple[Any, Any]:
        buffer.destroy = _refuse_to_destroy  # a submission that used it afterwards would abort
        return buffer, self._device

    def copy_from(self, foreign: Any, buffer: Any, size: int) -> None:
        if not isinstance(foreign, wgpu.GPUBuffer) or foreign._device is not self._device:
            raise invalid(TypeError, f"got {brief(foreign)}, {NOT_OF_THIS_DEVICE}")
        check_copy_source(foreign.size, foreign.usage, foreign.map_state, size)
        try:
            self.bind((False,), [(foreign, 0, 4)])  # only this tells that it was destroyed; a submission would abort
        except wgpu.GPUError as error:
            message = f"wgpu cannot copy from the buffer ({str(error).splitlines()[-1].strip()}). Pass a live one."
            raise invalid(ValueError, message) from None
        self._copy(foreign, buffer, size)

    def bind(self, writable: tuple[bool, ...], ranges: Sequence[BindingRange]) -> Any:
        entries = [
            {"binding": i, "resource": {"buffer": buffer, "offset": offset, "size": size}}
            for i, (buffer, offset, size) in enumerate([(self._uniforms, 0, UNIFORM_BLOCK), *ranges])
        ]
        group = self._loss.call(self._device.create_bind_group, layout=self._layout(writable), entries=entries)
        group.outputs = [each[0] for each, is_written in zip(ranges, writable, strict=True) if is_written]
        return group

    def submit(self, batch: list[Dispatch], uniforms: bytearray) -> None:
        self._submit_batch(self._encoder(), batch, uniforms)

    def _submit_batch(
        self, encoder: Any, batch: list[Dispatch], uniforms: bytearray, first_slot: int | None = None
    ) -> None:
        """Submit a batch as one pass, or with timestamps as one for each dispatch.

        In Metal each is a command buffer.
        """
        number, passes = self._progress.submitted + 1, [batch] if first_slot is None else [[each] for each in batch]
        # Copy the uniforms: after Ctrl-C a traceback may hold wgpu's view of them, and a viewed bytearray cannot grow.
        words = bytes(uniforms) + struct.pack("<2I", number % 2**32, len(passes))
        self._loss.call(self._device.queue.write_buffer, self._uniforms, 0, words)
        counting = [] if self.runs_nothing else [(*self._counting, len(uniforms), 1)]
        for i, dispatches in enumerate(passes):
            writes = None if first_slot is None else _timestamp_writes(self._queries[0], first_slot + 2 * i)
            _encode(encoder.begin_compute_pass(timestamp_writes=writes), [*dispatches, *counting])
        self._progress.record_writes([group.outputs for _, group, _, _ in batch])
        self._submit(encoder, batch, number)

    @functools.cached_property
    def _queries(self) -> tuple[Any, Any]:
        """The query set, and a buffer for its results."""
        results = self._create(8 * MOST_TIMESTAMPS, _USAGE.QUERY_RESOLVE | _USAGE.COPY_SRC)
        return self._device.create_query_set(type="timestamp", count=MOST_TIMESTAMPS), results

    def submit_timed(self, batch: list[Dispatch], uniforms: bytearray) -> Timestamps:
        return self._slots.record(
            2 * len(batch), lambda slot: self._submit_batch(self._encoder(), batch, uniforms, slot), self._resolve
        )

    def _resolve(self, count: int) -> list[int]:
        self._marker().wait()
        encoder, (queries, results) = self._encoder(), self._queries
        encoder.resolve_query_set(queries, 0, count, results, 0)
        period = lib.wgpuQueueGetTimestampPeriod(self._device.queue._internal)
        ticks = self._read(encoder, results, 0, 8 * count, None).wait().view(np.uint64)
        return [round(each * period) for each in ticks.tolist()]

    def _submit(self, encoder: Any, batch: list[Dispatch], number: int = 0) -> None:
        commands = self._loss.call(encoder.finish)  # raises for what the submission would turn into an abort
        submit, queue, handles = lib.wgpuQueueSubmitForIndex, self._device.queue._internal, [commands._internal]
        if number:
            self._progress.submitted = number
        del batch[:]  # Python handles signals only at calls and loops, so none comes between this and the submission
        submit(queue, 1, handles)
        _release(commands)
        _release(encoder)
        if self._is_exiting:
            self._wait_until_idle()

    def _poll(self) -> bool:
        """Run the callbacks of finished work, and tell whether the queue is now empty."""
        self._loss.check()
        is_idle = lib.wgpuDevicePoll(self._device._internal, False, ffi.NULL) & 0xFF  # wgpu sets only the low byte
        _raise_kept_interrupt()
        return bool(is_idle)

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        """Wait by polling. wgpu's own wait ignores Ctrl-C, and never ends if Metal has killed a command buffer."""
        began, spin = time.perf_counter(), 0 if self.is_software else _SPIN_SECONDS  # a software adapter needs the CPU
        while not is_done():
            if (waited := time.perf_counter() - began) > spin:
                time.sleep(min(waited / 64, _LONGEST_SLEEP))

    def _wait_until_idle(self) -> None:
        _release(self._encoder())  # making an encoder reveals whether the device is lost
        self._wait_until(self._poll)


_DRIVERS: WeakMembers[NativeDriver] = WeakMembers()


@atexit.register
def _finish_before_exit() -> None:
    """A process that ends with work in flight destroys the shader compiler under the driver's threads, and crashes."""
    for driver in _DRIVERS:
        driver.finish_before_exit()


class _NativeReadback:
    def __init__(self, driver: NativeDriver, staging: Any, size: int, expected: int | None) -> None:
        """`expected` is the count of finished batches that must come with the bytes."""
        self._driver, self._staging, self._size, self._expected = driver, staging, size, expected
        self._ticket = next(_tickets)
        callback = {
            "mode": lib.WGPUCallbackMode_AllowProcessEvents,
            "callback": _on_mapped,
            "userdata1": ffi.cast("void *", self._ticket),
        }
        info = ffi.new("WGPUBufferMapCallbackInfo *", callback)
        lib.wgpuBufferMapAsync(staging._internal, lib.WGPUMapMode_Read, 0, _COUNTER_BYTES + size, info[0])

    def _has_arrived(self) -> bool:
        self._driver._poll()
        return self._ticket in _map_status

    def wait(self) -> Bytes:
        raw, loss = self._staging._internal, self._driver._loss
        try:
            self._driver._wait_until(self._has_arrived)
            if _map_status.pop(self._ticket) != lib.WGPUMapAsyncStatus_Success:
                loss.mark()
            loss.check()
        except RuntimeError as error:
            prefix_error(error, "read")
            raise
        try:
            data = _mapped(self._staging, _COUNTER_BYTES + self._size)
            if self._expected is not None:
                finished = int(data[:4].view(np.uint32)[0])
                self._driver._progress.check(self._expected if self._driver.runs_nothing else finished, self._expected)
            return data[_COUNTER_BYTES:].copy()
        finally:
            lib.wgpuBufferUnmap(raw)
            if self._size <= _SMALL_READ:
                self._driver._spare_staging.append(self._staging)
            else:
                self._staging.destroy()
                _release(self._staging)

    async def wait_async(self) -> Bytes:
        import asyncio  # slow to import, and loaded already by whoever awaits

        return await asyncio.to_thread(self.wait)
