"""Planning the buffers of recorded dispatches, and replaying them.

A replay has a list of storages, whose positions are *slots*. It goes in stages, each of which takes some buffers from
the pool and returns others. Within a stage, a buffer whose contents are dead serves the next array of its size. A new
stage begins where keeping the dead buffers would raise the peak, or where a batch is full.

Large arrays of different sizes share a buffer too, by way of the pool, which would otherwise keep one of each size.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

from tensorweft.kernels.webgpu.device.driver import ALIGNMENT, UNIFORM_ARENA, UNIFORM_BLOCK
from tensorweft.kernels.webgpu.fusion.recorder import InputConstant, RecordedDispatch, Recorder, Scratch
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.context import DispatchList, GpuContext
from tensorweft.kernels.webgpu.runtime.layout import Layout, dense
from tensorweft.kernels.webgpu.runtime.pacing import SUBMISSION_SECONDS
from tensorweft.kernels.webgpu.runtime.pool import LARGE, POOL_CAP


class _Stage:
    def __init__(self) -> None:
        self.leases: list[tuple[int, int, int]] = []
        """The slot, bytes and capacity of each buffer that the stage takes from the pool."""
        self.returns: list[int] = []
        self.slots: dict[int, int] = {}
        """Maps each slot that the dispatches use to its index among their buffers."""
        self.patches: list[tuple[int, int]] = []
        """For each input that has no buffer, the offset of its bits in the uniforms, and its slot."""
        self.dispatches, self.uniforms = DispatchList(), bytearray()

    @property
    def is_full(self) -> bool:
        return len(self.uniforms) + UNIFORM_BLOCK > UNIFORM_ARENA or 2 * self.dispatches.latency >= SUBMISSION_SECONDS

    def add(self, gpu: GpuContext, dispatch: RecordedDispatch, slots: list[int]) -> None:
        buffers = [self.slots.setdefault(slot, len(self.slots)) for slot in slots]
        pipeline, offset = gpu.pipeline(*dispatch.shader), len(self.uniforms)
        self.dispatches.add(
            pipeline, dispatch.bindings, buffers, offset, dispatch.groups, dispatch.cost, dispatch.label
        )
        for each in dispatch.uniforms:
            if isinstance(each, InputConstant):
                self.patches.append((len(self.uniforms), each.position))
            self.uniforms += each if isinstance(each, bytes) else each.bits
        self.uniforms += bytes(-len(self.uniforms) % ALIGNMENT)


class RecordedSegment:
    def __init__(self, recorder: Recorder, dispatches: list[RecordedDispatch], outputs: Sequence[GpuArray]) -> None:
        self._gpu, self.epoch = recorder.gpu, recorder.gpu.epoch
        self._storages: list[Any] = list(recorder.uploads.values())
        """The slots after those of the inputs: uploads, constants that are outputs, and None for scratch buffers."""
        self._first = len(recorder.inputs)
        slots = {each: i for i, each in enumerate([*recorder.inputs, *recorder.uploads])}
        self._failures = recorder.failures
        self._status = slots[recorder.status_words] = self._new_slot()
        for x in outputs:
            if x.storage not in slots and x.layout.source != "buffer":
                slots[x.storage] = self._new_slot(x.storage)
        self._stages = self._plan(dispatches, [x.storage for x in outputs], slots)
        self._uniforms = [bytes(stage.uniforms) for stage in self._stages]
        self._outputs = [(slots[x.storage], _canonical(x.layout)) for x in outputs]

    def _new_slot(self, storage: Any = None) -> int:
        self._storages.append(storage)
        return self._first + len(self._storages) - 1

    def _plan(self, dispatches: list[RecordedDispatch], outputs: list[Any], slots: dict[Any, int]) -> list[_Stage]:
        uses = [*(dispatch.buffers for dispatch in dispatches), outputs]
        scratch = [[each for each in dict.fromkeys(used) if type(each) is Scratch] for used in uses]
        last = {each: i for i, used in enumerate(scratch) for each in used}
        first = {each: i for i, used in reversed(list(enumerate(scratch))) for each in used}
        changes = [0] * (len(uses) + 1)
        for each, i in first.items():
            changes[i] += each.nbytes
            changes[last[each] + 1] -= each.nbytes
        peak, held, stages = max(itertools.accumulate(changes)), 0, [_Stage()]
        capacities = _capacities({each: (i, last[each]) for each, i in first.items() if last[each] < len(dispatches)})
        size = {each: (each.nbytes, capacities.get(each, each.nbytes)) for each in first}
        free: dict[tuple[int, int], list[int]] = collections.defaultdict(list)

        def end_stage() -> int:
            stages[-1].returns = [slot for each in free.values() for slot in each]
            returned = sum(nbytes * len(each) for (nbytes, _), each in free.items())
            free.clear()
            return returned

        for i, used in enumerate(scratch):
            new = [each for each in used if first[each] == i]
            counts = collections.Counter(size[each] for each in new)
            lacking = [key for key, count in counts.items() for _ in range(count - len(free[key]))]
            is_over = held + sum(nbytes for nbytes, _ in lacking) > peak + peak // 64
            frees_needed_buffer = any(
                capacity == key[1] and free[key] for _, capacity in lacking if capacity >= LARGE for key in free
            )
            if i < len(dispatches) and (stages[-1].is_full or is_over or frees_needed_buffer):
                held -= end_stage()
                stages.append(_Stage())
            for each in new:
                if free[size[each]]:
                    slots[each] = free[size[each]].pop()
                else:
                    slots[each], held = self._new_slot(), held + each.nbytes
                    stages[-1].leases.append((slots[each], *size[each]))
            if i < len(dispatches):
                stages[-1].add(self._gpu, dispatches[i], [slots[each] for each in dispatches[i].buffers])
                for each in used:
                    if last[each] == i:
                        free[size[each]].append(slots[each])
        return stages

    def replay(self, arrays: Sequence[GpuArray]) -> list[GpuArray]:
        gpu, storages = self._gpu, [x.storage for x in arrays] + self._storages
        with gpu.lock:
            lease = gpu.pool.lease
            if self._failures:
                storages[self._status] = gpu.status(self._failures)
            for stage, uniforms in zip(self._stages, self._uniforms, strict=True):
                for slot, nbytes, capacity in stage.leases:
                    storages[slot] = lease(nbytes, None, capacity)
                if stage.patches:
                    patched = bytearray(uniforms)
                    for at, position in stage.patches:
                        patched[at : at + 8] = storages[position].bits
                    uniforms = bytes(patched)
                if uniforms:
                    gpu.replay(stage.dispatches, [storages[slot].buffer for slot in stage.slots], uniforms)
                for slot in stage.returns:
                    storages[slot] = None
        return [GpuArray(gpu, storages[slot], layout) for slot, layout in self._outputs]


def _capacities(live_ranges: dict[Scratch, tuple[int, int]]) -> dict[Scratch, int]:
    """The size of each large array's buffer.

    From the largest array down, each takes the smallest buffer that is free throughout its live range.
    """
    sizes: list[int] = []
    busy: list[int] = []  # for each buffer, a bit for each dispatch during which it is in use
    capacities = {}
    for each in sorted((each for each in live_ranges if each.nbytes >= LARGE), key=lambda each: -each.nbytes):
        live = (2 << live_ranges[each][1]) - (1 << live_ranges[each][0])
        at = next((i for i in reversed(range(len(busy))) if not busy[i] & live), len(busy))
        if at == len(busy):
            sizes.append(each.nbytes)
            busy.append(0)
        busy[at] |= live
        capacities[each] = sizes[at]
    # Beyond its cap the pool destroys idle buffers anyway, and then buffers of the exact size need less memory.
    return capacities if sum(sizes) <= POOL_CAP else {}


def _canonical(layout: Layout) -> Layout:
    """The cached object for a dense layout. Plans are found by the identity of layouts, so later kernels need that."""
    return dense(layout.shape, layout.dtype) if layout.whole and layout.packed else layout
