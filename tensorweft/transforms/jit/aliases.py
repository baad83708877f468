"""Results of a jitted function that are its inputs, or views of those or of each other, as they are in eager code."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorweft.engine.dtypes import DType
from tensorweft.engine.geometry import Geometry, interleaves, overlap, read_only
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import views
from tensorweft.ops.indexing.dynamic_slice import Window
from tensorweft.transforms.staging.tracing import Trace


class _Origin(NamedTuple):
    """A result is the input or output at this position, or with a geometry, a view of it."""

    is_input: bool
    position: int
    geometry: Geometry | None
    dtype: DType


class Aliases:
    """Which of a function's results the graph has to compute, and how to make all of them from those."""

    def __init__(self, tracer: Trace, results: Sequence[Tensor], arguments: Sequence[Tensor]) -> None:
        self.outputs: list[Tensor] = []
        self._origins: list[_Origin] = []
        families: dict[int, list[Geometry]] = {}
        for y in results:
            y._current()
            views.base_of(y)._current()  # which captures a base from outside
            families.setdefault(id(views.base_of(y)), []).append(views.geometry_of(y))
        inputs = {id(x): i for i, x in enumerate([*arguments, *(each.cell for each in tracer.captures.values())])}
        joint = {key for key, geometries in families.items() if len(geometries) > 1 and overlap(geometries)}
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
                if _is_window_of(base, inputs):  # only the device knows where it lies, so it is a copy
                    self._geometries.append((positions[id(base)], read_only(views.geometry_of(base))))
                elif base._geometry is not None:
                    self._geometries.append((positions[id(base)], base._geometry))
            if geometry and _is_window_of(base, inputs):
                geometry = read_only(geometry)
            self._origins.append(_Origin(False, positions[id(base)], geometry, y.dtype))
        self.count = len(self.outputs)
        self.viewed = {origin.position for origin in self._origins if origin.is_input and origin.geometry}
        """The inputs of which views are returned."""
        self.is_plain = self.count == len(results) and not self._geometries and not joint

    def results(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        for position, kept in self._geometries:
            views.like_view(outputs[position], kept)
        results = []
        for is_input, position, geometry, dtype in self._origins:
            x = (inputs if is_input else outputs)[position]
            if geometry:
                offset = views.geometry_of(x).offset
                if x._base is not None and interleaves(views.geometry_of(x)):  # its stand-in was row-major
                    x, offset = x._snapshot(), 0
                x = views.view_at(x, geometry._replace(offset=geometry.offset + offset), dtype)
            results.append(x)
        return results


def _is_window_of(y: Tensor, inputs: dict[int, int]) -> bool:
    base = views.base_of(y)
    while type(base) is Window:
        if id(base := views.base_of(base._source)) in inputs:
            return True
    return False
