"""Compiling a graph: its kernels are fused and recorded once for each layout of the inputs, and then replayed.

- `casts.py`, `gathers.py`, `scatters.py`, `transposes.py`, `expansions.py`: rewrites of the graph that come first
- `fuser.py`: the walk over the graph, which turns it into statements; `liveness.py`, `materialize.py`: which values
  are stored
- `expression.py`, `statements.py`: the fused expressions and the statements that store them
- `schedule.py`: merging statements into groups, each of which becomes a shader
- `loops.py`, `products.py`: the two kinds of group, when they merge, and how they are launched
- `emit.py`, `programs.py`, `fused.wgsl`: the WGSL of expressions, and the kernels that call them
- `rows.py`, `passes.py`, `rows.wgsl`, `fused_rows.wgsl`, `row_reduce.wgsl`: the shader of a loop with reductions or
  several outputs
- `horizontal.py`, `horizontal.wgsl`: merging independent dispatches into one
- `recorder.py`: listing the dispatches; `replay.py`: planning their buffers, and running them
"""

import functools
from collections.abc import Sequence
from typing import Any

from tensorweft.engine.backends.graph import Graph
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.cache import BoundedCache
from tensorweft.kernels.webgpu.fusion.casts import with_folded_casts
from tensorweft.kernels.webgpu.fusion.expansions import with_expanded_rows
from tensorweft.kernels.webgpu.fusion.fuser import DeclinedError, Fuser, is_built_in
from tensorweft.kernels.webgpu.fusion.gathers import with_asserting_gathers
from tensorweft.kernels.webgpu.fusion.liveness import UseAnalysis
from tensorweft.kernels.webgpu.fusion.recorder import RecordedDispatch, Recorder
from tensorweft.kernels.webgpu.fusion.replay import RecordedSegment
from tensorweft.kernels.webgpu.fusion.scatters import with_unmerged_updates
from tensorweft.kernels.webgpu.fusion.schedule import scheduled
from tensorweft.kernels.webgpu.fusion.transposes import with_transposed_products
from tensorweft.kernels.webgpu.launch.launcher import compact
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.context import GpuContext
from tensorweft.kernels.webgpu.runtime.layout import Layout, dense

_MOST_LAYOUTS = 8


class CompiledSegment:
    """What `Backend.compile` returns: a graph, with a recording for each set of input layouts that it has met."""

    def __init__(self, backend: Backend, gpu: GpuContext, graph: Graph) -> None:
        is_ours = functools.partial(is_built_in, backend)
        graph = with_expanded_rows(graph, backend, gpu)
        for rewrite in (with_asserting_gathers, with_unmerged_updates, with_transposed_products, with_folded_casts):
            graph = rewrite(graph, is_ours)
        self._backend, self._gpu, self._graph = backend, gpu, graph
        self._uses = UseAnalysis(graph, is_ours)
        written = {origin for var, origin in self._uses.origins.items() if var is not origin}
        self._written = [i for i, var in enumerate(graph.inputs) if var in written]
        self._recordings: BoundedCache[RecordedSegment] = BoundedCache(2 * _MOST_LAYOUTS)
        self._recent: BoundedCache[RecordedSegment] = BoundedCache(2 * _MOST_LAYOUTS)
        """The same recordings, keyed by the identity of the layouts, which is quicker to look up."""
        self._declined = False

    def __call__(self, *arrays: GpuArray) -> Any:
        """Run the graph. An input that it writes to is overwritten if its storage has one owner."""
        donated = [i for i in self._written if arrays[i].storage.owners <= 1]
        recording = self._recent.get(key := (*[x.layout for x in arrays], *donated))
        if recording is None or recording.epoch != self._gpu.epoch:
            if self._declined:
                return NotImplemented
            layouts = [x.layout for x in arrays]
            by_value = *[(each.strides, each.offset, each.source, each.whole) for each in layouts], *donated
            recording = self._recordings.get(by_value)
            if recording is None or recording.epoch != self._gpu.epoch:
                # A slice whose start keeps moving would be recorded anew on each call, so it is copied instead.
                if len(self._recordings) >= _MOST_LAYOUTS and any(map(_has_offset, arrays)):
                    return self(*[compact(x) if _has_offset(x) else x for x in arrays])
                try:
                    recording = RecordedSegment(*self._record(layouts, donated))
                except DeclinedError:
                    self._declined = True
                    return NotImplemented
            with self._gpu.lock:
                self._recent.keep(key, self._recordings.keep(by_value, recording))
        return recording.replay(arrays)

    def _record(
        self, layouts: Sequence[Layout], donated: Sequence[int]
    ) -> tuple[Recorder, list[RecordedDispatch], list[GpuArray]]:
        recorder = Recorder(self._gpu)
        fuser = Fuser(self._backend, recorder, self._graph, self._uses)
        outputs = fuser.run(list(map(recorder.input_placeholder, layouts)), set(donated))
        return recorder, *scheduled(recorder, fuser.steps, outputs)

    def shaders(self) -> list[str]:
        """The WGSL that the graph compiles to when its inputs are row-major."""
        try:
            _, dispatches, _ = self._record([dense(var.shape, var.dtype) for var in self._graph.inputs], self._written)
        except DeclinedError:
            return []
        return list(dict.fromkeys(dispatch.shader[0] for dispatch in dispatches))


def _has_offset(x: GpuArray) -> bool:
    return x.layout.source == "buffer" and x.layout.offset != 0
