"""Radix sort, select and partition, for the long rows of a matrix.

A pass of the sort takes three dispatches: count each chunk's digits, scan the counts, move the records. A partition
selects the keys at its places, its *pivots*, and then makes one such pass, in which a digit is a place among them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorweft.engine import dtypes
from tensorweft.kernel_names import Add
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, as_bits
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.scan.kernels import scan
from tensorweft.kernels.webgpu.families.sorting.keys import DIGITS, Order
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_COUNT = Template("families/sorting/radix_count.wgsl")
_SCATTER = Template("families/sorting/radix_scatter.wgsl")
_PIVOTS = Template("families/sorting/pivots.wgsl")

MOST_PLACES = 7
"""A partition's digits then have four bits. With more pivots it would be no quicker than a sort."""
_TILE = 2048
_CHUNKS = 511  # they fill a GPU, and one dispatch scans their counts
_MOST_TILES = 128

_ROW = SplitAxis("row")


class Pass(NamedTuple):
    order: Order
    chunk: int
    shift: int = 0
    pivots: int = 0

    def shader(self, template: Template, operands: dict[Operand, Layout], work: int, **parameters: bool) -> Shader:
        """With a workgroup for each chunk."""
        named = {operand.name: layout for operand, layout in operands.items()}
        rows, length = named["x"].shape
        steps = {"x": self.chunk, "sources": self.chunk, "counts": named["counts"].strides[1]}
        strides = {name: [named[name].strides[0], steps.get(name, 0)] for name in named if name != "destinations"}
        space = IndexSpace([rows, ceil_divide(length, self.chunk)], {"start": [0, self.chunk], **strides})
        uniforms = {
            "length": length,
            "chunk": self.chunk,
            "shift": self.shift,
            "flip": self.order.flip,
            "digit_bits": 4 if self.pivots else min(self.order.bits, 8),
            "out_length": next(iter(named.values())).shape[1],
        }
        code = template.fill(**self.order.parameters(named["x"].dtype), pivots=self.pivots, **parameters)
        work *= ceil_divide(self.chunk, _TILE)
        return Shader(code, [*operands], space, uniforms, math.prod(space.lengths) * DIGITS, work, DIGITS)


def _operands(names: str, layouts: Sequence[Layout]) -> dict[Operand, Layout]:
    """The first is written, and the last may be missing. All are moved as bits."""
    return {
        Operand(name, as_bits(layout.dtype), "read" if i else "write"): layout
        for i, (name, layout) in enumerate(zip(names.split(), layouts, strict=False))
    }


@dataclass(frozen=True)
class Count:
    """Launch it with the counts, of shape (rows, chunks, digits), the records, and any pivots."""

    of: Pass

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        return self.of.shader(_COUNT, _operands("counts x pivots", layouts), work=512)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        counts, records = (_ROW, SplitAxis("chunk"), None), (_ROW, SplitAxis("chunk", self.of.chunk))
        return (counts, records, (_ROW, None))[: len(layouts)]


@dataclass(frozen=True)
class Scatter:
    """Launch it with the output and an iota along its rows, the records and an iota along theirs, the scanned counts,
    each row's totals, and any pivots.

    It ignores the records that belong outside the output, which may be narrower than x, or cut by the launcher.
    """

    of: Pass
    gives_positions: bool

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        operands = _operands("out destinations x sources counts totals pivots", layouts)
        return self.of.shader(_SCATTER, operands, work=4096, gives_positions=self.gives_positions)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        place, records = SplitAxis("place"), (_ROW, SplitAxis("chunk", self.of.chunk))
        counts, of_row = (_ROW, SplitAxis("chunk"), None), (_ROW, None)
        return ((_ROW, place), (place,), records, records, counts, of_row, of_row)[: len(layouts)]


