"""Keeping eager code's aliasing under jit: results that are inputs, or views of inputs or of each other."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorweft.engine.dtypes import DType
from tensorweft.engine.geometry import Geometry, interleaves, overlap, read_only
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import views
from tensorweft.ops.indexing.dynamic_slice import DynamicSlice
from tensorweft.transforms.staging.tracing import Trace


class _Origin(NamedTuple):
    """Where a result comes from: the graph's input or output at `position`, or with a `geometry`, a view of it."""

    is_input: bool
    position: int
    geometry: Geometry | None
    dtype: DType


class Aliases:
    """Works out which of a function's results the graph has to compute, and rebuilds all of them from those."""

    def __init__(self, trace: Trace, results: Sequence[Tensor], arguments: Sequence[Tensor]) -> None:
        self.outputs: list[Tensor] = []
        self._origins: list[_Origin] = []
        by_base: dict[int, list[Geometry]] = {}
        for y in results:
            y._current()
            views.base_of(y)._current()  # reading the base captures it, if it is from outside
            by_base.setdefault(id(views.base_of(y)), []).append(views.geometry_of(y))
        inputs = {id(x): i for i, x in enumerate([*arguments, *(each.tensor for each in trace.captures.values())])}
        joint = {key for key, geometries in by_base.items() if len(geometries) > 1 and overlap(geometries)}
        positions: dict[int, int] = {}
        self._geometries: list[tuple[int, Geometry]] = []
        for y in results:
            base = views.base_of(y)
            geometry = None if base is y else y._geometry
            if id(base) in inputs:
                self._origins.append(_Origin(True, inputs[id(base)], geometry, y.dtype))
                continue
            if id(base) not in joint:
                base, geometry = y, None
            if id(base) not in positions:
                positions[id(base)] = len(self.outputs)
                self.outputs.append(base)
                if _is_window_of(base, inputs):  # only the device knows its offset, so it is a copy
                    self._geometries.append((positions[id(base)], read_only(views.geometry_of(base))))
                elif base._geometry is not None:
                    self._geometries.append((positions[id(base)], base._geometry))
            if geometry and _is_window_of(base, inputs):
                geometry = read_only(geometry)
            self._origins.append(_Origin(False, positions[id(base)], geometry, y.dtype))
        self.count = len(self.outputs)
        self.viewed = {origin.position for origin in self._origins if origin.is_input and origin.geometry}
        """The positions of the inputs of which the function returns views."""
        self.is_plain = self.count == len(results) and not self._geometries and not joint
        """Whether the results are just the graph's outputs, so that a call need not go through `results`."""

    def results(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        for position, kept in self._geometries:
            views.like_view(outputs[position], kept)
        results = []
        for is_input, position, geometry, dtype in self._origins:
            x = (inputs if is_input else outputs)[position]
            if geometry:
                offset = views.geometry_of(x).offset
                if x._base is not None and interleaves(views.geometry_of(x)):  # it was traced as row-major
                    x, offset = x._snapshot(), 0
                x = views.view_at(x, geometry._replace(offset=geometry.offset + offset), dtype)
            results.append(x)
        return results


def _is_window_of(y: Tensor, inputs: dict[int, int]) -> bool:
    """Whether `y` is part of a dynamic slice, one at a traced offset, of one of the inputs."""
    base = views.base_of(y)
    while type(base) is DynamicSlice:
        if id(base := views.base_of(base._source)) in inputs:
            return True
    return False
