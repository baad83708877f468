"""Reducing runs of rows, and the product of a sparse matrix, which reduces runs of products.

The work is divided by entries, not by rows, so it stays balanced however long a row is. Each chunk leaves one carry,
and the carries are runs in turn. No two invocations write to one place, so it needs no atomics and results repeat.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.engine.promotion import identity_of
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Add, Multiply, SegmentReduce, SparseMatMul
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS
from tensorweft.kernels.webgpu.codegen.program import Axis, Shader, Walk, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, wgsl_type
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.reduction.accumulators import Totals
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.runtime.array import GpuArray, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_NAMES = "out", "carries", "positions", "segments", "x", "sources", "columns", "values"


@dataclass(frozen=True)
class Runs:
    """Launch it with the output and the carries, both holding the identity, an iota along the output's rows, the
    segments and x. For a product there follow an iota along the rows of x, the columns and the values.
    """

    combiner: str
    tile: int
    chunk: int
    carried: bool

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        named = dict(zip(_NAMES, layouts, strict=False))
        out, carries, _, segments, x = layouts[:5]
        quads, kind = self.tile > 1, wgsl_type(x.dtype)
        multiplies, groups = "values" in named, ceil_divide(self.tile, 4)
        # lavapipe takes a fifth less time for each word when it loads four at once.
        paired = multiplies and tuning.widest_word == 2 * x.dtype.itemsize == 8
        paired &= self.tile % 8 == x.offset % 8 == x.strides[0] % 8 == 0
        holes = {
            **Totals(self.combiner, x.dtype).holes(x.dtype),
            "product": EXPRESSIONS[Multiply][kind],
            "multiplies": multiplies,
            "is_first_piece": multiplies and named["sources"].offset == 0,
            "quads": quads,
            "width": min(self.tile, 4),
            "groups": groups,
            "paired": paired,
            "pairs": tuple((even, even + 1) for even in range(0, groups, 2)),
            "loaded": ("out", "carries") if paired else ("out", "carries", "x"),
            "stored": ("out", "carries"),
        }
        operands = [
            Operand(name, each.dtype, "write" if i < 2 else "read", quads and len(each.shape) == 2)
            for i, (name, each) in enumerate(named.items())
        ]
        operands[4] = operands[4]._replace(paired=paired)
        params = {f"{name}_step": each.strides[0] for name, each in named.items()}
        params |= {"entries": segments.size, "chunk": self.chunk, "carried": self.carried}
        params |= {"held": out.shape[0], "sources": x.shape[0]}
        strides = {"entry": [self.chunk, 0], "carries": [carries.strides[0], self.tile]}
        strides |= {"out": [0, self.tile], "x": [0, self.tile * x.strides[1]]}
        walk = Walk([carries.shape[0], x.shape[1] // self.tile], strides)
        work = 8 * self.chunk * (self.tile + 8)
        return Shader("segments", holes, operands, walk, params, carries.size // self.tile, work)

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        row, column, entry, source = Axis("row"), Axis("column", self.tile), Axis("chunk", self.chunk), Axis("source")
        rest = [[entry, column]] if len(layouts) == 5 else [[source, column], [source], [entry], [entry]]
        return [[row, column], [Axis("chunk"), column], [row], [entry], *rest]


def _tiled(x: GpuArray, entries: int) -> tuple[GpuArray, int]:
    """`x` and the columns that an invocation takes. Tiles need aligned rows, and a padded copy may be worth making."""
    layout, (rows, width) = x.layout, x.shape
    aligned = layout.source == "buffer" and layout.strides[1] == 1 and layout.strides[0] % 4 == layout.offset % 4 == 0
    for tile in x.context.tuning.segment_tiles:
        padded = ceil_divide(width, tile) * tile
        if aligned and padded == width:
            return x, tile
        if entries > 2 * rows and 3 * padded <= 4 * width:
            copy = full(x.context, (rows, padded), 0, x.dtype)
            launch(COPY, copy[:, :width], x)
            return copy, tile
    return x, 1


def _reduce(combiner: str, size: int, segments: GpuArray, x: GpuArray, *factors: GpuArray) -> GpuArray:
    context, width, identity = x.context, x.shape[1], identity_of(combiner, x.dtype)
    if not (size and x.size and segments.size):
        return full(context, (size, width), identity, x.dtype)
    (x, tile), chunk = _tiled(x, segments.size), context.tuning.segment_chunk
    out = full(context, (size, x.shape[1]), identity, x.dtype)
    operands = [x, iota(context, x.shape[:1]), *factors] if factors else [x]
    while True:
        carried = segments.size > chunk
        carries = full(context, (ceil_divide(segments.size, chunk), x.shape[1]), identity, x.dtype)
        launch(Runs(combiner, tile, chunk, carried), out, carries, iota(context, (size,)), segments, *operands)
        if not carried:
            return out[:, :width]
        segments, operands = segments[::chunk], [carries]


@register_kernel(SegmentReduce, "webgpu")
def segment_reduce(x: GpuArray, segments: GpuArray, size: int, combiner: str) -> GpuArray:
    return _reduce(combiner, size, segments, x)


@register_kernel(SparseMatMul, "webgpu")
def sparse_matmul(values: GpuArray, rows: GpuArray, columns: GpuArray, b: GpuArray, size: int) -> GpuArray:
    return _reduce(Add, size, rows, b, columns, values)