@dataclass(frozen=True)
class Pivots:
    """Launch it with the output, of shape (rows, places), an iota along its rows, and x.

    If the rows have several chunks, add histograms of shape (rows, places, digits of a key, `DIGITS`), of which
    `counted` are complete and the rest are zero.
    """

    order: Order
    chunk: int
    places: tuple[int, ...]
    counted: int = 0

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        pivots, _, x, *histograms = layouts
        operands = [*_operands("pivots which x", layouts)]
        strides = {
            "start": [0, self.chunk, 0],
            "pivots": [pivots.strides[0], 0, 1],
            "which": [0, 0, 1],
            "x": [x.strides[0], self.chunk, 0],
        }
        for each in histograms:
            operands.append(Operand("histograms", each.dtype, "atomic"))
            strides["histograms"] = [each.strides[0], 0, each.strides[1]]
        uniforms = {
            "length": x.shape[1],
            "chunk": self.chunk,
            "digits": self.order.digits,
            "counted": self.counted,
            "flip": self.order.flip,
            **{f"place_{i}": self.places[i % len(self.places)] for i in range(MOST_PLACES)},
        }
        code = _PIVOTS.fill(**self.order.parameters(x.dtype), is_chunked=bool(histograms), most_places=MOST_PLACES)
        # The workgroups of one chunk are neighbours, so that all but the first find it in the cache.
        space = IndexSpace([x.shape[0], ceil_divide(x.shape[1], self.chunk), pivots.shape[1]], strides)
        return Shader(code, operands, space, uniforms, math.prod(space.lengths) * DIGITS, 2048 + self.chunk, DIGITS)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        place, records = SplitAxis("place"), (_ROW, SplitAxis("chunk", self.chunk))
        return ((_ROW, place), (place,), records, (_ROW, place, None, None))[: len(layouts)]


def _longest_uncut(x: GpuArray) -> int:
    """The launcher cannot cut a chunk, so it must fit in a binding."""
    return x.context.limits.binding_size // x.dtype.itemsize


def _chunk(x: GpuArray) -> int:
    rows, tiles = x.shape[0], ceil_divide(x.shape[1], _TILE)
    per_chunk = max(ceil_divide(tiles, _CHUNKS), min(rows * tiles // _CHUNKS, 4))
    return min(min(per_chunk, _MOST_TILES) * _TILE, _longest_uncut(x))


def _move(out: GpuArray, x: GpuArray, step: Pass, *pivots: GpuArray, gives_positions: bool = False) -> None:
    context, (rows, length) = x.context, x.shape
    # An exclusive scan ignores what lies past the last chunk, and puts the totals there.
    counts = allocate(context, (rows, ceil_divide(length, step.chunk) + 1, DIGITS), dtypes.uint32)
    launch(Count(step), counts[:, :-1], x, *pivots)
    starts = scan(Add, counts, 1, exclusive=True)
    destinations, sources = iota(context, out.shape[1:]), iota(context, (length,)).broadcast_to(x.shape)
    launch(Scatter(step, gives_positions), out, destinations, x, sources, starts[:, :-1], starts[:, -1], *pivots)


def sort(records: GpuArray, order: Order) -> GpuArray:
    for shift in range(0, order.bits, 8):
        out = records.new_empty(*records.shape)
        _move(out, records, Pass(order, _chunk(records), shift))
        records = out
    return records


def _select(x: GpuArray, order: Order, places: tuple[int, ...]) -> GpuArray:
    """The keys that sorting would put at `places` in each row."""
    context, (rows, length) = x.context, x.shape
    pivots = allocate(context, (rows, len(places)), dtypes.uint64 if order.bits > 32 else dtypes.uint32)
    which, fills_gpu = iota(context, (len(places),)), pivots.size * DIGITS >= context.tuning.full_occupancy
    if length <= min(_TILE * (_MOST_TILES if fills_gpu else 16), _longest_uncut(x)):
        launch(Pivots(order, length, places), pivots, which, x)
        return pivots
    histograms, chunk = full(context, (*pivots.shape, order.digits, DIGITS), 0, dtypes.uint32), _chunk(x)
    for counted in range(order.digits):
        launch(Pivots(order, chunk, places, counted), pivots, which, x, histograms)
    launch(Pivots(order, chunk, places, order.digits), pivots, which, x[:, :1], histograms)
    return pivots


def partition(out: GpuArray, x: GpuArray, order: Order, places: tuple[int, ...], *, gives_positions: bool) -> None:
    """Fill `out` with the start of each partitioned row, or with its positions. Equal elements keep their order."""
    pivots = _select(x, order, tuple(sorted({*places})))
    _move(out, x, Pass(order, _chunk(x), pivots=pivots.shape[1]), pivots, gives_positions=gives_positions)
